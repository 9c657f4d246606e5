"""Spend by run, label, provider and period. The API, the CLI, the pages and budgets all read these."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field, fields, replace
from datetime import date
from decimal import Decimal
from typing import Any

from django.db.models import F, Q, QuerySet
from django.db.models.functions import TruncMonth, TruncWeek

from accounts import access
from accounts.models import User
from billing import money
from billing.accrual import rollup
from billing.accrual.rollup import RUN
from billing.charges import charge_sums, current_charges, runs_charges_on
from billing.models import USD, Bucket, Charge, DailyAccrual, DailySpend
from billing.money import ZERO
from core.money import money_text, to_millionths
from jobs.models import Run
from skyfare.dimensions import DIMENSIONS, GROUPINGS, SUMMED_DAILY
from skyfare.errors import BadInput

# Each dimension's path from an accrual or a charge, and from a day's sums for those that they have.
LOOKUPS = {name: rollup.PATHS[each.model] + each.lookup for name, each in DIMENSIONS.items()}
DAILY_LOOKUPS = {each.name: each.lookup for each in SUMMED_DAILY}
PERIODS = {"day": F("day"), "week": TruncWeek("day"), "month": TruncMonth("day")}


@dataclass(frozen=True)
class Scope:
    """Which spend to count. Days are those of use, by UTC, whichever invoice they were billed on."""

    viewer: User | None = None  # None sees every team
    since: date | None = None
    until: date | None = None  # the last day counted
    labels: dict[str, str] = field(default_factory=dict)  # the value to keep, by dimension
    simulated: bool | None = None
    runs: Sequence[int] | None = None  # by primary key

    def filter(self, lookups: dict[str, str] = LOOKUPS, run: str = RUN) -> Q:
        asked: dict[str, Any] = {lookups[name]: value for name, value in self.labels.items() if name != "run"}
        if (name := self.labels.get("run")) is not None:  # a pipeline's name stands for all its stages
            asked[run + "in"] = Run.objects.filter(Q(name=name) | Q(pipeline=name) & ~Q(pipeline=""))
        limits: dict[str, Any] = {"day__gte": self.since, "day__lte": self.until, run + "simulated": self.simulated}
        limits |= {run + "pk__in": self.runs}
        found = Q(**asked, **{lookup: value for lookup, value in limits.items() if value is not None})
        return found & access.visible(self.viewer, run + "team") if self.viewer else found

    def stale_days(self) -> list[date]:
        return [day for day in rollup.stale_days() if (self.since or day) <= day <= (self.until or day)]

    def accruals(self) -> QuerySet[DailyAccrual]:
        return DailyAccrual.objects.filter(self.filter())

    def charges(self) -> QuerySet[Charge]:
        return current_charges().filter(self.filter(), bucket=Bucket.RUN)


@dataclass
class Row:
    """Spend in one currency, and either all simulated or all real. What accrued is on the USD row."""

    keys: tuple[str, ...]  # one for each dimension; empty where a run has no such label
    currency: str
    simulated: bool
    accrued: Decimal = ZERO
    unbilled: Decimal = ZERO  # the part of `accrued` that no bill covers yet
    billed: Decimal | None = None
    effective: Decimal | None = None
    credits: Decimal = ZERO  # this and the next two are within `billed`
    spread: Decimal = ZERO
    allocated: Decimal = ZERO
    gpu_hours: Decimal = ZERO
    saving: Decimal = ZERO  # this and the next two go by list prices, not by the bill
    lost: Decimal = ZERO
    idle: Decimal = ZERO
    internal: Decimal | None = None  # on owned machines. This and the next are in none of the figures above
    internal_gpu_hours: Decimal = ZERO
    converted_from: tuple[str, ...] = ()  # the currencies that came in at an admin's rate
    split: bool = False  # more of this spend is on a row in another currency

    @property
    def key(self) -> str:
        return " / ".join(self.keys)

    @property
    def total(self) -> Decimal:
        """The bill where one has arrived, and the accrual elsewhere."""
        return (self.billed or ZERO) + self.unbilled

    @property
    def per_gpu_hour(self) -> Decimal | None:
        return round(self.total / self.gpu_hours, 4) if self.gpu_hours and not self.split else None

    def add(self, other: "Row") -> None:
        for name in AMOUNTS:
            if (amount := getattr(other, name)) is not None:
                setattr(self, name, (getattr(self, name) or ZERO) + amount)
        self.converted_from = tuple(sorted({*self.converted_from, *other.converted_from}))

    def as_json(self) -> dict[str, Any]:
        amounts = {name: money_text(getattr(self, name)) for name in ("total", *AMOUNTS, "per_gpu_hour")}
        labels = {"currency": self.currency, "simulated": self.simulated, "converted_from": list(self.converted_from)}
        return {"key": self.key, **amounts, **labels}


AMOUNTS = [each.name for each in fields(Row) if each.type in (Decimal, Decimal | None)]


def report(scope: Scope, *by: str, convert: bool = False) -> list[Row]:
    """One row for each combination of the GROUPINGS in `by`: periods in order, labels by falling total.

    With `convert`, currencies that have an admin's rate are turned into USD.
    """
    if unknown := [name for name in by if name not in GROUPINGS]:
        raise BadInput(f"Costs cannot be grouped by {unknown[0]}. Use one of: {', '.join(GROUPINGS)}.", field="by")
    accrued, charged = _sums(scope, by)

    def start(sums: dict[str, Any], currency: str) -> Row:
        keys = (str(sums[f"key{n}"])[: 7 if name == "month" else None] for n, name in enumerate(by))
        return Row(tuple(keys), currency, sums["is_simulated"])

    rows = []
    for sums in accrued:
        amounts = {name: sums[f"{name}_sum"] for name in ("accrued", "saving", "lost", "idle", "internal")}
        amounts["internal_gpu_hours"] = Decimal(str(sums["internal_seconds_sum"] or 0)) / 3600
        amounts["unbilled"] = sums["accrued_sum"] - sums["covered_sum"]
        rows.append(replace(start(sums, USD), **amounts, gpu_hours=Decimal(str(sums["gpu_seconds_sum"])) / 3600))
    rates = money.rates() if convert else {}
    for sums in charged:
        row = start(sums, sums["billed_in"])
        rate = rates.get(row.currency, 1)
        if row.currency != USD and row.currency in rates:
            row.converted_from, row.currency = (row.currency,), USD
        for name in ("billed", "effective", "credits", "spread", "allocated"):
            if (amount := sums[f"{name}_sum"]) is not None:
                setattr(row, name, to_millionths(amount * rate))
        rows.append(row)
    merged = _merge(rows)
    periods = [n for n, name in enumerate(by) if name in PERIODS]
    return sorted(
        merged,
        key=lambda row: (row.simulated, [row.keys[n] for n in periods], -row.total, -(row.internal or 0), row.keys),
    )


def _sums(scope: Scope, by: Sequence[str]) -> tuple[list[Any], list[Any]]:
    """Of accruals and of charges. Days that the rollup has summed are read from there."""

    def columns(lookups: dict[str, str], run: str) -> dict[str, Any]:
        keys = {f"key{n}": PERIODS.get(name) or F(lookups[name]) for n, name in enumerate(by)}
        return {**keys, "is_simulated": F(run + "simulated")}

    accruals, charges, summed = scope.accruals(), scope.charges(), []
    if scope.runs is None and {*by, *scope.labels} <= {*DAILY_LOOKUPS, *PERIODS}:
        stale = scope.stale_days()
        days = DailySpend.objects.filter(scope.filter(DAILY_LOOKUPS, "")).exclude(day__in=stale)
        grouped = days.values(**columns(DAILY_LOOKUPS, ""), billed_in=F("currency"))
        summed = list(grouped.annotate(**rollup.sums(rollup.ACCRUED + rollup.CHARGED)))
        if not stale:
            return [row for row in summed if not row["billed_in"]], [row for row in summed if row["billed_in"]]
        undated = replace(scope, since=None, until=None)  # or SQLite would go through the index by the whole period
        accruals, charges = accruals.filter(day__in=stale), runs_charges_on(stale).filter(undated.filter())
    accrued = accruals.values(**columns(LOOKUPS, RUN)).annotate(**rollup.sums(rollup.ACCRUED))
    charged = charges.values(**columns(LOOKUPS, RUN), billed_in=F("bill__currency")).annotate(**charge_sums())
    return (
        [*accrued, *(row for row in summed if not row["billed_in"])],
        [*charged, *(row for row in summed if row["billed_in"])],
    )


def totals(rows: Iterable[Row]) -> list[Row]:
    """One for each currency, real before simulated."""
    return sorted(_merge(replace(row, keys=()) for row in rows), key=lambda row: (row.simulated, row.currency))


def _merge(rows: Iterable[Row]) -> list[Row]:
    merged: dict[tuple[tuple[str, ...], str, bool], Row] = {}
    for row in rows:
        key = row.keys, row.currency, row.simulated
        merged.setdefault(key, Row(*key)).add(row)
    split = {(keys, simulated) for keys, currency, simulated in merged if currency != USD}
    for row in merged.values():
        row.split = (row.keys, row.simulated) in split
    return list(merged.values())
