"""How much of each budget is spent, committed and forecast.

Simulated runs are held to the same budgets as real ones, but the two are never added together.
"""

import calendar
from collections.abc import Iterable
from dataclasses import dataclass, replace
from datetime import datetime, timedelta
from decimal import Decimal
from typing import Any, NamedTuple

from django.db.models import Count, Exists, OuterRef, Q, QuerySet, Subquery, Sum
from django.utils import timezone

from accounts import access
from accounts.models import Team, User
from billing.models import USD, Budget
from billing.money import ZERO, rates
from billing.reports.query import Row, Scope, report
from core.money import money_text
from jobs.models import WANTED, Attempt, Phase, Power, Run
from jobs.runs.accrual import hourly_cost
from pricing.models import Offer
from providers.descriptors import owned_providers
from skyfare.display import money
from skyfare.spec import units
from skyfare.spec.task import Limits

TREND_DAYS = 7
HOUR = timedelta(hours=1)
COUNTED = (*WANTED, Phase.KEPT)
KIND = ("offer", "num_nodes", "extras_per_hour", "power")  # attempts that agree in these cost the same


class CountedRun(NamedTuple):
    """Plain values, since every launch under a monthly budget reads one for each run that is under way."""

    pk: int
    hourly: Decimal
    stopped: bool
    accrued: Decimal
    document: dict[str, Any]


@dataclass(frozen=True)
class BudgetStatus:
    """In USD, for this calendar month."""

    budget: Budget
    simulated: bool
    billed: Decimal
    unbilled: Decimal
    allocated: Decimal  # the part of `billed` that was shared out from invoices
    unconverted: dict[str, Decimal]  # billed in currencies with no rate; what accrued for that is in `unbilled`
    hourly_by_run: dict[int, Decimal]
    reserved: Decimal  # what runs under way are still expected to cost
    forecast: Decimal
    internal: Decimal | None  # on owned machines, which no budget limits
    whole: "BudgetStatus | None" = None  # if these figures are only the part that a member may see

    @property
    def burn(self) -> Decimal:
        return sum(self.hourly_by_run.values(), ZERO)

    @property
    def spent(self) -> Decimal:
        return self.billed + self.unbilled

    @property
    def exhausted(self) -> bool:
        return self.budget.monthly is not None and (self.whole or self).spent >= self.budget.monthly

    @property
    def heading_over(self) -> bool:
        return self.budget.monthly is not None and (self.whole or self).forecast > self.budget.monthly

    @property
    def over_hourly(self) -> bool:
        return self.budget.hourly is not None and self.burn > self.budget.hourly

    @property
    def subject(self) -> str:
        return subject_of(self.budget, self.simulated)

    @property
    def exhausted_message(self) -> str:
        return f"{self.subject} is used up: {money(self.spent)} of this month's {money(self.budget.monthly)} is spent."

    @property
    def over_hourly_message(self) -> str:
        return f"{self.subject} allows {money(self.budget.hourly)}/hr, and {money(self.burn)}/hr is in use."

    def as_json(self) -> dict[str, Any]:
        budget, amounts = self.budget, ("spent", "billed", "allocated", "unbilled", "burn", "forecast", "internal")
        return {
            "id": budget.pk,
            "team": budget.team.name if budget.team else None,
            "experiment": budget.experiment or None,
            "monthly": money_text(budget.monthly),
            "hourly": money_text(budget.hourly),
            "action": budget.action,
            "emails": [] if self.whole else budget.recipients,
            "webhook": bool(budget.webhook),
            "currency": USD,
            "simulated": self.simulated,
            **{name: money_text(getattr(self, name)) for name in amounts},
            "unconverted": {currency: money_text(amount) for currency, amount in self.unconverted.items()},
            "used_up": self.exhausted,
            "own_part": self.whole is not None,
        }


def subject_of(budget: Budget, simulated: bool) -> str:
    return f"The budget for {budget}" + (" (simulated spend)" if simulated else "")


def runs_under(budget: Budget, simulated: bool) -> QuerySet[Run]:
    scope = {"team": budget.team_id, "experiment": budget.experiment}
    return Run.objects.filter(simulated=simulated, **{name: value for name, value in scope.items() if value})


def open_attempts() -> QuerySet[Any]:
    return Attempt.objects.filter(ended_at=None).values("pk")


def counted_runs(runs: QuerySet[Run]) -> list[CountedRun]:
    """The oldest first. A run that is moving counts as the more expensive of its two attempts.

    One that is still being launched counts, so that runs submitted together see each other. Owned machines do not.
    """
    accrued = Attempt.objects.filter(run=OuterRef("run")).values("run").order_by().annotate(sum=Sum("accrued"))
    rows = _bought(runs).values_list("run", Subquery(accrued.values("sum")), "run__document", *KIND)
    costs = _hourly_costs(tuple(kind) for _, _, _, *kind in rows)
    counted = [
        CountedRun(pk, costs[(*kind, power)], power == Power.STOPPED, spent, document)
        for pk, spent, document, *kind, power in rows
    ]
    by_run = {each.pk: each for each in sorted(counted, key=lambda each: each.hourly)}
    return [by_run[pk] for pk in sorted(by_run)]


def _hourly_costs(kinds: Iterable[tuple[Any, ...]]) -> dict[tuple[Any, ...], Decimal]:
    distinct = set(kinds)
    offers = Offer.objects.in_bulk({offer for offer, *_ in distinct})
    return {
        (offer, nodes, extras, power): hourly_cost(
            Attempt(offer=offers[offer], num_nodes=nodes, extras_per_hour=extras, power=power)
        )
        for offer, nodes, extras, power in distinct
    }


def _bought(runs: QuerySet[Run]) -> QuerySet[Attempt]:
    # With Exists, SQLite starts from the few open attempts and not from all that the team ever ran.
    ours = Exists(runs.filter(pk=OuterRef("run")))
    attempts = Attempt.objects.filter(ours, pk__in=open_attempts(), phase__in=COUNTED)
    return attempts.exclude(offer__provider__in=owned_providers())


def burn_of(runs: QuerySet[Run]) -> Decimal:
    """The hourly cost of `counted_runs`. Each reclaimed run asks, so the database counts those that are alike."""
    others = Attempt.objects.filter(ended_at=None, phase__in=COUNTED).exclude(phase=Phase.LIVE)
    not_live = list(others.values_list("run", flat=True))  # read once, or a run that moved meanwhile could be missed
    live = _bought(runs.exclude(pk__in=not_live)).order_by()
    counts = {row[:-1]: row[-1] for row in live.values_list(*KIND).annotate(Count("pk"))}
    burn = sum((counts[kind] * hourly for kind, hourly in _hourly_costs(counts).items()), ZERO)
    return sum((each.hourly for each in counted_runs(runs.filter(pk__in=not_live))), burn)


def is_exhausted(budget: Budget, simulated: bool) -> bool:
    """As its status would say, with no look at the runs under way."""
    usd, unbilled, _ = _spend(_this_month(budget, simulated, None))
    return budget.monthly is not None and (usd.billed or ZERO) + unbilled >= budget.monthly


def budget_status(budget: Budget, simulated: bool, viewer: User | None = None) -> BudgetStatus:
    """Of a budget that spans teams, a viewer who is a member gets only their own teams' figures."""
    whole = _status(budget, simulated, None)
    if viewer is None or viewer.sees_all_teams or budget.team_id:
        return whole
    return replace(_status(budget, simulated, viewer), whole=whole)


def _status(budget: Budget, simulated: bool, viewer: User | None) -> BudgetStatus:
    now, runs = timezone.now(), runs_under(budget, simulated)
    month = _this_month(budget, simulated, viewer)
    usd, unbilled, unconverted = _spend(month)
    billed = usd.billed or ZERO
    live = counted_runs(runs.filter(access.visible(viewer)) if viewer else runs)
    hourly = {each.pk: each.hourly for each in live}
    reserved = sum((remaining_cost(each.document, each.hourly, each.accrued, now) for each in live), ZERO)
    week = replace(month, since=now.date() - timedelta(days=TREND_DAYS - 1))
    daily = sum((row.accrued for row in report(week)), ZERO) / TREND_DAYS
    forecast = round(billed + unbilled + max(reserved, daily * _hours_left(now) / 24), 2)
    return BudgetStatus(
        budget, simulated, billed, unbilled, usd.allocated, unconverted, hourly, reserved, forecast, usd.internal
    )


def _this_month(budget: Budget, simulated: bool, viewer: User | None) -> Scope:
    return Scope(viewer, since=timezone.now().date().replace(day=1), labels=budget.labels, simulated=simulated)


def _spend(scope: Scope) -> tuple[Row, Decimal, dict[str, Decimal]]:
    """A bill in a currency that has no rate cannot count, so what accrued stands in for it."""
    rows, stand_in = {row.currency: row for row in report(scope, convert=True)}, None
    usd = rows.pop(USD, Row((), USD, False))
    if rows:
        stand_in = scope.accruals().exclude(record__currency__in=rates()).aggregate(sum=Sum("covered"))["sum"]
    unconverted = {currency: row.total for currency, row in rows.items()}
    return usd, usd.unbilled + (stand_in or ZERO), unconverted


def _hours_left(now: datetime) -> Decimal:
    days = calendar.monthrange(now.year, now.month)[1] - now.day + 1
    return Decimal(days * 24 - now.hour) - Decimal(now.minute) / 60


def remaining_cost(document: dict[str, Any], hourly: Decimal, accrued: Decimal, now: datetime) -> Decimal:
    """This month. A run that does not say how long it takes, or has overrun, is given one more hour."""
    limits, hours = Limits.model_validate(document.get("limits", {})), Decimal(1)
    if length := document.get("expected_duration") or limits.max_duration:
        left = Decimal(units.duration(length) / HOUR) - (accrued / hourly if hourly else 0)
        hours = left if left > 0 else hours
    cost = hourly * min(hours, _hours_left(now))
    return max(ZERO, min(cost, limits.max_cost - accrued)) if limits.max_cost else cost


def applying_to(teams: QuerySet[Team]) -> QuerySet[Budget]:
    """Their own, and those of each experiment that they have runs in."""
    has_runs = Exists(Run.objects.filter(experiment=OuterRef("experiment"), team__in=teams))
    return Budget.objects.filter(Q(team__in=teams) | Q(has_runs, team=None)).select_related("team")


def visible(viewer: User) -> QuerySet[Budget]:
    return Budget.objects.select_related("team") if viewer.sees_all_teams else applying_to(viewer.teams.all())


def shown_to(
    viewer: User, simulated: bool, team: str | None = None, experiment: str | None = None
) -> list[BudgetStatus]:
    """The budgets that hold a team's runs, an experiment's, or both."""
    budgets = visible(viewer) if team is None else applying_to(access.visible_teams(viewer).filter(name=team))
    if experiment is not None:
        has_runs = Exists(Run.objects.filter(experiment=experiment, team=OuterRef("team")))
        budgets = budgets.filter(Q(experiment=experiment) & ~Q(experiment="") | Q(has_runs, experiment=""))
    return [budget_status(budget, simulated, viewer) for budget in budgets]
