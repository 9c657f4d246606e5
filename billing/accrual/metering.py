"""Keeps a cost record for each attempt that had machines, as `jobs` announces them."""

from datetime import datetime
from decimal import Decimal
from typing import Any

from django.db.models import Min, Q

from billing.accrual import records, rollup, waste
from billing.models import Charge, CostRecord, CostStatus, DailyAccrual
from core import sql
from jobs.models import Attempt
from pricing import offers
from pricing.models import ON_DEMAND, SPOT, Offer


def open_record(attempt: Attempt, **_: Any) -> None:
    offer, on_demand = attempt.offer, None
    if offer.market == SPOT:
        same = {name: getattr(offer, name) for name in ("account_id", "provider", "region", "instance_type")}
        prices = [each.price_per_hour for each in sql.find(Offer, **same, market=ON_DEMAND)]
        on_demand = min(prices) * attempt.num_nodes if prices else None
    record = CostRecord(attempt_id=attempt.pk, on_demand_per_hour=on_demand, spot_share=_spot_share(attempt))
    sql.insert_missing([record])


def _spot_share(attempt: Attempt) -> float | None:
    """At the lowest spot price of the same machine in its region, or else anywhere, or else of as many of its GPUs."""
    offer, extras = attempt.offer, attempt.extras_per_hour
    if offer.market != ON_DEMAND or not offer.count or not attempt.price_per_hour:
        return None
    spot = offers.current(attempt.run.simulated).filter(market=SPOT, accelerator=offer.accelerator, count=offer.count)
    same = Q(provider=offer.provider, instance_type=offer.instance_type)
    choices = {"near": same & Q(region=offer.region), "same": same, "any": Q()}
    prices = spot.aggregate(**{name: Min("price_per_hour", filter=among) for name, among in choices.items()})
    price = next((each for each in prices.values() if each is not None), None)
    return None if price is None else float((price * attempt.num_nodes + extras) / (attempt.price_per_hour + extras))


def add_accrual(attempt: Attempt, start: datetime, end: datetime, amount: Decimal, share: float = 1, **_: Any) -> None:
    """`share` is the part of its machines that the cloud was charging for."""
    (record,) = sql.select(CostRecord, "attempt_id = %s", attempt.pk, lock=True)
    today: dict[str, Any] = {"record_id": record.pk, "day": start.date()}
    (day,) = sql.find(DailyAccrual, **today) or [sql.insert(DailyAccrual(**today))]
    seconds = 0 if attempt.is_off else (end - start).total_seconds()  # a stopped cluster pays only for its disks
    for row in (record, day):
        row.accrued += amount
        row.gpu_seconds += attempt.gpus * seconds * share
    if seconds and record.on_demand_per_hour is not None:
        on_demand = record.on_demand_per_hour * Decimal(share) + attempt.extras_per_hour
        day.saving += on_demand * Decimal(seconds / 3600) - amount
    if end > start:
        waste.sort(record, day, attempt, start, end, amount)
    sql.save(record, "accrued", "gpu_seconds", "measured_seconds", "busy_seconds")
    sql.save(day, "accrued", "gpu_seconds", "saving", *waste.FIELDS)
    rollup.mark([day.day])


def close_record(attempt: Attempt, **_: Any) -> None:
    for record in sql.select(CostRecord, "attempt_id = %s", attempt.pk, lock=True):
        if attempt.end_reason in waste.INTERRUPTED and attempt.running_at:
            rollup.mark(waste.add_unsaved_work(record, attempt))
        if record.billed is None and not sql.exists(Charge, record=record.pk):  # as is usual: bills come later
            record.status = CostStatus.AWAITING_BILL
            sql.save(record, "status")
        else:
            records.refresh([record.pk])
