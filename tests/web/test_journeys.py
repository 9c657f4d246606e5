"""What each kind of user comes to do, in a browser, against a real server that holds the demo."""

import csv
import re
from decimal import Decimal

import pytest
from playwright.sync_api import expect

from tests.needs import ROOT
from tests.servers import THREE_CLOUDS
from tests.web.browser import Visitor

PASSWORD = "a long enough phrase"
MARKUP = "<img src=x onerror=alert(1)><b>x</b>"


@pytest.fixture(scope="module")
def site(module_server):
    server = module_server().start()
    server.json("sandbox", "demo")
    return server


@pytest.fixture
def arrive(site, browser):
    """Signs in as the admin, or joins by invitation under another name."""
    visitors = []

    def arrive(name="admin", role="member", teams=(), **options):
        visitors.append(visitor := Visitor(browser, site.url, **options))
        if name == "admin":
            visitor.page.goto(site.post("sign-in-links/")["url"])
        else:
            invitation = {"email": f"{name}@example.com", "role": role, "teams": list(teams)}
            visitor.page.goto(site.post("invitations/", invitation)["url"])
            for field in visitor.page.locator("[type=password]").all():
                field.fill(PASSWORD)
            visitor.page.keyboard.press("Enter")
        expect(visitor.page.get_by_role("heading", name="Overview")).to_be_visible()
        return visitor, visitor.page

    yield arrive
    for visitor in visitors:
        visitor.leave()
    site.tidy()


def test_a_researcher_submits_and_watches_a_migration(site, arrive):
    site.market()
    visitor, page = arrive("researcher", teams=["vision"])
    page.get_by_role("link", name="New run").click()
    page.get_by_text("Start from a task file").click()
    page.get_by_label("Or choose its file").set_input_files(ROOT / "examples/quickstart/task.yaml")
    page.get_by_role("button", name="Fill the form").click()
    expect(page.get_by_label("Experiment")).to_have_value("quickstart")

    chosen = page.locator("#quote .chosen")
    expect(chosen).to_contain_text("$7.41")
    page.get_by_label("Market").select_option("On demand only")
    expect(chosen).to_contain_text("$14.09")
    page.get_by_label("Market").select_option("Spot")
    page.get_by_label("Expected duration").fill("10h")
    expect(page.locator("#quote")).to_contain_text(re.compile(r"Estimated total\s*\$7\d\.\d\d"))
    page.get_by_label("Variables", exact=True).fill("STEPS=100000")
    page.get_by_role("button", name="Launch").click()
    expect(page.locator(".errorlist")).to_contain_text("Choose the folder")
    page.get_by_label("Upload a folder").set_input_files(ROOT / "examples/quickstart")
    expect(page.locator("#folder-status")).to_contain_text("quickstart is uploaded")
    visitor.audit()
    page.get_by_role("button", name="Launch").dblclick()

    expect(page.locator("#sentence")).to_contain_text(re.compile("Running on GCP.*Last checkpoint", re.S))
    (run,) = site.get("runs/", user="researcher")["results"]
    site.reclaim(run["name"])
    expect(page.locator("#sentence")).to_contain_text(re.compile("Running on AWS.*checkpoint"))
    expect(page.locator(".steps > li")).to_contain_text([re.compile("GCP.*reclaimed", re.S), "Moved here"])
    expect(page).to_have_title(re.compile("^Running"))
    expect(page.locator("#log")).to_contain_text("Running on AWS")
    visitor.audit()

    page.get_by_label("Search the log").fill("running on gcp")
    page.keyboard.press("Enter")
    expect(page.locator("#log p[id]")).to_have_count(1)
    page.get_by_role("link", name="Runs", exact=True).click()
    page.get_by_label("Tick every run under way").check()
    page.get_by_role("button", name="Cancel the ticked runs").click()
    page.get_by_role("button", name="End the ticked runs").click()
    expect(page.get_by_role("alert")).to_have_text(f"Ended {run['name']}.")
    assert site.run(run["name"])["state"] == "cancelled"
    assert not [url for url in visitor.requests if "plotly" in url]


def test_a_manager_finds_the_most_expensive_experiment_and_exports_it(site, arrive):
    visitor, page = arrive("manager", "manager")
    page.get_by_role("link", name="Spend", exact=True).click()
    page.get_by_role("link", name="Last month").click()
    page.get_by_role("main").get_by_role("link", name="Experiments").click()
    with page.expect_download() as download:
        page.get_by_role("link", name="Export CSV").click()
    since, until = re.findall(r"\d{4}-\d\d-\d\d", download.value.suggested_filename)
    top = max(site.get("costs/", by="experiment", since=since, until=until)["rows"], key=lambda r: Decimal(r["total"]))
    expect(page.locator("#table tbody tr").first).to_contain_text(top["key"])
    bar = page.locator("[data-figure=top-spend] .bars .point").first
    expect(bar).to_be_visible()
    visitor.audit()

    bar.click(force=True)
    expect(page.locator(".chip")).to_contain_text(top["key"])
    with page.expect_download() as download:
        page.get_by_role("link", name="Export CSV").click()
    rows = list(csv.DictReader(download.value.path().read_text("utf-8-sig").splitlines()))
    assert all(row["run"].startswith(top["key"]) and row["simulated"].lower() == "true" for row in rows)
    assert sum(Decimal(row["total"]) for row in rows) == Decimal(top["total"])

    page.locator("#table").get_by_role("link", name=rows[0]["run"], exact=True).click()
    expect(page.locator("#bill tbody tr").first).to_contain_text("sim-demo-")
    visitor.audit()
    page.locator("#bill tbody a").first.click()
    expect(page).to_have_url(re.compile(r"/bills/\d+/"))


def test_an_admin_edits_a_policy_and_a_waiting_run_obeys(site, arrive):
    site.market(THREE_CLOUDS[0].removesuffix("50") + "0", THREE_CLOUDS[2])
    name = site.submit("sleep 600", fallback="wait-for-spot")
    visitor, page = arrive()
    page.goto(f"/runs/{name}/")
    expect(page.locator("h1")).to_contain_text("waiting")

    editor, form = arrive()
    form.locator(".menu summary").click()
    form.get_by_role("link", name="Admin", exact=True).click()
    form.get_by_role("link", name="Fallback policies").first.click()
    form.get_by_role("link", name="wait-for-spot").click()
    form.get_by_label("Mode").select_option("auto-upgrade")
    editor.audit()
    form.get_by_role("button", name="Save", exact=True).click()

    expect(page.locator("#sentence")).to_contain_text("Running on Azure")
    assert "wait-for-spot" in site.get("audit/", action="admin.change")["results"][0]["target"]
    page.get_by_role("button", name="Cancel").click()
    expect(page.locator("h1")).to_contain_text("cancelled")
    visitor.audit()


def test_a_member_is_kept_out_of_another_team(site, arrive):
    theirs = site.get("runs/", team="language")["results"][0]["name"]
    visitor, page = arrive("member", teams=["speech"])
    for path in ("/runs/", "/spend/?period=90d", "/teams/"):
        page.goto(path)
        expect(page.locator("main")).to_contain_text("speech")
        expect(page.locator("main")).not_to_contain_text("language")
    page.goto("/spend/?team=language")
    expect(page.get_by_role("heading", name="No spend in this period")).to_be_visible()
    for part in ("", "log/", "download/"):
        visitor.refused(f"/runs/{theirs}/{part}", 404)
    visitor.refused("/bills/", 403)
    visitor.audit()

    page.goto("/runs/?team=speech")
    page.context.clear_cookies()
    expect(page).to_have_url(re.compile(r"/sign-in/\?next=.*speech"))
    visitor.audit()
    page.get_by_label("Username").fill("member")
    page.keyboard.press("Tab")
    page.keyboard.type(PASSWORD)
    page.keyboard.press("Enter")
    expect(page).to_have_url(re.compile(r"/runs/\?team=speech"))


def test_pages_fit_a_phone_in_the_dark_and_markup_stays_text(site, arrive):
    site.market()
    name = site.submit(f"echo '{MARKUP}'", team=MARKUP, experiment=MARKUP)
    site.until_ended(name)
    visitor, page = arrive(viewport={"width": 375, "height": 740}, color_scheme="dark")
    page.goto(f"/spend/?by=experiment&team={MARKUP}")
    expect(page.locator("[data-figure=top-spend] .ytick")).to_contain_text(f"{MARKUP[:11]}…{MARKUP[-10:]}")
    page.goto(f"/runs/{name}/")
    expect(page.locator("#log")).to_contain_text(MARKUP)
    pages = [
        f"runs/{name}",
        "runs/new",
        "prices",
        "services",
        "bills",
        "teams",
        "teams/1",
        "account",
        "notifications",
        "status",
        "clouds",
    ]
    for path in [
        "/",
        "/runs/?experiment=llama-sft&state=failed",
        "/spend/",
        "/prices/?gpu=A100",
        *(f"/{each}/" for each in pages),
    ]:
        page.goto(path)
        assert not page.locator("main img, main b").count(), path
        assert page.evaluate("() => document.documentElement.scrollWidth") <= 375, path
        visitor.audit()
    page.goto("/api/v1/docs/")
    expect(page.locator("#reference")).to_contain_text("/api/v1/audit/")  # the rest are drawn on scrolling


def test_a_failed_run_is_retried_with_new_limits_and_continued_with_changes(site, arrive):
    site.market(*THREE_CLOUDS)
    visitor, page = arrive()
    name = site.submit("echo step >>steps; exit 3", team="default")
    site.until_ended(name, "failed")
    page.goto(f"/runs/{name}/")
    expect(page.locator("#sentence")).to_contain_text("of its workdir kept")
    page.get_by_text("Retry with new limits").click()
    visitor.audit()
    page.get_by_label("Longest duration").fill("3h")
    page.locator("#retry-with-limits").click()
    site.until_log(name, "with max_duration 3h")
    site.until_ended(name, "failed")

    page.reload()
    page.get_by_role("link", name="Continue with changes").click()
    page.get_by_label("Command", exact=True).fill('echo "found $(wc -l <steps)"')
    expect(page.locator("#quote")).to_contain_text(f"It starts from what {name} has saved")
    page.get_by_role("button", name="Launch").click()
    expect(page.locator("#source")).to_have_text(name)
    expect(page.locator("#log")).to_contain_text("found 2")
