import json
from datetime import UTC, datetime, timedelta
from decimal import Decimal
from unittest.mock import Mock

import pytest
import time_machine

from accounts.models import AuditEntry
from billing.budgets import admission, alerts, editing, enforcement, status
from billing.models import Alert, Budget
from jobs.models import Kind, Run, State
from pricing.models import Offer
from skyfare.errors import BadInput, Refused
from tests.billing.conftest import JUNE_3
from tests.billing.exports import cur, table
from tests.notifications.receiver import allow_private

NOW = datetime(2026, 6, 6, tzinfo=UTC)  # 25 days are left


@pytest.fixture(autouse=True)
def clock():
    with time_machine.travel(NOW, tick=False) as traveller:
        yield traveller


def set_budget(books, team="vision", **changes):
    return editing.set_budget(books.admin, team, "", changes)


def new_run(books, **task):
    run = books.run(state=State.QUEUED)
    run.document |= task
    return run


def running(books, price, hours=1):
    run = books.run(state=State.RUNNING)
    return books.attempt(run, price=price, hours=hours, start=NOW - timedelta(hours=hours), ended=False).run


def test_the_month_counts_the_bill_where_there_is_one_and_forecasts_from_the_last_week(books):
    books.attempt(None, hours=50, start=JUNE_3 - timedelta(days=20))
    books.attempt(None, "i-1", hours=4)
    books.attempt(None, hours=3)
    books.attempt(books.run(simulated=True), hours=9)
    books.deliver(table([cur("35", "i-1")]))
    now = set_budget(books, monthly=500)
    assert (now.billed, now.unbilled, now.forecast) == (35, 30, 65 + 70 / 7 * 25)


def test_a_bill_in_a_currency_without_a_rate_does_not_free_the_budget(books):
    books.attempt(None, "i-1", hours=4)
    books.deliver(table([cur("400", "i-1", line_item_currency_code="NOK")]))
    now = set_budget(books, monthly=500)
    assert (now.spent, now.as_json()["unconverted"]) == (40, {"NOK": "400.00"})


def test_a_run_needs_room_for_what_it_is_expected_to_cost(books):
    running(books, 10, hours=2)  # 20 spent, and one more hour set aside
    set_budget(books, monthly=100)
    admission.admit(new_run(books, expected_duration="7h"), Decimal(10))
    admission.admit(new_run(books, expected_duration="99h", limits={"max_cost": 70}), Decimal(10))
    with pytest.raises(Refused, match=r"\$20.00 is spent, \$10.00 is set aside .* needs \$80.00"):
        admission.admit(new_run(books, expected_duration="8h"), Decimal(10))
    admission.admit(books.run("speech"), Decimal(1000))


def test_a_used_up_budget_refuses_new_runs_but_lets_a_reclaimed_one_resume(books):
    reclaimed = books.attempt(books.run(state=State.MIGRATING), end_reason="reclaimed").run
    set_budget(books, monthly=10)
    admission.admit(reclaimed, Decimal(10))
    with pytest.raises(Refused, match="used up"):
        admission.admit(new_run(books), Decimal(0))
    set_budget(books, action="warn")
    admission.admit(new_run(books), Decimal(10))


def test_an_hourly_budget_counts_each_run_once_and_reads_no_run_that_only_works(books, monkeypatch):
    moving, stopped, *_ = [running(books, price) for price in (6, 50, 3, 3, 3)]
    books.attempt(moving, price=8, ended=False, phase="standby")
    stopped.attempts.update(power="stopped", extras_per_hour=1)
    books.attempt(books.run("speech", state=State.RUNNING), ended=False)
    assert set_budget(books, hourly=20, monthly=1000, action="stop").burn == 8 + 1 + 3 * 3
    new = new_run(books)
    monkeypatch.setattr(status, "CountedRun", read := Mock(wraps=status.CountedRun))
    admission.admit(new, Decimal(2))
    assert {call.args[0] for call in read.call_args_list} == {moving.pk}
    admission.admit(moving, Decimal(10))
    with pytest.raises(Refused, match=r"\$18.00/hr is in use, and this run needs \$2.01/hr"):
        admission.admit(new, Decimal("2.01"))


def test_stopping_spares_the_oldest_runs_that_fit_and_other_teams(books):
    runs = [running(books, price) for price in (6, 7, 3)]
    other = books.attempt(books.run("speech", state=State.RUNNING), ended=False).run

    def states():
        enforcement.watch()
        return [type(run).objects.get(pk=run.pk).state for run in [*runs, other]]

    set_budget(books, hourly=10, monthly=1000)
    assert states() == ["running"] * 4
    set_budget(books, action="stop")
    assert states() == ["running", "failed", "running", "running"]
    set_budget(books, monthly=16)
    assert states() == ["failed", "failed", "failed", "running"]


def test_a_cluster_is_switched_off_with_its_disks_kept_and_needs_room_to_start(books):
    run = running(books, 6)
    Run.objects.update(kind=Kind.CLUSTER)
    Offer.objects.update(market="on-demand")
    set_budget(books, monthly=5, action="stop")
    enforcement.watch()
    assert (Run.objects.get().state, run.attempts.get().phase) == ("stopping", "live")
    run.state = State.STOPPED
    run.attempts.update(power="stopped")
    assert set_budget(books, action="refuse").burn == 0
    with pytest.raises(Refused, match="used up"):
        admission.admit(run, Decimal(6))


def test_each_alert_goes_out_once_and_a_failed_channel_is_tried_again(books, hook, mailoutbox, settings, clock):
    settings.EMAIL_HOST = "the test backend"
    books.attempt(books.run("<a&b>"), hours=9)
    set_budget(books, "<a&b>", monthly=100, emails="a@example.com, b@example.com", webhook=hook.url)

    def tick():
        enforcement.watch()
        alerts.deliver()
        clock.shift(alerts.RETRY_AFTER)

    hook.status = 500
    tick()
    assert Alert.objects.get().problem == "localhost answered HTTP 500."
    hook.status = 200
    tick()
    tick()
    assert [mail.to for mail in mailoutbox] == [["a@example.com", "b@example.com"]]
    text = "The budget for team &lt;a&amp;b&gt; is 90% used: $90.00 of $100.00 ($0.00 billed, $90.00 accrued)."
    assert [json.loads(body) for _, _, body in hook.got] == [{"text": text}] * 2
    books.attempt(books.run("<a&b>"))
    tick()
    assert "is used up" in mailoutbox[-1].body
    assert "key=private" not in str([*Budget.objects.values(), *AuditEntry.objects.values()])


def test_a_budgets_webhook_reaches_no_private_address_unless_those_are_allowed(books, hook):
    books.attempt(hours=9)
    set_budget(books, monthly=10, webhook=hook.url)
    allow_private(False)
    with pytest.raises(BadInput, match="private, loopback or link-local"):
        set_budget(books, webhook=hook.url)
    enforcement.watch()
    alerts.deliver()
    assert not hook.got and "private, loopback or link-local" in Alert.objects.get().problem


@pytest.mark.parametrize(
    ("changes", "field"),
    [
        ({}, "monthly"),
        ({"hourly": 1, "emails": "x"}, "emails"),
        ({"webhook": "x"}, "webhook"),
        ({"webhook": "http://["}, "webhook"),
    ],
)
def test_a_bad_budget_names_its_field(books, changes, field):
    with pytest.raises(BadInput) as refusal:
        set_budget(books, **changes)
    assert refusal.value.field == field
