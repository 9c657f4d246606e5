import html
import re
from datetime import timedelta
from decimal import Decimal

import pytest
from django.db import connection
from django.test.utils import CaptureQueriesContext
from hypothesis import given
from hypothesis import strategies as st
from playwright.sync_api import expect

from billing.models import Budget, CostRecord
from jobs.experiments.lookup import url_of
from jobs.models import Run, State
from operations.demo import history, sweep
from skyfare.comparison import unbeaten
from tests.api.test_experiments import AWKWARD
from tests.lab import write_metric

PAGE = "/experiments/rates/"


def order(client, query=""):
    return "".join(row["run"].name for row in client.get(f"{PAGE}?{query}").context["rows"])


def test_numbers_sort_as_numbers_with_nan_and_what_is_missing_last(lab, cast):
    lab.rates()
    lab.run("f", {"LR": "auto"}, cost=0)
    lab.run("g", {"SEED": "1"}, cost=0)
    assert order(cast.member) == order(cast.member, "sort=nonsense&page=x&metric=none&against=1") == "baecdfg"
    assert order(cast.member, "sort=metric:loss&order=desc") == "ceabdfg"
    assert order(cast.member, "sort=param:LR") == "ebadcfg"
    assert order(cast.member, "sort=param:LR&order=desc") == "cdabefg"
    assert order(cast.member, "sort=accrued") == "bdcaefg"
    assert order(cast.member, "metric=acc") == order(cast.member, "sort=metric:acc") == "abcdefg"


@given(st.lists(st.tuples(st.integers(0, 4), st.integers(0, 4)), max_size=8))
def test_a_run_is_unbeaten_unless_another_is_as_good_on_both_and_better_on_one(runs):
    beaten = {n for n, run in enumerate(runs) for it in runs if it != run and it[0] <= run[0] and it[1] <= run[1]}
    assert set(unbeaten(dict(enumerate(runs)))) == set(range(len(runs))) - beaten


def test_the_page_marks_the_unbeaten_and_keeps_simulated_and_billed_amounts_apart(lab, cast):
    lab.rates()
    lab.run("trial", {"LR": "5", "SEED": "1"}, cost=Decimal("0.5"), logged={"loss": [0.01]}, simulated=True)
    CostRecord.objects.filter(attempt__run__name="a").update(billed=7, covered=2, currency="EUR")
    page = cast.member.get(f"{PAGE}?against=cost")
    assert [row["run"].name for row in page.context["rows"] if row["unbeaten"]] == ["b", "a", "e"]
    others, front = page.context["scatter"]["data"]
    assert (others["x"], front["x"], front["y"]) == ([3], [1, 2, 10], [2, 0.5, 0.25])
    assert {trace["name"]: trace["x"] for trace in page.context["curves"]["data"]}["LR=1e-2"] == [5, 10]
    assert page.context["curves"]["drawn"] == 5
    footer = re.sub(r"<[^>]+>|\s+", " ", page.text.partition("<tfoot>")[2].partition("</tfoot>")[0]).split()
    assert " ".join(footer) == "Total $20.00 7.00 EUR in part Total, simulated $0.50 –"
    assert order(cast.member, "sort=billed").startswith("a")


def test_a_run_on_ones_own_machines_is_neither_free_nor_accrued(lab, cast):
    lab.rates()
    CostRecord.objects.filter(attempt__run__name="a").update(accrued=0, internal=30, status="internal")
    page = cast.member.get(PAGE)
    assert [row["run"].name for row in page.context["rows"] if row["unbeaten"]] == ["b", "e"]
    assert (page.context["whole"]["cost"]["accrued"], page.context["whole"]["cost"]["internal"]) == ("18.00", "30.00")
    assert "and $30.00 internal" in page.text and order(cast.member, "sort=internal").startswith("a")


def test_each_page_of_the_table_adds_up_in_the_same_number_of_queries(lab, cast, monkeypatch):
    monkeypatch.setattr("web.experiments.views.PAGE", 2)
    counts = []
    for batch in (range(3), range(3, 9)):
        for n in batch:
            lab.run(f"r{n}", {"N": str(n), "HF_TOKEN": f"hidden-{n}"}, cost=Decimal("1.004"), logged={"loss": [n]})
        with CaptureQueriesContext(connection) as queries:
            page = cast.member.get(PAGE)
        counts.append(len(queries))
        ((cost, _, elsewhere),) = page.context["totals"]
        assert sum(row["accrued"] for row in page.context["rows"]) + elsewhere[0] == round(Decimal(cost["accrued"]), 2)
    assert counts[1] <= counts[0] and "hidden-" not in page.text
    assert order(cast.member, "page=5") == order(cast.member, "page=99") == "r8"


def test_the_forecast_goes_by_the_runs_that_finished_and_stops_at_the_limit(lab, cast):
    def forecast():
        return cast.member.get("/api/v1/experiments/rates/").json()["forecast"]

    swept = lab.sweep()
    lab.run("queued", state=State.QUEUED, sweep=swept)
    lab.run("halfway", state=State.MIGRATING, cost=4, sweep=swept)
    lab.run("crashed", state=State.FAILED, cost=1, sweep=swept)
    assert forecast() is None
    lab.run("done", cost=10, sweep=swept)
    assert forecast() == {"cost": "31.00", "reaches_limit": False, "before_halving": False}
    swept.max_cost = 20
    swept.save()
    Budget.objects.create(experiment="rates", monthly=500)
    assert (forecast()["cost"], forecast()["reaches_limit"]) == ("20.00", True)
    text = cast.member.get(PAGE).text
    assert "$15.00 of $20.00" in text and "Its cost limit comes first" in text and "of $500" in text


def test_every_place_that_names_an_experiment_leads_to_its_page(lab, cast):
    for n, name in enumerate(AWKWARD):
        lab.run(f"run-{n}", {"TEXT": "<script>"}, experiment=name, cost=1, logged={"<i>": [1]})
        page = cast.member.get(url_of(name))
        assert page.context["experiment"].name == name and not re.search("<script>|<i>|<b>", page.text)
    lab.run("namesake", {"TEXT": "other"}, experiment="a b/c", team="speech")
    lab.run("twin", {"TEXT": "plain"}, experiment="a b/c")
    Budget.objects.create(experiment="a b/c", monthly=5)
    Budget.objects.create(experiment="unused", monthly=5)
    places = ["/", "/runs/", "/runs/run-0/", "/experiments/", "/spend/?by=experiment", "/spend/?by=team"]
    for place in [*places, "/savings/?experiment=a+b%2Fc"]:
        links = {
            html.unescape(each) for each in re.findall(r'href="(/experiments/[^"]+)"', cast.member.get(place).text)
        }
        assert {"/experiments/a%20b%252Fc/", "/experiments/a%20b%252Fc/?team=vision"} & links, place
        assert not [link for link in links if "speech" in link]
    assert (
        "TEXT=plain" in cast.member.get("/runs/").text and "/experiments/unused" not in cast.admin.get("/spend/").text
    )
    choice = cast.admin.get(url_of("a b/c"), follow=True)
    assert sorted(each["team"] for each in choice.context["experiments"]) == ["speech", "vision"]


def test_the_buttons_retry_continue_and_cancel_only_this_teams_runs(lab, cast):
    swept = lab.sweep(max_cost=1, used_up=True)
    lab.run("failed", state=State.FAILED, cost=1, sweep=swept)
    lab.run("stopped", state=State.CANCELLED, stopped_at_step=5, sweep=swept)
    lab.run("theirs", state=State.FAILED, team="speech")

    def press(button, **more):
        page = cast.admin.post(f"{PAGE}{button}/", {"team": "vision", "back": "sort=run", **more}, follow=True)
        assert page.redirect_chain == [(f"{PAGE}?sort=run&team=vision", 302)]
        return list(Run.objects.order_by("pk").values_list("state", flat=True))

    assert "Retry the 1 failed" in cast.member.get(PAGE).text
    assert "<button id=" not in cast.manager.get(f"{PAGE}?team=vision").text
    assert press("retry", max_cost="lots") == ["failed", "cancelled", "failed"]
    assert press("retry", max_cost="50") == ["queued", "cancelled", "failed"]
    assert press("continue", run="stopped") == ["queued", "queued", "failed"]
    assert press("cancel") == ["cancelled", "cancelled", "failed"]


@pytest.mark.usefixtures("market")
def test_the_demo_has_a_sweep_that_the_statement_and_savings_lead_to(cast):
    history.fill(cast.admin.user, 40)
    found = cast.admin.get(f"/api/v1/experiments/{sweep.EXPERIMENT.name}/").json()
    assert found["simulated"] and found["counts"] == {"succeeded": 3, "stopped-early": 9}
    assert found["varied"] == ["LR", "BATCH"] and float(found["saved"]["cost"]) > 0
    assert [run["metrics"]["val_loss"]["last"] for run in found["runs"]].count("NaN") == 1
    assert any(len(run["attempts"]) > 1 for run in found["runs"]) and Run.objects.count() == 40
    for place in ("/statement/?by=experiment", "/savings/?by=experiment&period=90d"):
        link = re.search(r'href="(/experiments/[^"]+)"', cast.admin.get(place).text)[1]
        assert cast.admin.get(link).status_code == 200


def test_a_refresh_keeps_the_readers_sort_and_zoom(visit, lab, cast):
    *_, run = lab.rates()
    Run.objects.filter(pk=run.pk).update(state=State.RUNNING, stopped_at_step=None, ended_at=None)
    page = visit(cast.member, PAGE)
    plot = page.locator("#curves .nsewdrag")
    plot.drag_to(plot, source_position={"x": 100, "y": 50}, target_position={"x": 300, "y": 200}, force=True)
    chart = "document.querySelector('#curves .chart')"
    page.wait_for_function(f"() => {chart}.layout.xaxis.autorange === false")
    zoom = page.evaluate(f"{chart}.layout.xaxis.range")
    page.get_by_role("link", name="Accrued").click()
    names = page.locator("#results tbody td:first-child a")
    expect(names).to_have_text(list("bdcae"))
    write_metric(run, "loss", [(50, (run.created_at + timedelta(1)).timestamp(), 0.125)])
    expect(page.locator("#best")).to_have_text("e")
    page.wait_for_function(f"() => {chart}.data.some((trace) => trace.x.includes(50))")
    assert page.evaluate(f"{chart}.layout.xaxis.range") == zoom and names.all_inner_texts() == list("bdcae")


def test_a_run_that_has_blown_up_leaves_the_others_their_scale(visit, lab, cast):
    for name, last in {"a": 0.5, "b": 2, "c": 1e31}.items():
        lab.run(name, cost=1, logged={"loss": [3, last]})
    page = visit(cast.member, PAGE)
    ranges = "[...document.querySelectorAll('.chart')].map((chart) => chart._fullLayout?.yaxis.range)"
    page.wait_for_function(f"() => {ranges}.every(Boolean)")
    assert [0 < least < 0.5 and 2 < most < 4 for least, most in page.evaluate(ranges)] == [True, True]
