"""Experiments with what they cost: the list of them, and one experiment's runs as CSV."""

import re
from collections import Counter, UserString
from collections.abc import Iterator, Sequence
from decimal import Decimal
from typing import Any

from django.db.models import Count, Max, QuerySet

from accounts.access import visible
from accounts.models import User
from billing.reports.query import Scope, report
from billing.reports.writing import csv_lines
from core.money import money_text
from core.times import iso
from jobs.models import ENDED, Run, State
from skyfare.comparison import by_interest, outcome_of

UNDER_WAY = [state for state in State if state not in ENDED]
NEGATIVE_NUMBER = re.compile(r"-\d+(\.\d+)?([eE][-+]?\d+)?")


def grouped(viewer: User, team: str = "", part: str = "") -> QuerySet[Any]:
    """A row for each team's experiment, to be ordered by `newest`, which is the id of its newest run."""
    runs = Run.objects.filter(visible(viewer)).exclude(experiment="")
    runs = runs.filter(team__name__iexact=team) if team else runs
    runs = runs.filter(experiment__icontains=part) if part else runs
    return runs.values("experiment", "team").annotate(newest=Max("pk"), size=Count("pk"))


def describe(viewer: User, rows: Sequence[dict[str, Any]]) -> list[dict[str, Any]]:
    newest = Run.objects.select_related("team").defer("document").in_bulk([row["newest"] for row in rows])
    under_way = Counter(Run.objects.filter(state__in=UNDER_WAY).values_list("team", "experiment"))
    spend = report(Scope(viewer), "team", "experiment")
    accrued = {(*row.keys, row.simulated): row.accrued for row in spend if row.accrued}
    internal = {row.keys: row.internal for row in spend if row.internal is not None and not row.simulated}
    return [
        {
            "name": (name := row["experiment"]),
            "team": (team := newest[row["newest"]].team.name),
            "runs": row["size"],
            "under_way": under_way[row["team"], name],
            "last_submitted_at": iso(newest[row["newest"]].created_at),
            "accrued": money_text(accrued.get((team, name, False))),
            "simulated_accrued": money_text(accrued.get((team, name, True))),
            "internal": money_text(internal.get((team, name))),
        }
        for row in rows
    ]


def as_csv(experiment: dict[str, Any]) -> Iterator[str]:
    """Users' names for parameters and metrics get a prefix, so that no two columns are alike and none is a formula."""
    runs = experiment["runs"]
    columns = dict.fromkeys(["run", "state", "simulated", "user", "created_at", "ended_at", *_cost(experiment["cost"])])
    columns |= dict.fromkeys(f"param.{name}" for run in runs for name in run["params"])
    names = by_interest({name for run in runs for name in run["metrics"]})
    columns |= dict.fromkeys(f"{part}.{name}" for name in names for part in ("last", "min", "max", "step"))
    return csv_lines(list(columns), map(_row, runs))


def _row(run: dict[str, Any]) -> dict[str, Any]:
    row = {**run, "run": run["name"], "state": outcome_of(run), **_cost(run["cost"])}
    for name, text in run["params"].items():
        # Text that begins with a minus is marked as no formula, which a plain number does not need.
        row[f"param.{name}"] = UserString(text) if NEGATIVE_NUMBER.fullmatch(text) else text
    return row | {f"{part}.{name}": value for name, each in run["metrics"].items() for part, value in each.items()}


def _cost(cost: dict[str, Any]) -> dict[str, Any]:
    amounts = {"accrued_usd": "accrued", "unbilled_usd": "unbilled", "internal_usd": "internal", "billed": "billed"}
    cells = {column: cost[key] and Decimal(cost[key]) for column, key in amounts.items()}
    return cells | {"billed_currency": cost["billed"] and cost["currency"], "cost_status": cost["status"]}
