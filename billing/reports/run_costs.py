"""What a run and each of its attempts cost, as the API gives it."""

from collections import defaultdict
from collections.abc import Sequence
from decimal import Decimal
from typing import Any

from django.db.models import F, Sum

from accounts.models import User
from billing import money
from billing.bills import reconciliation
from billing.models import USD, CostRecord, CostStatus
from billing.money import ZERO
from core import sql
from core.money import money_text
from jobs.models import Run
from jobs.runs import lookup

STATUSES = CostStatus.values


def cost_json(records: Sequence[CostRecord], ended: bool) -> dict[str, Any]:
    """`accrued` and `unbilled` are in USD; `billed`, `effective` and `per_gpu_hour` are in `currency`.

    `internal` is in USD, and in no other figure but `with_internal`.
    """
    billed: dict[str, Decimal] = defaultdict(Decimal)
    for record in records:
        if record.billed is not None:
            billed[record.currency] += record.billed
    statuses = [record.status for record in records] + [CostStatus.ACCRUING] * (not ended) or [CostStatus.FINAL]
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
    owned = [record.internal for record in records if record.internal is not None]
    internal = sum(owned, ZERO) if owned else None
    json: dict[str, Any] = {
        "accrued": money_text(sum((record.accrued for record in records), ZERO)),
        "billed": money_text(added("billed")),
        "effective": money_text(added("effective")),
        "unbilled": money_text(unbilled),
        "total": money_text(total),
        "status": min(statuses, key=STATUSES.index),
        "currency": currency,
        "per_gpu_hour": money_text(round(total / gpu_hours, 4) if gpu_hours and total is not None else None),
        "allocated": any(record.allocated for record in records),
        "internal": money_text(internal),
        "with_internal": None if total is None or currency != USD else money_text(total + (internal or ZERO)),
    }
    if currencies != {USD}:
        json["accrued_currency"] = USD
        json["billed_by_currency"] = {code: money_text(amount) for code, amount in billed.items()}
        json["converted"] = len(currencies) > 1 and json["billed"] is not None
    return json


def describe_costs(runs: Sequence[Run], described: Sequence[dict[str, Any]]) -> None:
    rows = CostRecord.objects.filter(attempt__run__in=sql.ids(runs))
    rows = rows.annotate(run_id=F("attempt__run"), number=F("attempt__number"))
    rows = rows.annotate(idle_cost=Sum("days__idle_running"), unused_cost=Sum("days__unused"))
    records = {(record.run_id, record.number): record for record in rows}
    for run, json in zip(runs, described, strict=True):
        own = [records[run.pk, attempt["number"]] for attempt in json["attempts"]]
        json["cost"], json["gpu_use"] = cost_json(own, run.ended), _gpu_use(own)
        for attempt, record in zip(json["attempts"], own, strict=True):
            attempt["cost"], attempt["gpu_use"] = cost_json([record], ended=True), _gpu_use([record])


def _gpu_use(records: Sequence[Any]) -> dict[str, Any] | None:
    """Over all the time that commands ran and GPUs reported. The costs are in USD, at list prices."""
    if not (seconds := sum(record.measured_seconds for record in records)):
        return None
    costs = {
        name: sum((getattr(each, name) or ZERO for each in records), ZERO) for name in ("idle_cost", "unused_cost")
    }
    return {
        "utilization": round(100 * sum(record.busy_seconds for record in records) / seconds, 1),
        "gpu_hours": round(seconds / 3600, 4),
        **{name: money_text(amount) for name, amount in costs.items()},
    }


def bill_named(viewer: User, name: str) -> dict[str, Any]:
    """A run's bill, or those of all a pipeline's stages as one."""
    bills = [reconciliation.run_bill(viewer, run) for run in lookup.stages_or_run(viewer, name)]
    if len(bills) == 1:
        return bills[0]
    differences = [Decimal(each["difference"]) for each in bills if each["flagged"]]
    joined = {key: [item for each in bills for item in each[key]] for key in ("lines", "restatements")}
    flag = {"flagged": bool(differences), "difference": money_text(sum(differences, ZERO)) if differences else None}
    return {**bills[0], "run": name, **joined, **flag}
