"""Keeps a cost record for each attempt that had machines, as `jobs` announces them."""

from datetime import datetime
from decimal import Decimal
from typing import Any

from django.db.models import Min, Q

from billing.accrual import records, rollup, waste
from billing.models import Charge, CostRecord, CostStatus, DailyAccrual
from billing.money import ZERO
from core import sql
from jobs.models import Attempt
from pricing import offers
from pricing.models import ON_DEMAND, SPOT, Offer
from providers.descriptors import owned_providers


def open_record(attempt: Attempt, **_: Any) -> None:
    offer, on_demand = attempt.offer, None
    if offer.owned:
        sql.insert_missing([CostRecord(attempt_id=attempt.pk, internal=ZERO, **_in_a_cloud(attempt))])
        return
    if offer.market == SPOT:
        same = {name: getattr(offer, name) for name in ("account_id", "provider", "region", "instance_type")}
        prices = [each.price_per_hour for each in sql.find(Offer, **same, market=ON_DEMAND)]
        on_demand = min(prices) * attempt.num_nodes if prices else None
    record = CostRecord(attempt_id=attempt.pk, on_demand_per_hour=on_demand, spot_share=_spot_share(attempt))
    sql.insert_missing([record])


def _in_a_cloud(attempt: Attempt) -> dict[str, Any]:
    """As many of the same GPUs at the clouds' lowest price for one, whatever the size of the machine that has it."""
    listed = offers.current(attempt.run.simulated).filter(accelerator=attempt.offer.accelerator, count__gt=0)
    sizes = listed.exclude(provider__in=owned_providers()).values_list("market", "count")
    lowest = sizes.annotate(Min("price_per_hour"))
    prices = [(market, price / count) for market, count, price in lowest]
    if not (on_demand := min((price for market, price in prices if market == ON_DEMAND), default=None)):
        return {}
    share = float(min(price for _, price in prices) / on_demand)
    return {"on_demand_per_hour": on_demand * attempt.gpus, "spot_share": share}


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
    if record.internal is not None:
        _add_internal(record, day, attempt, start, end, amount, share)
        return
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


def _add_internal(
    record: CostRecord,
    day: DailyAccrual,
    attempt: Attempt,
    start: datetime,
    end: datetime,
    amount: Decimal,
    share: float,
) -> None:
    seconds = (end - start).total_seconds() * share
    for row in (record, day):
        row.internal = (row.internal or ZERO) + amount
        row.internal_seconds += attempt.gpus * seconds
    if record.on_demand_per_hour is not None and record.spot_share is not None:
        in_a_cloud = record.on_demand_per_hour * Decimal(seconds / 3600)
        day.cloud_on_demand = (day.cloud_on_demand or ZERO) + in_a_cloud
        day.cloud_lowest = (day.cloud_lowest or ZERO) + in_a_cloud * Decimal(record.spot_share)
    if seconds:
        waste.sort(record, day, attempt, start, end, ZERO)  # for the GPUs' use: there is no money here to be saved
    sql.save(record, "internal", "internal_seconds", "measured_seconds", "busy_seconds")
    sql.save(day, "internal", "internal_seconds", "cloud_on_demand", "cloud_lowest")
    rollup.mark([day.day])


def close_record(attempt: Attempt, **_: Any) -> None:
    for record in sql.select(CostRecord, "attempt_id = %s", attempt.pk, lock=True):
        if attempt.end_reason in waste.INTERRUPTED and attempt.running_at:
            rollup.mark(waste.add_unsaved_work(record, attempt))
        if record.billed is None and not sql.exists(Charge, record=record.pk):  # as is usual: bills come later
            record.status = CostStatus.AWAITING_BILL if record.internal is None else CostStatus.INTERNAL
            sql.save(record, "status")
        else:
            records.refresh([record.pk])
