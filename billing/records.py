"""One cost record for each attempt that had machines."""

from collections.abc import Sequence
from datetime import datetime
from decimal import Decimal
from typing import Any

from accounts.fields import money_text
from billing.models import CostRecord, CostStatus, DailyAccrual
from jobs.models import Attempt, Run


def open_record(attempt: Attempt, **_: Any) -> None:
    CostRecord.objects.get_or_create(attempt=attempt)


def add_accrual(attempt: Attempt, start: datetime, end: datetime, amount: Decimal, **_: Any) -> None:
    record = CostRecord.objects.get(attempt=attempt)
    day, _created = DailyAccrual.objects.get_or_create(record=record, day=start.date())
    for row in (record, day):
        row.accrued += amount
        row.gpu_seconds += attempt.gpus * (end - start).total_seconds()
        row.save(update_fields=["accrued", "gpu_seconds"])


def close_record(attempt: Attempt, **_: Any) -> None:
    CostRecord.objects.filter(attempt=attempt, status=CostStatus.ACCRUING).update(status=CostStatus.AWAITING_BILL)


def cost_json(records: Sequence[CostRecord], ended: bool) -> dict[str, Any]:
    accrued = sum((record.accrued for record in records), Decimal(0))
    bills = [record.billed for record in records if record.billed is not None]
    gpu_hours = Decimal(str(sum(record.gpu_seconds for record in records))) / 3600
    best_known = sum((record.accrued if record.billed is None else record.billed for record in records), Decimal(0))
    statuses = [record.status for record in records] + [CostStatus.FINAL if ended else CostStatus.ACCRUING]
    return {
        "accrued": money_text(accrued),
        "billed": money_text(sum(bills, Decimal(0)) if bills else None),
        "status": min(statuses, key=CostStatus.values.index),
        "currency": "USD",
        "per_gpu_hour": money_text(round(best_known / gpu_hours, 4) if gpu_hours else None),
    }


def describe_costs(runs: Sequence[Run], described: Sequence[dict[str, Any]]) -> None:
    rows = CostRecord.objects.filter(attempt__run__in=runs).select_related("attempt")
    records = {(record.attempt.run_id, record.attempt.number): record for record in rows}
    for run, json in zip(runs, described, strict=True):
        own = [records[run.pk, attempt["number"]] for attempt in json["attempts"]]
        json["cost"] = cost_json(own, run.ended)
        for attempt, record in zip(json["attempts"], own, strict=True):
            attempt["cost"] = cost_json([record], ended=True)
