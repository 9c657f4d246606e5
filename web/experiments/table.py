"""An experiment's runs as a table. It is sorted by a few facts about every run, and only one page is read in full."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from decimal import Decimal
from functools import cached_property
from typing import Any, NamedTuple

from django.db.models import Max, Sum

from billing.models import CostRecord
from billing.money import ZERO
from jobs.experiments import progress
from jobs.experiments.lookup import Experiment
from jobs.models import Run, Series
from jobs.runs import descriptions
from skyfare.comparison import Goal, differing, likely_direction, number_text, unbeaten
from skyfare.display import rounded_parts
from skyfare.spec.metrics import is_credential
from web.runs import holding

PAGE = 50
MOST_PARAMETERS, MOST_METRICS = 12, 6


class Entry(NamedTuple):
    pk: int
    name: str
    outcome: str
    simulated: bool
    envs: dict[str, str]


@dataclass
class Column:
    key: str
    title: str
    values: Callable[[], dict[int, Any]]  # what it is sorted by, by run id
    numeric: bool = True
    descends: bool = False  # when it is first chosen


def in_order(entries: list[Entry], values: dict[int, Any], descending: bool) -> list[Entry]:
    """Numbers as numbers, and then text. NaN and what is missing come last, whichever way it is sorted."""
    numbers, others, nans, missing = [], [], [], []
    for entry in entries:
        if (value := values.get(entry.pk)) is None:
            missing.append(entry)
            continue
        try:
            number = float(value)
        except (TypeError, ValueError):
            others.append((value, entry))
        else:
            nans.append(entry) if math.isnan(number) else numbers.append((number, entry))
    ordered = (sorted(each, key=lambda pair: pair[0], reverse=descending) for each in (numbers, others))
    return [entry for each in ordered for _, entry in each] + nans + missing


class Table:
    def __init__(self, experiment: Experiment, goal: Goal | None, names: list[str], simulated: bool) -> None:
        self.experiment, self.goal, self.simulated = experiment, goal, simulated
        rows = progress.with_outcome(experiment.runs).order_by("pk")
        rows = rows.values_list("pk", "name", "outcome", "simulated", "document__envs")
        self.entries = [Entry(*facts, envs or {}) for *facts, envs in rows]  # type: ignore[call-arg]
        self.varied = [name for name in differing([each.envs for each in self.entries]) if not is_credential(name)]
        self.metrics = list(dict.fromkeys([goal.metric, *names]))[:MOST_METRICS] if goal else []
        self.records = CostRecord.objects.filter(attempt__run__in=experiment.runs.values("pk"))
        self.accrued, self.internal = dict.fromkeys((each.pk for each in self.entries), ZERO), dict[int, Decimal]()
        for pk, accrued, internal in self.records.values_list("attempt__run").annotate(Sum("accrued"), Sum("internal")):
            self.accrued[pk] = accrued
            if internal is not None:
                self.internal[pk] = internal
        self.results = self._logged(goal.metric) if goal else {}

    def _logged(self, metric: str, field: str = "last") -> dict[int, float]:
        series = Series.objects.filter(run__in=self.experiment.runs.values("pk"), name=metric)
        return {pk: math.nan if value is None else value for pk, value in series.values_list("run", field)}

    def _billed(self) -> dict[int, tuple[str, Decimal]]:
        """Each currency's are together."""
        rows = self.records.exclude(billed=None).values_list("attempt__run").annotate(Max("currency"), Sum("billed"))
        return {pk: (currency, amount) for pk, currency, amount in rows}

    def cost(self, pk: int) -> Decimal:
        """What it is compared by. A run on one's own machines is not free, though no cloud charges for it."""
        return self.accrued[pk] + self.internal.get(pk, ZERO)

    @cached_property
    def compared(self) -> list[Entry]:
        """Those with a result. Simulated costs are not set against real ones."""
        alike = (each for each in self.entries if each.simulated == self.simulated)
        return [each for each in alike if math.isfinite(self.results.get(each.pk, math.nan))]

    @cached_property
    def front(self) -> list[int]:
        if not self.goal:
            return []
        return unbeaten(
            {each.pk: (self.cost(each.pk), self.goal.rank(self.results[each.pk])) for each in self.compared}
        )

    def columns(self, any_billed: bool) -> list[Column]:
        def parameter(name: str) -> Column:
            return Column(f"param:{name}", name, lambda: {each.pk: each.envs.get(name) for each in self.entries}, False)

        def metric(name: str) -> Column:
            if self.goal and name == self.goal.metric:
                return Column(f"metric:{name}", name, lambda: self.results, descends=self.goal.direction == "max")
            return Column(f"metric:{name}", name, lambda: self._logged(name), descends=likely_direction(name) == "max")

        def states() -> dict[int, int]:
            return {each.pk: progress.ORDER.index(each.outcome) for each in self.entries}

        step = Column("step", "Step", lambda: self._logged(self.metrics[0], "step"), descends=True)
        return [
            Column("run", "Run", lambda: {each.pk: each.pk for each in self.entries}, False),
            *map(parameter, self.varied[:MOST_PARAMETERS]),
            *map(metric, self.metrics),
            *([step] if self.metrics else []),
            Column("state", "State", states, False),
            Column("accrued", "Accrued", lambda: self.accrued, descends=True),
            *([Column("internal", "Internal", lambda: self.internal, descends=True)] if self.internal else []),
            *([Column("billed", "Billed", self._billed, descends=True)] if any_billed else []),
        ]

    def page(self, shown: list[Entry]) -> tuple[list[dict[str, Any]], dict[bool, tuple[Decimal, Decimal]]]:
        """Its rows, and the accrued and internal cost of the other pages' runs, by whether they are simulated."""
        found = Run.objects.select_related("user", "team", "policy").defer("document")
        runs = list(map(found.in_bulk([each.pk for each in shown]).__getitem__, (each.pk for each in shown)))
        rates = holding.rates([each.pk for each in shown])
        (accrued, elsewhere), (internal, internal_elsewhere) = (
            self._rounded(each, shown) for each in (self.accrued, self.internal)
        )
        rows = [
            {
                "entry": entry,
                "run": run,
                "cost": described["cost"],
                "parameters": [entry.envs.get(name) for name in self.varied[:MOST_PARAMETERS]],
                "values": [number_text(described["metrics"].get(name, {}).get("last")) for name in self.metrics],
                "step": described["metrics"].get(self.goal and self.goal.metric, {}).get("step"),
                "accrued": accrued[run.pk],
                "internal": internal[run.pk] if run.pk in self.internal else None,
                "rate": rates.get(run.pk),
                "unbeaten": run.pk in self.front,
            }
            for entry, run, described in zip(shown, runs, descriptions.describe(runs), strict=True)
        ]
        return rows, {world: (amount, internal_elsewhere[world]) for world, amount in elsewhere.items()}

    def _rounded(
        self, amounts: dict[int, Decimal], shown: list[Entry]
    ) -> tuple[dict[int, Decimal], dict[bool, Decimal]]:
        """So that the page's amounts, and the sum of the others, add up to the total."""
        rounded, elsewhere = dict[int, Decimal](), dict[bool, Decimal]()
        for simulated in {each.simulated for each in self.entries}:
            here = {each.pk: amounts.get(each.pk, ZERO) for each in shown if each.simulated == simulated}
            rest = [each.pk for each in self.entries if each.simulated == simulated and each.pk not in here]
            *parts, others = rounded_parts([*here.values(), sum((amounts.get(pk, ZERO) for pk in rest), ZERO)])
            rounded |= dict(zip(here, parts, strict=True))
            elsewhere |= {simulated: others} if rest else {}
        return rounded, elsewhere
