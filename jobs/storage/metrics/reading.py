"""Each function makes one query, however many runs it is given. Runs may be rows, ids or a queryset."""

import math
from collections import defaultdict
from collections.abc import Iterable
from typing import Any, NamedTuple

from jobs.models import Series
from skyfare.points import Point, as_json, unpack


class Summary(NamedTuple):
    """`least` and `greatest` are NaN only if every value was."""

    step: int
    last: float
    least: float
    greatest: float

    def as_json(self) -> dict[str, Any]:
        values = {"last": self.last, "min": self.least, "max": self.greatest}
        return {**{key: as_json(value) for key, value in values.items()}, "step": self.step}


def number(stored: float | None) -> float:
    return math.nan if stored is None else stored


def summaries(runs: Any, names: Iterable[str] | None = None) -> dict[int, dict[str, Summary]]:
    """By run id and then by name, in the order in which they were first logged. A run with none gives {}."""
    rows = Series.objects.filter(run__in=runs, **({} if names is None else {"name__in": names})).order_by("pk")
    found: dict[int, dict[str, Summary]] = defaultdict(dict)
    for run_id, name, step, *values in rows.values_list("run", "name", "step", "last", "least", "greatest"):
        found[run_id][name] = Summary(step, *map(number, values))
    return found


def curves(runs: Iterable[Any], name: str) -> dict[int, list[Point]]:
    """By run id, for those that have this metric."""
    rows = Series.objects.filter(run__in=runs, name=name).values_list("run", "curve")
    return {run_id: unpack(curve) for run_id, curve in rows}
