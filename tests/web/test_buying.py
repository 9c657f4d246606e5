"""The form in a browser, against a real server: what it shows is what it buys."""

import re

import pytest
import yaml
from playwright.sync_api import expect

from tests.web.browser import Visitor

MARKET = [
    "gcp,us-central1-a,a2-highgpu-8g,A100,8,spot,7.41,50",
    "gcp,us-central1-b,a2-highgpu-8g,A100,8,on-demand,29.39,50",
    "gcp,us-central1-c,a2-highgpu-8g,A100,8,on-demand,29.30,50",
    "aws,us-east-1a,p3.2xlarge,V100,1,on-demand,3.06,50",
    "aws,us-east-1a,p5.4xlarge,H100,1,on-demand,6.88,50",
    "aws,eu-west-1a,p5.4xlarge,H100,1,on-demand,7.50,50",
    "gcp,us-central1-a,a3-highgpu-1g,H100,1,on-demand,11.06,50",
]


@pytest.fixture
def visitor(server, browser):
    server.market(*MARKET)
    visitor = Visitor(browser, server.url)
    visitor.page.goto(server.post("sign-in-links/")["url"])
    visitor.page.goto("/runs/new/")
    yield visitor
    visitor.leave()


def paste(page, **task):
    page.get_by_text("Start from a task file").click()
    page.get_by_label("Paste YAML").fill(yaml.safe_dump(task))


def press_launch(page):
    with page.expect_navigation():
        page.get_by_role("button", name="Launch").click()


def launched(server, page, price):
    """Launches at the price that the page shows. Gives the run's name, its task and its first offer."""
    expect(page.locator("#quote .chosen")).to_contain_text(f"${price}")
    press_launch(page)
    name = re.fullmatch(r".*/runs/([^/]+)/", page.url)[1]
    columns = (
        "(SELECT zone || ' ' || accelerator || ' ' || market FROM pricing_offer WHERE id = offer_id), price_per_hour"
    )
    offer, millionths = server.attempts(name, columns)[0]
    assert f"{millionths / 10**6:.2f}" == price
    server.post(f"runs/{name}/cancel/")
    return name, server.get(f"runs/{name}/task/"), offer


def count(server):
    return server.sql("SELECT count(*) FROM jobs_run")[0][0]


def test_what_is_typed_wins_over_a_files_alternatives_and_run_again_repeats_it(server, visitor):
    page = visitor.page
    paste(
        page, run="true", resources={"ordered": [{"accelerators": "V100", "infra": "aws/us-east-1"}, {"gpus": "A100"}]}
    )
    page.get_by_role("button", name="Fill the form").click()
    expect(page.locator("#machines")).to_have_text("1 node with V100:1, on-demand")
    page.get_by_label("GPUs").fill("H100")
    expect(page.locator("#machines")).to_have_text("1 node with H100:1, on-demand")
    page.get_by_text("Machine and recovery").click()
    page.get_by_label("Region", exact=True).fill("us-central1")
    page.get_by_label("Cloud", exact=True).select_option("GCP")
    _, task, offer = launched(server, page, "11.06")
    assert offer == "us-central1-a H100 on-demand"
    page.get_by_role("link", name="Run again").click()
    assert launched(server, page, "11.06")[1:] == (task, offer)


def test_run_again_adds_no_fallback_and_keeps_the_files_secret(server, visitor):
    page = visitor.page
    for cloud, resources in (("cheapest", {"infra": "gcp/us-central1"}), (None, {"use_spot": True})):
        task = {"run": "true", "secrets": {"KEY": "hunter2"}, "resources": {"accelerators": "A100:8", **resources}}
        first = server.post("runs/", {"task": task, "cloud": cloud})
        server.post(f"runs/{first['name']}/cancel/")
        page.goto(f"/runs/new/?from={first['name']}")
        expect(page.get_by_label("Secrets")).to_have_value("KEY=(as before)")
        name, again, _ = launched(server, page, "7.41")
        assert again["resources"].items() <= server.get(f"runs/{first['name']}/task/")["resources"].items()
        assert "fallback" not in again and server.run(name)["fallback"] == first["fallback"]


def test_a_pasted_or_chosen_task_is_launched_without_filling_the_form(server, visitor):
    page, task = visitor.page, {"run": "echo pasted", "resources": {"accelerators": "V100"}}
    paste(page, **task)
    page.get_by_label("Experiment").fill("typed")
    assert launched(server, page, "3.06")[1] == {**task, "experiment": "typed"}
    page.goto("/runs/new/")
    page.get_by_text("Start from a task file").click()
    page.get_by_label("Or choose its file").set_input_files(server.task_file(**task))
    assert launched(server, page, "3.06")[1] == task


def test_a_risen_price_or_a_failed_quote_is_a_question_that_no_reload_answers(server, visitor):
    page, before = visitor.page, count(server)
    expect(page.locator("#quote .chosen")).to_contain_text("$7.41")
    press_launch(page)
    expect(page.locator(".errorlist")).to_contain_text("nothing to run")
    expect(page.locator("#quote .chosen")).to_contain_text("$7.41")
    page.route("**/preview/", lambda route: route.fulfill(status=204))  # no quote arrives from here on
    page.get_by_label("Command").fill("true")
    server.market(MARKET[0].replace("7.41", "27.20"))
    press_launch(page)
    expect(page.locator("#question")).to_contain_text("risen from $7.41/hr to $27.20/hr")
    visitor.audit()

    server.market(*MARKET)
    page.reload()
    expect(page.get_by_label("Command")).to_have_value("")
    page.get_by_label("Command").fill("true")
    press_launch(page)
    expect(page.locator("#question")).to_contain_text("No quote was shown")
    assert count(server) == before
    launched(server, page, "7.41")


def test_launch_on_a_row_of_prices_buys_that_row_and_back_clears_the_whole_form(server, visitor):
    page = visitor.page
    page.goto("/prices/?gpu=A100")
    page.get_by_role("row").filter(has_text="us-central1-b").get_by_role("link", name="Launch").click()
    assert page.get_by_label("Zone").input_value() == "us-central1-b"
    page.get_by_label("Command").fill("true")
    assert launched(server, page, "29.39")[2] == "us-central1-b A100 on-demand"

    def boxes():
        return page.locator("#task :is(select, textarea, [type=text])").evaluate_all("all => all.map(it => it.value)")

    page.goto("/runs/new/")
    fresh = boxes()
    page.get_by_label("Command").fill("true")
    page.get_by_label("Market").select_option("On demand only")
    launched(server, page, "29.30")
    page.go_back()
    expect(page.locator("#quote .chosen")).to_contain_text("$7.41")
    assert boxes() == fresh
