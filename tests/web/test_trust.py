"""Pages in a browser, on a server with no workers, so that every run stays in the state that its test gives it."""

import json
from datetime import timedelta
from pathlib import Path

import pytest
from django.db import transaction
from django.utils import timezone
from playwright.sync_api import expect

from core.fields import seal, unseal
from jobs.clouds import checks
from jobs.models import AccountCheck, Attempt, Cluster, FallbackPolicy, Kind, Phase, Replica, Run, Service, State
from jobs.storage import logs
from jobs.storage.data import mounts
from pricing import polling
from providers import registry, stores
from providers.models import CloudAccount
from providers.registry import provider_for, sandbox_account
from tests.cast import post
from tests.servers import HEADER
from tests.standins import STAND_INS

ON_DEMAND = "aws,us-east-1a,p4d,A100,8,on-demand,30,5"
PHONE = {"viewport": {"width": 360, "height": 740}}


@transaction.atomic
def started(books, user, name, phase=Phase.LIVE, **fields):
    """A run with a machine at $10 an hour."""
    run = books.run(name=name, **{"state": State.RUNNING} | fields)
    run.user, run.ended_at = user, timezone.now() if run.ended else None
    run.save()
    run.commands.create(document=run.document)
    until = timezone.now() + timedelta(hours=2) if phase == Phase.KEPT else None
    books.attempt(
        run, start=timezone.now() - timedelta(hours=1), ended=phase == Phase.RELEASED, phase=phase, kept_until=until
    )
    return run


def states():
    return dict(Run.objects.values_list("name", "state"))


def fits(page):
    return page.evaluate("document.documentElement.scrollWidth <= innerWidth")


def test_bulk_cancel_says_what_it_ends_whose_it_is_and_what_is_lost(visit, cast, books):
    me, teammate = cast.member.user, cast.outsider.user
    first = started(books, me, "train", pipeline="p")
    books.run(name="evaluate", state=State.QUEUED, pipeline="p", after=first)
    Cluster.objects.create(run=started(books, teammate, "dev", kind=Kind.CLUSTER))
    service = Service.objects.create(name="chat", user=me, team=cast.vision, document={}, simulated=False, target=1)
    replica = started(books, me, "chat-1", kind=Kind.REPLICA)
    Replica.objects.create(run=replica, service=service, number=1, version=1, on_demand=False)
    before = states()

    page = visit(cast.member, "/runs/?team=vision", **PHONE)
    page.get_by_label("Tick every run under way").check()
    page.get_by_role("button", name="Cancel the ticked runs").click()
    expect(page.locator("#ending-train")).to_contain_text("It has saved nothing, so all its work is lost")
    expect(page.locator("#ending-train")).to_contain_text("cancelled too: evaluate")
    expect(page.locator("#ending-dev")).to_contain_text("outsider's")
    expect(page.locator("#ending-dev")).to_contain_text("disks are deleted, and 1 unfinished job ends")
    expect(page.locator("#ending-chat-1")).to_contain_text("The service chat would buy another")
    assert states() == before and fits(page) and not page.locator("#ending-chat-1 input").count()
    page.get_by_role("button", name="End the ticked runs").click()
    expect(page.get_by_role("alert")).to_have_text("Ended train.")
    assert states() == before | {"train": "cancelled"} and page.url.endswith("/runs/?team=vision")

    page.goto("/runs/cancel/?run=dev")
    Run.objects.get(name="dev").commands.create(number=2, document={"run": "true"})
    for told in ("changed since you were asked", "Ended dev."):
        page.get_by_label("Take down dev").check()
        page.get_by_role("button", name="End the ticked runs").click()
        expect(page.get_by_role("alert")).to_contain_text(told)
    assert Run.objects.get(name="dev").reason == "Taken down by member."


def test_bulk_cancel_ends_nothing_that_was_not_shown_or_is_another_teams(cast, books):
    ours, theirs = (books.run(team, state=State.QUEUED) for team in ("vision", "speech"))
    names = [ours.name, theirs.name]
    marks = [each.mark for each, _ in cast.admin.get("/runs/cancel/", {"run": names}).context["endings"]]
    cast.member.post("/runs/cancel/", {"run": names})
    cast.manager.post("/runs/cancel/", {"run": names, "shown": marks})
    asked = cast.admin.post("/admin/jobs/run/", {"action": "cancel", "_selected_action": [ours.pk]}, follow=True)
    assert "End these runs?" in asked.text and set(states().values()) == {"queued"}
    cast.member.post("/runs/cancel/", {"run": names, "shown": marks})
    assert states() == {ours.name: "cancelled", theirs.name: "queued"}


def test_a_failed_run_that_keeps_its_machines_shows_as_costing_money(visit, cast, books):
    kept = started(books, cast.member.user, "kept", Phase.KEPT, state=State.FAILED, reason="The job exited with 1.")
    stopped = started(books, cast.member.user, "off", state=State.STOPPED)
    stopped.attempts.update(power="stopped", extras_per_hour="0.25")
    for _ in range(12):
        books.run(ended_at=timezone.now())
    page = visit(cast.member, "/")
    expect(page.locator(".figures")).to_contain_text("GPUs in use2$10.25 an hour1 ended run still holds machines")
    expect(page.locator("tbody tr").first).to_contain_text("holds machines")
    page.get_by_role("link", name="$10.25 an hour").click()
    expect(page.locator("tbody tr")).to_contain_text(["$0.25 an hour now", "$10.00 an hour now"])
    expect(page.locator("tbody tr")).to_have_count(2)
    page.get_by_role("link", name="kept").click()
    expect(page.locator("#sentence")).to_contain_text("Its machines still cost $10.00 an hour")
    page.get_by_role("button", name="Release its machines").click()
    expect(page.locator("#sentence")).to_contain_text("until the cloud confirms that they are gone")
    assert Attempt.objects.get(run=kept).phase == Phase.RELEASED


def offer_prices(*rows):
    sandbox = provider_for(sandbox_account())
    sandbox.fix_market("\n".join([HEADER, *rows]))
    polling.replace_offers(sandbox_account(), sandbox.catalog().listings)


def test_a_waiting_run_names_the_premium_limit_that_holds_it(visit, cast):
    offer_prices("aws,us-east-1a,p4d,A100,8,spot,8,0", ON_DEMAND)
    FallbackPolicy.objects.create(name="thrifty", mode="auto-upgrade", max_premium=2, wait_minutes=0)
    task = {"run": "true", "fallback": "thrifty", "resources": {"accelerators": "A100:8", "use_spot": True}}
    name = post(cast.member, "runs/", {"task": task}).json()["name"]
    held = "(on-demand) in us-east-1a is in stock, but ruled out: over the policy's premium limit of 2 times"
    page = visit(cast.member, "/runs/")
    expect(page.locator("tbody small.why")).to_contain_text(held)
    page.get_by_role("link", name=name).click()
    expect(page.locator("#sentence")).to_contain_text(held)


def test_download_gives_the_log_of_the_cluster_job_that_is_shown(visit, cast, books):
    Cluster.objects.create(run=(run := started(books, cast.member.user, "dev", kind=Kind.CLUSTER)))
    run.commands.create(number=2, document=run.document)
    for command in run.commands.all():
        logs._append(command.pk, b"output of %d\n" % command.number)
    page = visit(cast.member, "/runs/dev/")
    for number in (2, 1):
        if number == 1:
            page.get_by_label("Command").select_option("1")
        expect(page.locator("#log")).to_contain_text(f"output of {number}")
        with page.expect_download() as coming:
            page.get_by_role("link", name="Download", exact=True).click()
        assert Path(coming.value.path()).read_text() == f"output of {number}\n"
        assert coming.value.suggested_filename == f"dev-job-{number}.log"


def test_a_run_offers_results_only_if_it_has_some_and_has_no_dead_link(visit, cast, books):
    run = started(books, cast.member.user, "empty", Phase.RELEASED, state=State.FAILED)
    mounts.orders(run.commands.get())
    page = visit(cast.member, "/runs/empty/")
    links = page.eval_on_selector_all("a[href^='/']", "all => all.map(each => each.getAttribute('href'))")
    assert len(links) > 10 and not [link for link in links if "download" in link]
    assert {cast.member.get(link).status_code for link in set(links)} == {200}
    path = stores.store_named(stores.DISK).path(f"outputs/{run.pk}/model.bin")
    path.parent.mkdir(parents=True)
    path.write_text("weights")
    page.reload()
    with page.expect_download() as coming:
        page.get_by_role("link", name="Download results").click()
    assert b"weights" in Path(coming.value.path()).read_bytes()


def test_the_price_chart_covers_clouds_whose_offers_are_on_later_pages(visit, cast):
    offer_prices(
        *(f"aws,z{n},p4d,A100,8,spot,{8 + n / 100},5" for n in range(55)),
        "gcp,us-central1-a,a2,A100,8,spot,20,5",
        ON_DEMAND,
    )
    page = visit(cast.member, "/prices/?gpu=A100")
    assert "GCP" not in page.get_by_role("region", name="Offers").inner_text()
    lines = ["AWS z0, spot", "AWS us-east-1a, on-demand", "GCP us-central1-a, spot"]
    expect(page.locator(".legendtext")).to_have_text(lines)
    assert [each["name"] for each in cast.member.get("/prices/?gpu=A100&page=2").context["history"]["data"]] == lines


def test_an_old_page_of_a_run_undoes_neither_labels_nor_limits_nor_a_retry(visit, cast, books):
    run = started(books, cast.member.user, "train", Phase.RELEASED, state=State.FAILED, experiment="old")
    limits = {"max_cost": 100, "max_duration": "2h"}
    Run.objects.update(document=run.document | {"limits": limits})
    page = visit(cast.member, "/runs/train/")
    Run.objects.update(experiment="theirs")
    page.get_by_text("Move its cost to another team").click()
    page.get_by_label("Model family").fill("mine")
    page.get_by_role("button", name="Save the labels").click()
    expect(page.locator("#family")).to_have_text("mine")
    expect(page.locator("#experiment")).to_have_text("theirs")

    Run.objects.update(document=run.document | {"limits": limits | {"max_cost": 50}})
    page.get_by_text("Retry with new limits").click()
    page.get_by_label("Longest duration").fill("")
    page.get_by_label("Highest price per hour").fill("30")
    page.locator("#retry-with-limits").click()
    expect(page.locator("h1")).to_contain_text("queued")
    now = Run.objects.get().task.limits
    assert (now.max_cost, now.max_duration, now.max_price_per_hour) == (50, None, 30)
    told = cast.member.post("/runs/train/cancel/", {"release": ""}, follow=True).text
    assert "has been retried since" in told and states() == {"train": "queued"}


def test_azures_form_asks_for_the_subscription_in_its_own_field(visit, cast, settings):
    settings.DEPLOYED = True  # so that it finds no credentials of whoever runs the tests
    page = visit(cast.admin, "/clouds/", **PHONE)
    expect(page.locator("#accounts")).to_contain_text("the sandbox is off on a deployed server")
    page.get_by_role("link", name="Connect Azure").click()
    key = json.dumps({"tenant": "t", "appId": "c", "password": "secret"})
    page.get_by_label("Key", exact=True).fill(key)
    page.get_by_role("button", name="Connect").click()
    expect(page.locator(".errorlist")).to_have_text(
        "That names no subscription. Use the Subscription field; az account show prints it."
    )
    page.get_by_text("Regions, networks and company rules").click()
    assert fits(page)
    page.get_by_label("Key", exact=True).fill(key)
    page.get_by_label("Subscription").fill("sub-1")
    page.get_by_role("button", name="Connect").click()
    expect(page.locator("#account-azure h2")).to_have_text("azure being checked")
    assert unseal(AccountCheck.objects.get().credentials)["subscription_id"] == "sub-1"


@pytest.fixture
def cloud(db, settings, tmp_path, monkeypatch):
    settings.HOME, settings.DEPLOYED = tmp_path, True
    monkeypatch.setattr(registry, "pace", lambda *_: None)
    with STAND_INS["lambda"]() as cloud:
        fields = {"credentials": seal(cloud.credentials), "settings": cloud.settings}
        cloud.account = CloudAccount.objects.create(name="lambda", cloud="lambda", **fields)
        yield cloud


def work():
    for pk in AccountCheck.objects.values_list("pk", flat=True):
        checks.perform(pk)


def test_the_clouds_page_shows_only_true_states_and_fits_a_phone(visit, cast, cloud):
    page = visit(cast.admin, "/clouds/", **PHONE)

    def shows(state, *texts, **account):
        CloudAccount.objects.filter(name="lambda").update(**account)
        page.reload()
        said = page.locator("#accounts").inner_text()
        assert page.locator("#account-lambda h2").inner_text() == f"lambda {state}" and fits(page)
        assert all(text in said for text in texts) and "`" not in said, said
        return said

    shows("connected", "have not been read yet")
    checks.connect(cast.admin.user, "lambda", cloud.wrong_credentials)
    shows("connected", "Until they pass, the account keeps those that it has")
    AccountCheck.objects.update(created_at=timezone.now() - timedelta(minutes=2))
    assert "Checking" not in shows("connected", "No worker has taken up this check")
    work()
    shows("connected", "were not stored", "use the Connect Lambda page", polled_at=timezone.now())
    checks.check(cast.admin.user, cloud.account)
    shows("connected", credentials=seal(cloud.wrong_credentials))
    work()
    assert "not stored" not in shows("failed its last check")
    assert "Prices read" not in shows("prices failing", "refused", poll_problem=f"refused {'x' * 200}")
    shows("turned off", "no machine is bought", enabled=False)
    shows("credentials expired", credentials=seal(cloud.credentials | {"expires_at": "2020-01-01T00:00:00Z"}))
    cloud.account.delete()
    assert "account-lambda" not in cast.admin.get("/clouds/").text


def test_an_old_form_of_a_cloud_undoes_no_settings_or_credentials(visit, cast, cloud):
    page, connect = (visit(cast.admin, f"/clouds/{path}/") for path in ("lambda/settings", "connect/lambda"))
    checks.configure(cast.admin.user, cloud.account, {"tags": {"team": "ml"}, "ssh_user": "theirs"})
    page.get_by_label("Regions").fill("us-east-1")
    page.get_by_label("SSH user").fill("mine")
    for told in ("is still being checked", "Someone changed this to “theirs”"):
        page.get_by_role("button", name="Check and save").click()
        expect(page.locator(".errorlist")).to_contain_text(told)
        work()
    page.get_by_role("button", name="Check and save").click()
    page.wait_for_url("**/clouds/")
    work()
    saved = {"tags": {"team": "ml"}, "ssh_user": "mine", "regions": ["us-east-1"]}
    assert CloudAccount.objects.get(name="lambda").settings == cloud.settings | saved

    connect.get_by_label("Key", exact=True).fill(cloud.credentials["api_key"])
    connect.get_by_role("button", name="Connect").click()
    expect(connect.locator(".errorlist")).to_contain_text("admin changed lambda after you opened the page")
    connect.get_by_label("Key", exact=True).fill(cloud.credentials["api_key"])
    connect.get_by_label("Replace them anyway").check()
    connect.get_by_role("button", name="Connect").click()
    connect.wait_for_url("**/clouds/")
    assert AccountCheck.objects.last().force


def test_back_shows_the_filters_of_the_list_that_it_shows(visit, cast):
    page = visit(cast.member, "/runs/?experiment=first")
    page.get_by_label("State").select_option("failed")
    page.get_by_label("Experiment").fill("second")
    page.get_by_role("button", name="Filter").click()
    page.wait_for_url("**second**")
    page.go_back()
    expect(page.get_by_label("Experiment")).to_have_value("first")
    expect(page.get_by_label("State")).to_have_value("")
