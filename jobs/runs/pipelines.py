"""A pipeline is a chain of runs, each routed and costed by itself once the one before it has succeeded."""

import secrets
from collections import defaultdict
from collections.abc import Sequence
from decimal import Decimal
from typing import Any

from django.db import transaction
from django.utils import timezone

from accounts.models import Team, User
from core.money import money_text
from jobs.models import Run
from jobs.runs import lookup, submission
from jobs.runs.resolution import Submission, resolve
from pricing.models import Quote
from pricing.quotes import quote_json, selected
from skyfare.spec import Task

STATUSES = ("accruing", "awaiting-bill", "provisional", "final", "internal")


def submit(user: User, name: str | None, stages: Sequence[Submission], key: str | None) -> Run:
    """All of the stages or none. Returns the first."""

    def chain() -> Run:
        plans = [submission.plan(user, stage) for stage in stages]
        pipeline = f"{name or 'pipeline'}-{timezone.now():%Y%m%d-%H%M%S}-{secrets.token_hex(2)}"
        plans[0].run.idempotency_key = key
        with transaction.atomic():
            teams = Team.objects.filter(pk__in=[plan.run.team_id for plan in plans]).order_by("pk")
            list(teams.select_for_update(no_key=True))  # ahead of any stage's budgets: see jobs.locks
            for before, plan in zip([None, *plans], plans, strict=False):
                plan.run.pipeline = pipeline
                if before:
                    plan.run.after, plan.run.seeking_since = before.run, None
                submission.store(plan)
        return plans[0].run

    return submission.once(user, key, chain)


def quote(user: User, stages: Sequence[Submission]) -> dict[str, Any]:
    quotes = [submission.quote(resolve(user, stage), starts_now=not index) for index, stage in enumerate(stages)]
    return _together([stage.task for stage in stages], quotes)


def _together(tasks: Sequence[Task], quotes: Sequence[Quote]) -> dict[str, Any]:
    """The first stage's quote, with every stage's, and their total if each has an offer and says how long it takes."""
    stages = []
    for task, quote in zip(tasks, quotes, strict=True):
        chosen = selected(quote)
        cost = chosen["expected_cost"] if chosen and task.expected_duration else None
        stages.append({**quote_json(quote), "name": task.name, "expected_cost": cost})
    costs = [stage["expected_cost"] for stage in stages]
    total = None if None in costs else money_text(sum(map(Decimal, costs), Decimal(0)))
    return {**quote_json(quotes[0]), "stages": stages, "expected_cost": total}


def latest_quote(user: User, name: str) -> dict[str, Any] | None:
    stages = lookup.stages(user, name)
    quotes = [stage.quote for stage in stages if stage.quote]
    return _together([stage.task for stage in stages], quotes) if len(quotes) == len(stages) else None


def whole(name: str, stages: list[dict[str, Any]]) -> dict[str, Any]:
    """The stages' JSON as that of one run."""
    now = next((stage for stage in stages if stage["state"] != "succeeded"), stages[-1])
    attempts = [attempt for stage in stages for attempt in stage["attempts"]]
    sums = {"cost": _cost(stages), "gpu_use": None}  # each stage has its own
    return {**now, "name": name, "kind": "pipeline", "attempts": attempts, **sums, "stages": stages}


def _cost(stages: list[dict[str, Any]]) -> dict[str, Any]:
    """There is no total while a stage has none, or has it in another currency. `unknown_stages` names those."""
    costs = {stage["name"]: stage["cost"] for stage in stages if stage["attempts"]}
    currencies = {each["currency"] for each in costs.values()}
    currency = min(currencies) if len(currencies) == 1 else "USD"
    unknown = [name for name, each in costs.items() if each["total"] is None or each["currency"] != currency]
    billed: dict[str, Decimal] = defaultdict(Decimal)
    for each in costs.values():
        for code, amount in (each.get("billed_by_currency") or {each["currency"]: each["billed"]}).items():
            if amount is not None:
                billed[code] += Decimal(amount)

    def added(key: str, otherwise: str | None = None) -> str | None:
        amounts = [Decimal(each[key]) for each in costs.values() if each[key] is not None]
        return money_text(sum(amounts, Decimal(0))) if amounts else otherwise

    cost: dict[str, Any] = {key: added(key, "0.00") for key in ("accrued", "unbilled")}
    cost |= {key: None if unknown else added(key) for key in ("billed", "effective")}
    cost |= {
        "total": None if unknown else added("total", "0.00"),
        "unknown_stages": unknown,
        "status": min((stage["cost"]["status"] for stage in stages), key=STATUSES.index),
        "currency": currency,
        "per_gpu_hour": None,
        "allocated": any(each["allocated"] for each in costs.values()),
        "internal": added("internal"),
        "with_internal": None if unknown or currency != "USD" else added("with_internal", "0.00"),
    }
    if billed.keys() - {"USD"}:
        cost["accrued_currency"] = "USD"
        cost["billed_by_currency"] = {code: money_text(amount) for code, amount in billed.items()}
        cost["converted"] = not unknown and any(each.get("converted") for each in costs.values())
    return cost
