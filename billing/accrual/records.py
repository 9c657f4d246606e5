"""Updates cost records from the current bills."""

from collections.abc import Collection, Sequence
from datetime import datetime, timedelta
from decimal import Decimal
from typing import Any

from django.db import connection
from django.db.models import Count, Exists, F, Max, Min, Model, OuterRef, Q, Sum

from billing.accrual import rollup
from billing.charges import charge_sums, current_charges
from billing.days import DAY, midnight
from billing.models import USD, Charge, CostRecord, CostStatus, DailyAccrual, Restatement
from billing.money import ZERO
from core.money import money_text
from jobs.models import Event

SLACK = timedelta(minutes=15)  # a cloud stops charging before it confirms that a machine is gone
USAGE = Q(kind__in=["usage", "covered"], bill__amortized=False) & ~Q(basis=Charge.Basis.SPREAD)
BILLED_FIELDS = ["status", "currency", "billed", "effective", "spread", "allocated", "covered", "deviation"]
NEGLIGIBLE = Decimal("0.001")
UNKNOWN = 1e9  # a deviation beyond any tolerance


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
    covered = _mark_covered(records, found)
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
        elif record.internal is not None:
            record.status = CostStatus.INTERNAL
        elif record.billed is None:
            record.status = CostStatus.AWAITING_BILL
        else:
            record.status = CostStatus.PROVISIONAL if row["open"] or _has_gap(record) else CostStatus.FINAL
        if old not in (None, record.billed) and was != CostStatus.ACCRUING:
            restated.append(
                Restatement(record=record, old=old, new=record.billed, currency=record.currency, cause=cause)
            )
    _save(records, BILLED_FIELDS)
    rollup.mark_where(Q(record__in=pks))
    _record_restatements(restated)


def _deviation(record: CostRecord) -> float:
    if record.billed is None or abs(difference := record.billed - record.spread - record.covered) < NEGLIGIBLE:
        return 0
    return float(abs(difference) / record.covered) if record.covered > 0 and record.currency == USD else UNKNOWN


def _has_gap(record: Any) -> bool:
    """More is unbilled than the last few minutes, which a cloud may not charge for."""
    length = record.ended_at - record.started_at
    return record.unbilled > 0 and (not record.covered or length * float(record.unbilled / record.accrued) > SLACK)


def _mark_covered(records: Sequence[Any], found: dict[int, dict[str, Any]]) -> dict[int, Decimal]:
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
    """If so, a day with no line was free. In an attempt of over a month, a whole bill may be missing."""
    if not record.ended_at or record.ended_at - record.started_at > timedelta(days=28):
        return False
    return sums["first_day"] <= (record.started_at + SLACK).date() and sums["last_until"] >= record.ended_at - SLACK


def _last_day_share(record: Any, until: datetime) -> Decimal | None:
    """A bill that stops in the middle of a day covers that day's accrual up to then."""
    began = midnight(until.date())
    start, end = max(began, record.started_at), min(began + DAY, record.accrued_until or until)
    return Decimal((until - start) / (end - start)) if start < until < end - SLACK else None


def _save(rows: Sequence[Model], names: Sequence[str]) -> None:
    """Django's bulk_update builds an expression for every value, and the transaction must be short."""
    if rows:
        fields: list[Any] = [rows[0]._meta.get_field(name) for name in names]
        values = [[*(field.get_prep_value(getattr(row, field.name)) for field in fields), row.pk] for row in rows]
        with connection.cursor() as cursor:
            changes = ", ".join(f"{name} = %s" for name in names)
            cursor.executemany(f"UPDATE {rows[0]._meta.db_table} SET {changes} WHERE id = %s", values)


def _record_restatements(restated: list[Restatement]) -> None:
    attempts = CostRecord.objects.filter(pk__in=[each.record_id for each in restated])
    places: dict[int, Any] = {pk: rest for pk, *rest in attempts.values_list("pk", "attempt__run", "attempt__number")}
    events = []
    for each in Restatement.objects.bulk_create(restated):
        run, number = places[each.record_id]
        new = "nothing" if each.new is None else f"{money_text(each.new)} {each.currency}"
        reason = f"The bill for attempt {number} went from {money_text(each.old)} to {new}: {each.cause}."
        events.append(Event(run_id=run, reason=reason))
    Event.objects.bulk_create(events)
