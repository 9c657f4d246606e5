from datetime import date, timedelta
from decimal import Decimal

import pytest

from accounts.models import Installation
from billing import tasks
from billing.bills import invoices, ledger, lines, reconciliation
from billing.models import BillingSettings, SpreadRule
from skyfare.errors import BadInput
from tests.billing.conftest import JUNE_3
from tests.billing.exports import azure, cur, gcp, json_lines, table


def terms(done):
    (bill,) = done["bills"]
    return {name: Decimal(bill[name]) for name in ("runs", "shared", "not_ours", "rounding", "total")}


def test_every_line_lands_in_one_term(books):
    ours = Installation.get().tag
    first, second = books.attempt(None, "i-1", "vol-1"), books.attempt()
    rows = [
        cur("9", "arn:aws:ec2:us-east-1:1:instance/i-1", attempt=second.key),  # the id outranks the tag
        cur("0.5", "vol-1"),
        cur("2", "eni-9", attempt=second.key, installation=ours),
        cur("1.25", type="Tax"),
        cur("-3", type="Credit"),
        cur("0.75", "bucket", attempt=" ", installation=ours, line_item_product_code="AmazonS3"),
        cur("40.0000004", "i-theirs"),
        cur("6", "i-other-installation", attempt="key-x", installation="elsewhere"),
        cur("7", "i-forgotten", attempt="key-x", installation=ours),
    ]
    done = books.deliver(table(rows))
    assert terms(done) == {
        "runs": 11.5, "shared": -1, "not_ours": 53, "rounding": Decimal("4e-7"), "total": Decimal("63.5000004"),
    }  # fmt: skip
    assert (books.cost(first.run)["billed"], books.cost(second.run)["billed"]) == ("9.50", "2.00")
    assert [(line["resource"], line["billed_sum"]) for line in lines.leaks()] == [("i-forgotten", 7)]
    bill = ledger.current_bills().get()
    for term in ("runs", "shared", "not-ours"):
        drilled = sum(line["billed_sum"] for line in lines.of_term(bill, term))
        assert drilled == terms(done)[term.replace("-", "_")]


def test_an_id_that_was_used_again_goes_to_whoever_held_it_that_day(books):
    first, second = books.attempt(None, "ip"), books.attempt(None, "ip", start=JUNE_3 + timedelta(days=2))
    books.deliver(table([cur("1", "ip"), cur("2", "ip", day="2026-06-05")]))
    assert (books.cost(first.run)["billed"], books.cost(second.run)["billed"]) == ("1.00", "2.00")


def test_usage_under_a_savings_plan_is_billed_nothing_and_has_an_effective_cost(books):
    run = books.attempt(None, "i-1").run
    plan = {"savings_plan_total_commitment_to_date": "8", "savings_plan_used_commitment": "6"}
    covered = cur("10", "i-1", type="SavingsPlanCoveredUsage", savings_plan_savings_plan_effective_cost="6")
    done = books.deliver(
        table([covered, cur("-10", type="SavingsPlanNegation"), cur("8", type="SavingsPlanRecurringFee", **plan)])
    )
    assert terms(done) == {"runs": 0, "shared": 8, "not_ours": 0, "rounding": 0, "total": 8}
    assert (books.cost(run)["billed"], books.cost(run)["effective"]) == ("0.00", "6.00")


def test_azures_two_exports_are_never_added(books):
    run = books.attempt(None, "/subscriptions/S/VM", cloud="azure").run
    books.deliver(table([azure("6", day="06/03/2026")]), amortized=True)
    assert (books.cost(run)["billed"], books.cost(run)["effective"]) == (None, "6.00")
    done = books.deliver(table([azure("1", day="06/03/2026"), azure("0.004", "", ChargeType="RoundingAdjustment")]))
    assert (books.cost(run)["billed"], books.cost(run)["effective"]) == ("1.00", "6.00")
    assert terms(done)["rounding"] == Decimal("0.004")


def test_a_promotion_that_pays_for_a_run_stays_visible(books):
    run = books.attempt(None, "7", cloud="gcp").run
    books.deliver(json_lines([gcp(10, "projects/p/instances/7", credits=[-10])]))
    (line,) = reconciliation.run_bill(books.admin, run)["lines"]
    assert (line["billed"], line["credits"]) == ("0.00", "-10.00")


@pytest.mark.parametrize(
    ("among", "shares", "left"), [("runs", ["10.333333", "20.666667"], 0), ("all-usage", ["10.10", "20.20"], "0.7")]
)
def test_a_rule_spreads_a_shared_charge_and_can_be_taken_back(books, among, shares, left):
    runs = [books.attempt(None, "i-1").run, books.attempt(None, "i-2", hours=2).run]
    books.deliver(table([cur("10", "i-1"), cur("20", "i-2"), cur("70", "i-theirs"), cur("1", type="Tax")]))
    rule = SpreadRule.objects.create(kind="tax", among=among)
    ledger.respread()
    bill = ledger.current_bills().get()
    assert [books.cost(run)["billed"] for run in runs] == shares
    assert (bill.shared, bill.rounding, bill.charges.get(bucket="shared", basis="").billed) == (Decimal(left), 0, 1)
    assert [(line["run"], line["basis"]) for line in lines.of_term(bill, "runs")] == [
        (run.name, basis) for basis in ("id", "spread") for run in reversed(runs)
    ]
    rule.delete()
    ledger.respread()
    assert [books.cost(run)["billed"] for run in runs] == ["10.00", "20.00"]


def test_a_changed_rule_is_applied_even_if_its_message_is_lost(books, client):
    run = books.attempt(None, "i-1").run
    books.deliver(table([cur("10", "i-1"), cur("1", type="Tax")]))
    client.force_login(books.admin)
    assert client.post("/admin/billing/spreadrule/add/", {"kind": "tax", "among": "runs"}).status_code == 302
    assert books.cost(run)["billed"] == "10.00"
    tasks.respread()
    assert (books.cost(run)["billed"], BillingSettings.get().spread_changed_at) == ("11.00", None)


def test_a_run_far_from_its_accrual_is_flagged_with_its_lines(books):
    near, far = books.attempt(None, "i-1").run, books.attempt(None, "i-2").run
    transfer = cur("4", "i-2", line_item_usage_type="DataTransfer-Out")
    books.deliver(table([cur("10.5", "i-1"), cur("10", "i-2"), transfer]))
    (flag,) = (each.as_json() for each in reconciliation.variances(books.admin))
    assert (flag["run"], flag["difference"], flag["percent"]) == (far.name, "4.00", 40)
    assert [(line["item"], line["billed"]) for line in flag["lines"]] == [
        ("BoxUsage", "10.00"),
        ("DataTransfer-Out", "4.00"),
    ]
    BillingSettings.objects.update(tolerance_percent=2)
    assert [each.run for each in reconciliation.variances(books.admin)] == [far.name, near.name]


def test_a_lambda_invoice_is_shared_by_minutes_times_rate(books):
    small = books.attempt(cloud="lambda", price=2, hours=3).run
    straddling = books.attempt(cloud="lambda", price=12, hours=2, start=JUNE_3 + timedelta(days=4, hours=22)).run
    elsewhere = books.attempt().run
    week = {"start": date(2026, 6, 1), "end": date(2026, 6, 7)}
    invoice = invoices.Invoice("7", **week, total=Decimal(23), tax=Decimal(2), credits=Decimal(1), other=Decimal(4))
    invoices.enter(books.admin, invoices.Invoice("7", **week, total=Decimal(99)))
    bill = invoices.enter(books.admin, invoice)
    assert (bill.runs, bill.shared, bill.not_ours, bill.rounding, ledger.current_bills().count()) == (18, 1, 4, 0, 1)
    costs = [books.cost(run) for run in (small, straddling, elsewhere)]
    assert [(c["billed"], c["unbilled"], c["status"], c["allocated"]) for c in costs] == [
        ("6.00", "0.00", "final", True),
        ("12.00", "12.00", "provisional", True),
        (None, "10.00", "awaiting-bill", False),
    ]
    with pytest.raises(BadInput, match="Invoice 7 already covers 2026-06-01 to 2026-06-07"):
        invoices.enter(books.admin, invoices.Invoice("8", date(2026, 6, 7), date(2026, 6, 14), Decimal(1)))
