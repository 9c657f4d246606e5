"""Chargeback: what runs on owned machines cost, apart from every bill."""

import csv
import io
from datetime import UTC, date, datetime
from decimal import Decimal

import pytest
from django.forms import modelform_factory

import skyfare
from accounts.models import Installation
from billing.accrual import rollup
from billing.budgets import enforcement
from billing.models import Budget, DailyAccrual
from billing.reports import owned
from billing.reports.labels import relabel_named
from billing.reports.query import Scope
from billing.statements import closing
from providers.admin import CloudAccountForm
from providers.models import CloudAccount
from skyfare import cli
from skyfare.errors import Refused
from tests.billing.exports import cur, table
from tests.owned.lab import OWNED

JUNE = date(2026, 6, 1)


@pytest.fixture
def world(world):
    world.clock.move_to(datetime(2026, 6, 3, 1, tzinfo=UTC))
    return world


@pytest.fixture
def runs(lab, cast):
    """Speech holds four GPUs for two hours ($40). Vision spends those in the cloud ($8), and one at home ($5)."""
    filler = lab.start(4, team="speech")
    both = lab.start(team="vision", experiment="resnet", expected_duration="10h")
    lab.world.report(both, 1, 1000)
    lab.settle(hours=2)
    lab.finish(filler)
    lab.settle(seconds=60)
    lab.settle(hours=1)
    lab.finish(both)
    assert lab.world.path(both) == [("aws", "moved"), (OWNED, "succeeded")]
    return filler, both


def about(amount):
    return pytest.approx(amount, abs=0.1)


def get(client, path):
    reply = client.get(f"/api/v1/{path}")
    return (
        reply.json()
        if "json" in reply["Content-Type"]
        else list(csv.DictReader(io.StringIO(reply.getvalue().decode())))
    )


def test_a_run_shows_both_parts_and_the_internal_one_awaits_no_bill(runs, cast, books):
    home, both = (get(cast.admin, f"runs/{run}/")["cost"] for run in runs)
    assert (home["status"], home["accrued"], home["unbilled"], home["total"]) == ("internal", "0.00", "0.00", "0.00")
    assert float(home["internal"]) == about(40)
    assert (both["status"], float(both["total"]), float(both["internal"])) == ("awaiting-bill", about(8), about(5))

    books.deliver(table([cur("7", attempt=runs[1].attempts.first().key)]), final=True)
    both = get(cast.admin, f"runs/{runs[1]}/")["cost"]
    assert (both["billed"], both["total"]) == ("7.00", "7.00")
    assert Decimal(both["with_internal"]) == 7 + Decimal(both["internal"])


@pytest.mark.usefixtures("as_member")
def test_the_commands_and_pages_label_it(runs, cast, capsys):
    def said(*words):
        assert not cli.main(list(words))
        return capsys.readouterr().out

    assert "On your own machines: $5.00 internal." in said("status", runs[1].name)
    assert "+ $5.00 internal" in said("status") and "$5.00 internal" in said("experiment", "resnet")
    assert "Apart from that, 5.00 USD is internal" in said("cost-report", "--by", "team")
    assert "Your teams' runs held 1.00 of 12.07 GPU-hours (8%), for $5.00 internal" in said("owned")
    assert "Credited to lab" in said("statement", "2026-06")
    assert [row["key"] for row in skyfare.owned_usage("experiment")["rows"]] == ["resnet"]
    alone = cast.admin.get(f"/runs/{runs[0]}/").text
    assert "Internal, on your own machines" in alone and "no bill yet" not in alone and "awaiting" not in alone
    for page in ("/", "/runs/", "/spend/?by=run", "/spend/owned/?by=user", "/statement/?month=2026-06"):
        assert "$40.00" in (text := cast.admin.get(page).text) or "$45.00" in text, page
        assert "$53" not in text, page


def test_reports_keep_it_out_of_every_cloud_figure(runs, cast):
    for _ in ("from accruals", "from stored sums"):
        (total,) = get(cast.admin, "costs/?by=team")["totals"]
        assert [float(total[key]) for key in ("total", "unbilled", "internal")] == [about(8), about(8), about(45)]
        assert (float(total["gpu_hours"]), float(total["internal_gpu_hours"])) == (about(2), about(9))
        assert {row["key"] for row in get(cast.admin, "savings/")["rows"]} == {"vision"}
        rollup.refresh()
    rows = get(cast.admin, "costs/?by=team&export=csv")
    assert {row["team"]: float(row["internal"]) for row in rows} == {"speech": about(40), "vision": about(5)}
    focus = get(cast.admin, "costs/?export=focus")
    assert sum(float(row["x_InternalCost"]) for row in focus) == about(45)
    assert {(float(row["BilledCost"]), float(row["EffectiveCost"])) for row in focus} == {(0, 0)}


def test_the_dashboard_has_capacity_use_and_the_cloud_price_from_stored_sums(runs, cast):
    live = get(cast.admin, "owned/")
    rollup.refresh()
    DailyAccrual.objects.all().delete()
    stored = get(cast.admin, "owned/")
    assert stored == live
    (machines,) = stored["machines"]
    assert (machines["gpus"], machines["capacity_gpu_hours"], machines["gpu_hours"]) == (4, about(12), about(9))
    assert machines["used"] == pytest.approx(0.75, abs=0.01)
    # The lowest for a GPU are a quarter of the large machine on demand, and the small one on spot.
    assert (float(machines["cloud_on_demand"]), float(machines["cloud_lowest"])) == (about(27), about(13.5))
    assert [(row["key"], row["gpu_hours"]) for row in stored["rows"]] == [("speech", about(8)), ("vision", about(1))]


def test_a_rate_of_zero_is_internal_too_and_no_simulated_price_is_compared(lab, cast):
    lab.rate = Decimal(0)
    lab.cloud.offers.update(listed=False)
    lab.world.market("aws,us-east-1a,g-one,A100,1,on-demand,4.00,50")
    lab.poll()
    run = lab.start()
    lab.settle(hours=1)
    lab.finish(run)
    cost, total = get(cast.admin, f"runs/{run}/")["cost"], get(cast.admin, "owned/")["total"]
    assert (cost["status"], cost["internal"]) == ("internal", "0.00")
    assert (total["cloud_on_demand"], total["unpriced_gpu_hours"]) == (None, about(1))


def test_nothing_is_counted_twice_where_the_cluster_is_on_a_bill(runs, lab, cast, books):
    pod, machine = runs[0].attempts.get(), runs[1].attempts.first()
    pod.resources.create(kind="machine", cloud_id="i-node")
    labelled = cur("30", "pod-1", attempt=pod.key, installation=Installation.get().tag)
    books.deliver(table([cur("70", "i-node"), labelled, cur("7", attempt=machine.key)]), final=True)
    assert get(cast.admin, f"runs/{runs[0]}/")["cost"]["billed"] is None
    assert get(cast.admin, "bills/")["results"][0]["leaked"] == "0.00"

    statement = get(cast.admin, "statement/?month=2026-06")
    assert [(row["key"], row["total"]) for row in statement["rows"]] == [("vision", "7.00")]
    assert (statement["totals"][0]["billed"], statement["totals"][0]["unallocated"]) == ("107.00", "100.00")
    assert statement["unbilled"] == "0.00" and float(statement["internal"]["total"]) == about(45)
    rows = get(cast.admin, "statement/?month=2026-06&export=csv")
    assert [sum(Decimal(row[key] or 0) for row in rows) for key in ("total", "internal")] == [107, 0]
    assert [row["key"] for row in get(cast.member, "statement/?month=2026-06")["internal"]["rows"]] == ["vision"]


def test_a_closed_month_keeps_its_internal_charges_and_a_change_is_an_adjustment(runs, lab, cast):
    lab.world.clock.move_to(datetime(2026, 7, 5, tzinfo=UTC))
    cast.admin.force_login(admin := cast.admin.user)
    closing.close(admin, JUNE, False)
    june = get(cast.admin, "statement/?month=2026-06")["internal"]
    assert get(cast.admin, "statement/?month=2026-07")["internal"] is None
    relabel_named(admin, runs[0].name, {"team": "vision"})
    assert get(cast.admin, "statement/?month=2026-06")["internal"] == june
    july = get(cast.admin, "statement/?month=2026-07")["internal"]
    assert {row["key"]: float(row["adjustments"]) for row in july["rows"]} == {
        "vision": about(40),
        "speech": about(-40),
    }
    assert july["total"] == "0.00"


def test_a_budget_neither_counts_nor_stops_owned_machines(lab, cast):
    Budget.objects.create(team=cast.vision, monthly=3, hourly=4, action="stop")
    home, out = lab.start(2, team="vision"), lab.start(1, {"cloud": "aws"}, team="vision")
    lab.settle(hours=1)
    enforcement.watch()
    lab.settle()
    assert [lab.where(run) for run in (home, out, lab.start(2, team="vision"))] == [OWNED, "failed", OWNED]
    (budget,) = get(cast.admin, "budgets/")["results"]
    assert (float(budget["spent"]), float(budget["internal"]), budget["burn"]) == (about(4), about(10), "0.00")
    with pytest.raises(Refused, match="used up"):
        lab.submit(team="vision")


def test_lending_to_the_sandbox_waits_for_runs_and_leaves_the_history_as_it_was(lab, cast):
    def lend():
        form = {"name": "lab", "enabled": "on", "in_sandbox": "on", "settings": "{}"}
        Form = modelform_factory(CloudAccount, CloudAccountForm, fields=list(form))
        return Form(form, instance=CloudAccount.objects.get(name="lab"))

    run = lab.start(4)
    lab.settle(hours=1)
    assert "Runs are on these machines" in lend().errors["in_sandbox"][0]
    lab.finish(run)
    lend().save()
    lab.settle(hours=2)
    real, lent = (owned.report(Scope(None, simulated=each), "team")["total"] for each in (False, True))
    assert (real["capacity_gpu_hours"], real["gpu_hours"]) == (about(4), about(4))
    assert (lent["capacity_gpu_hours"], lent["gpu_hours"]) == (about(8), 0)
