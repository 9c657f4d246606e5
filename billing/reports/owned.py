"""How much of the owned capacity was used, by whom, and what the same hours would have cost in a cloud."""

from collections import defaultdict
from collections.abc import Iterator
from datetime import date
from typing import Any

from django.db.models import Q
from django.utils import timezone

from billing.accrual import owned_use
from billing.accrual.owned_use import Use
from billing.models import DailyOwnedUse
from billing.reports.query import LOOKUPS, Scope
from billing.reports.writing import csv_lines
from core.money import money_text
from pricing import capacity
from pricing.models import DailyCapacity
from providers.access import hidden_from, owned_accounts
from providers.models import CloudAccount
from skyfare.dimensions import DIMENSIONS

EXTRA = {"day": "day", "account": "account__name"}
STORED = {name: each.lookup for name, each in DIMENSIONS.items() if each.key in owned_use.COLUMNS} | EXTRA
LIVE = LOOKUPS | {"day": "day", "account": owned_use.OFFER + "account__name"}
BASIS = (
    "The cloud figures are estimates: the same GPU-hours at the lowest list price that a connected cloud had for that "
    "GPU when each attempt started, on demand and on any market. They leave out disks, egress, discounts and reclaims."
)


def uses(scope: Scope, *by: str) -> dict[tuple[Any, ...], Use]:
    stale = scope.stale_days()
    stored = DailyOwnedUse.objects.filter(scope.filter(STORED, "")).exclude(day__in=stale)
    parts = list(owned_use.of_days(stored, *(STORED[name] for name in by)))
    if stale:
        parts += owned_use.of_accruals(scope.accruals().filter(day__in=stale), *(LIVE[name] for name in by))
    found: dict[tuple[Any, ...], Use] = defaultdict(Use)
    for keys, use in parts:
        found[keys] += use
    return found


def accounts_in(scope: Scope) -> list[CloudAccount]:
    """One that has been lent to the sandbox, or taken back, is in both kinds of report, each with its own days."""
    simulated = bool(scope.simulated)
    had_days = DailyCapacity.objects.filter(simulated=simulated).values("account")
    accounts = owned_accounts().filter(Q(in_sandbox=simulated) | Q(pk__in=had_days)).order_by("name")
    return list(accounts.exclude(pk__in=hidden_from(scope.viewer)) if scope.viewer else accounts)


def report(scope: Scope, by: str) -> dict[str, Any]:
    """The capacity is that of the accounts which the viewer may use, and the use is that of the teams they see."""
    accounts = {each.name: each for each in accounts_in(scope)}
    by_machine, by_day = defaultdict[Any, float](float), defaultdict[Any, float](float)
    for account, accelerator, day, seconds in _capacity(scope, list(accounts.values())):
        by_machine[account, accelerator] += seconds
        by_day[day] += seconds
    whole, machines, days = sum(by_day.values()), uses(scope, "account", "accelerator"), uses(scope, "day")
    rows = sorted(uses(scope, by).items(), key=lambda each: (-each[1].internal_seconds, -each[1].internal, each[0]))

    def machine(account: str, accelerator: str) -> dict[str, Any]:
        gpus = accounts[account].capacity.get(accelerator) if account in accounts else None
        figures = _figures(machines[account, accelerator], by_machine[account, accelerator])
        return {"account": account, "accelerator": accelerator or None, "gpus": gpus, **figures}

    return {
        "by": by,
        "simulated": bool(scope.simulated),
        "partial": bool(scope.viewer and not scope.viewer.sees_all_teams),
        "currency": "USD",
        "machines": [machine(*key) for key in sorted({*by_machine, *machines})],
        "rows": [{"key": key, **_figures(use, whole)} for (key,), use in rows],
        "days": [
            {"day": day.isoformat(), **_figures(days[day,], by_day[day])}
            for day in sorted({*by_day, *(day for (day,) in days)})
        ],
        "total": _figures(sum((use for _, use in rows), Use()), whole),
        "basis": BASIS,
    }


def _capacity(scope: Scope, accounts: list[CloudAccount]) -> Iterator[tuple[str, str, date, float]]:
    first, last = scope.since or date.min, scope.until or date.max
    stored = DailyCapacity.objects.filter(
        account__in=accounts, day__range=(first, last), simulated=bool(scope.simulated)
    )
    yield from stored.values_list("account__name", "accelerator", "day", "gpu_seconds")
    for account in (each for each in accounts if each.in_sandbox == bool(scope.simulated)):
        lately = capacity.since_last_count(account, timezone.now())
        yield from ((account.name, gpu, day, seconds) for gpu, day, seconds in lately if first <= day <= last)


def _figures(use: Use, capacity_seconds: float) -> dict[str, Any]:
    compared = use.priced_seconds > 0
    return {
        "capacity_gpu_hours": round(capacity_seconds / 3600, 4),
        "gpu_hours": round(use.gpu_hours, 4),
        "used": round(use.internal_seconds / capacity_seconds, 4) if capacity_seconds else None,
        "internal": money_text(use.internal),
        "cloud_on_demand": money_text(use.cloud_on_demand) if compared else None,
        "cloud_lowest": money_text(use.cloud_lowest) if compared else None,
        "unpriced_gpu_hours": round((use.internal_seconds - use.priced_seconds) / 3600, 4),
    }


def as_csv(found: dict[str, Any]) -> Iterator[str]:
    about = {name: found[name] for name in ("currency", "simulated")}
    rows = ({found["by"]: row["key"], **row, **about} for row in found["rows"])
    return csv_lines([found["by"], *found["total"], *about], rows)
