"""Carries current bills over to cost records, and describes what a run cost."""

from collections import defaultdict
from collections.abc import Collection, Sequence
from datetime import UTC, datetime, time, timedelta
from decimal import Decimal
from typing import Any

from django.db import connection
from django.db.models import Count, Exists, F, Max, Min, Model, OuterRef, Q, QuerySet, Sum

from accounts.fields import money_text
from billing import money, rollup
from billing.models import USD, Bill, Charge, CostRecord, CostStatus, DailyAccrual, Restatement
from billing.money import ZERO
from jobs.models import Event, Run

SLACK = timedelta(minutes=15)  # a cloud stops charging before it confirms that a machine is gone
USAGE = Q(kind__in=["usage", "covered"], bill__amortized=False) & ~Q(basis=Charge.Basis.SPREAD)
SETTLED = ["status", "currency", "billed", "effective", "spread", "allocated", "covered", "deviation"]
NEGLIGIBLE = Decimal("0.001")
UNKNOWN = 1e9  # a deviation beyond any tolerance


def current_charges() -> QuerySet[Charge]:
    return Charge.objects.filter(bill__state=Bill.State.CURRENT)


def charge_sums() -> dict[str, Sum]:
    """Azure delivers billed and effective costs as two exports. Each then gives its own figure, and not the other."""
    current = Bill.objects.filter(state=Bill.State.CURRENT)
    twin = {name: OuterRef(name) for name in ("provider", "account", "source", "period", "simulated")}
    outdone = current.filter(Exists(current.filter(amortized=True, **twin)), amortized=False)
    actual = Q(bill__amortized=False)
    return {
        "billed_sum": Sum("billed", filter=actual),
        "effective_sum": Sum("effective", filter=~Q(bill__in=outdone.values("pk"))),
        "credits_sum": Sum("credits", filter=actual),
        "spread_sum": Sum("billed", filter=actual & Q(basis=Charge.Basis.SPREAD)),
        "allocated_sum": Sum("billed", filter=Q(basis=Charge.Basis.ALLOCATED)),
    }


def refresh(pks: Collection[int], cause: str = "") -> None:
    """Brings records into line with the current bills. Call it inside a transaction."""
    ordered = sorted(pks)
    for at in range(0, len(ordered), 500):
        _refresh(ordered[at : at + 500], cause)


def _refresh(pks: list[int], cause: str) -> None:
    chosen = CostRecord.objects.filter(pk__in=pks).order_by("pk")
    # Locked first: a query that waits for a lock still sees the joined attempt as it was before the wait.
    list(chosen.select_for_update(no_key=True).values_list("pk"))
    times = {name: F(f"attempt__{name}") for name in ("started_at", "ended_at", "accrued_until")}
    records: list[Any] = list(chosen.annotate(**times))
    sums: Any = current_charges().filter(record__in=pks).values("record", "bill__currency")
    sums = sums.annotate(
        **charge_sums(),
        first_day=Min("day", filter=USAGE),
        last_until=Max("until", filter=USAGE),
        open=Count("pk", filter=Q(bill__final=False, bill__amortized=False)),
    )
    # One machine has one payer. Should bills disagree, the record shows the largest sum and reports show them all.
    found = {row["record"]: row for row in sorted(sums, key=lambda row: abs(row["billed_sum"] or 0))}
    covered = _cover(records, found)
    restated = []
    for record in records:
        row, old, was = found.get(record.pk, {}), record.billed, record.status
        record.currency = row.get("bill__currency", USD)
        record.billed, record.effective = row.get("billed_sum"), row.get("effective_sum")
        record.spread, record.allocated = row.get("spread_sum") or ZERO, row.get("allocated_sum") is not None
        record.covered = covered.get(record.pk, ZERO)
        record.deviation = _deviation(record)
        if not record.ended_at:
            record.status = CostStatus.ACCRUING
        elif record.billed is None:
            record.status = CostStatus.AWAITING_BILL
        else:
            record.status = CostStatus.PROVISIONAL if row["open"] or _has_gap(record) else CostStatus.FINAL
        if old not in (None, record.billed) and was != CostStatus.ACCRUING:
            restated.append(
                Restatement(record=record, old=old, new=record.billed, currency=record.currency, cause=cause)
            )
    _save(records, SETTLED)
    rollup.mark_where(Q(record__in=pks))
    _leave_trace(restated)


def _deviation(record: CostRecord) -> float:
    if record.billed is None or abs(difference := record.billed - record.spread - record.covered) < NEGLIGIBLE:
        return 0
    return float(abs(difference) / record.covered) if record.covered > 0 and record.currency == USD else UNKNOWN


def _has_gap(record: Any) -> bool:
    """More is unbilled than the last few minutes, which a cloud may not charge for."""
    length = record.ended_at - record.started_at
    return record.unbilled > 0 and (not record.covered or length * float(record.unbilled / record.accrued) > SLACK)


def _cover(records: Sequence[Any], found: dict[int, dict[str, Any]]) -> dict[int, Decimal]:
    """Marks the accrual that bills have replaced, so that a total never counts an hour both ways."""
    billed = {record.pk: record for record in records if found.get(record.pk, {}).get("first_day")}
    whole = {pk for pk, record in billed.items() if _is_billed_whole(record, found[pk])}
    days = DailyAccrual.objects.filter(record__in=[record.pk for record in records])
    charged = Exists(current_charges().filter(USAGE, record=OuterRef("record"), day=OuterRef("day")))
    is_covered = Q(record__in=whole) | Q(charged)
    days.exclude(covered=F("accrued")).filter(is_covered).update(covered=F("accrued"))
    covered_before = [record.pk for record in records if record.covered]
    DailyAccrual.objects.filter(record__in=covered_before).exclude(covered=0).exclude(is_covered).update(covered=0)
    cut = {pk: share for pk in billed.keys() - whole if (share := _last_day_share(billed[pk], found[pk]["last_until"]))}
    last_days = days.filter(record__in=cut, day__in={found[pk]["last_until"].date() for pk in cut})
    rows = [day for day in last_days if day.day == found[day.record_id]["last_until"].date()]
    for day in rows:
        day.covered = day.accrued * cut[day.record_id]
    _save(rows, ["covered"])
    return dict(days.values_list("record").annotate(Sum("covered")))


def _is_billed_whole(record: Any, sums: dict[str, Any]) -> bool:
    """Then a day with no line of its own was free. In an attempt of over a month, a whole bill may be missing."""
    if not record.ended_at or record.ended_at - record.started_at > timedelta(days=28):
        return False
    return sums["first_day"] <= (record.started_at + SLACK).date() and sums["last_until"] >= record.ended_at - SLACK


def _last_day_share(record: Any, until: datetime) -> Decimal | None:
    """A bill that stops in the middle of a day covers that day's accrual up to then."""
    midnight = datetime.combine(until.date(), time(), UTC)
    start, end = max(midnight, record.started_at), min(midnight + timedelta(days=1), record.accrued_until or until)
    return Decimal((until - start) / (end - start)) if start < until < end - SLACK else None


def _save(rows: Sequence[Model], names: Sequence[str]) -> None:
    """Django's bulk_update builds an expression for every value, and the transaction must be short."""
    if rows:
        fields: list[Any] = [rows[0]._meta.get_field(name) for name in names]
        values = [[*(field.get_prep_value(getattr(row, field.name)) for field in fields), row.pk] for row in rows]
        with connection.cursor() as cursor:
            changes = ", ".join(f"{name} = %s" for name in names)
            cursor.executemany(f"UPDATE {rows[0]._meta.db_table} SET {changes} WHERE id = %s", values)


def _leave_trace(restated: list[Restatement]) -> None:
    attempts = CostRecord.objects.filter(pk__in=[each.record_id for each in restated])
    places: dict[int, Any] = {pk: rest for pk, *rest in attempts.values_list("pk", "attempt__run", "attempt__number")}
    events = []
    for each in Restatement.objects.bulk_create(restated):
        run, number = places[each.record_id]
        new = "nothing" if each.new is None else f"{money_text(each.new)} {each.currency}"
        reason = f"The bill for attempt {number} went from {money_text(each.old)} to {new}: {each.cause}."
        events.append(Event(run_id=run, reason=reason))
    Event.objects.bulk_create(events)


def cost_json(records: Sequence[CostRecord], ended: bool) -> dict[str, Any]:
    """`accrued` and `unbilled` are in USD; `billed`, `effective` and `per_gpu_hour` are in `currency`."""
    billed: dict[str, Decimal] = defaultdict(Decimal)
    for record in records:
        if record.billed is not None:
            billed[record.currency] += record.billed
    statuses = [record.status for record in records] + [CostStatus.FINAL if ended else CostStatus.ACCRUING]
    unbilled = sum((record.unbilled for record in records), ZERO)
    currencies = set(billed) or {USD}
    currency = min(currencies) if len(currencies) == 1 else USD
    rates = {currency: Decimal(1)} if len(currencies) == 1 else money.rates()

    def added(field: str) -> Decimal | None:
        known = [record for record in records if getattr(record, field) is not None]
        if not known or any(record.currency not in rates for record in known):
            return None
        return sum((getattr(record, field) * rates[record.currency] for record in known), ZERO)

    total = added("billed") if billed else ZERO
    total = None if total is None or (unbilled and currency != USD) else total + unbilled
    gpu_hours = Decimal(str(sum(record.gpu_seconds for record in records))) / 3600
    json: dict[str, Any] = {
        "accrued": money_text(sum((record.accrued for record in records), ZERO)),
        "billed": money_text(added("billed")),
        "effective": money_text(added("effective")),
        "unbilled": money_text(unbilled),
        "total": money_text(total),
        "status": min(statuses, key=CostStatus.values.index),
        "currency": currency,
        "per_gpu_hour": money_text(round(total / gpu_hours, 4) if gpu_hours and total is not None else None),
        "allocated": any(record.allocated for record in records),
    }
    if currencies != {USD}:
        json["accrued_currency"] = USD
        json["billed_by_currency"] = {code: money_text(amount) for code, amount in billed.items()}
        json["converted"] = len(currencies) > 1 and json["billed"] is not None
    return json


def describe_costs(runs: Sequence[Run], described: Sequence[dict[str, Any]]) -> None:
    rows = CostRecord.objects.filter(attempt__run__in=runs).select_related("attempt")
    records = {(record.attempt.run_id, record.attempt.number): record for record in rows}
    for run, json in zip(runs, described, strict=True):
        own = [records[run.pk, attempt["number"]] for attempt in json["attempts"]]
        json["cost"] = cost_json(own, run.ended)
        for attempt, record in zip(json["attempts"], own, strict=True):
            attempt["cost"] = cost_json([record], ended=True)
