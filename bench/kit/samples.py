"""Timings, kept one by one, because percentiles cannot be merged."""

import math
import time
from collections import defaultdict
from collections.abc import Callable, Iterable, Sequence
from typing import Any, NamedTuple

from skyfare.cli import output
from skyfare.errors import SkyfareError

Report = tuple[dict[str, Any], str]  # for --json, and for a person
FIGURES = ("total", "avg", "min", "max", "p50", "p95", "p99")


class Sample(NamedTuple):
    kind: str
    seconds: float
    error: str = ""


def timed(kind: str, work: Callable[[], object]) -> Sample:
    began = time.monotonic()
    try:
        work()
    except SkyfareError as error:
        return Sample(kind, time.monotonic() - began, error.message)
    return Sample(kind, time.monotonic() - began)


def percentile(values: Sequence[float], share: float) -> float:
    """By nearest rank, so it is always a time that was measured."""
    return sorted(values)[math.ceil(share * len(values)) - 1]


def summary(samples: Iterable[Sample]) -> list[dict[str, Any]]:
    """A request that failed counts in the times too."""
    by_kind = defaultdict(list)
    for sample in samples:
        by_kind[sample.kind].append(sample)
    rows = []
    for kind, own in by_kind.items():
        times, errors = [each.seconds for each in own], [each.error for each in own if each.error]
        figures = [sum(times), sum(times) / len(times), min(times), max(times)]
        figures += [percentile(times, share) for share in (0.5, 0.95, 0.99)]
        row = {"kind": kind, "count": len(own), "errors": len(errors), "first_error": errors[0] if errors else None}
        rows.append(row | {name: round(value, 5) for name, value in zip(FIGURES, figures, strict=True)})
    return rows


def table(kinds: list[dict[str, Any]]) -> str:
    rows = [(each["kind"], each["count"], each["errors"], *(f"{each[name]:.3f}" for name in FIGURES)) for each in kinds]
    errors = [f"{each['kind']}: {each['first_error']}" for each in kinds if each["errors"]]
    header = ("KIND", "COUNT", "ERRORS", *map(str.upper, FIGURES))
    return "\n".join([output.table(header, rows), "Times are in seconds.", *errors])
