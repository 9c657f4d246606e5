"""What a sweep saved by stopping runs early. It is an estimate: nobody knows what the rest would have cost."""

from collections import defaultdict
from datetime import timedelta
from decimal import Decimal
from statistics import median
from typing import Any, NamedTuple

from django.db.models import F, QuerySet

from jobs.models import Attempt, Run, Series, State


class Saved(NamedTuple):
    cost: Decimal  # USD
    gpu_hours: float


def saved_by_stopping(runs: QuerySet[Run]) -> dict[int, Saved | None]:
    """For each of these that stands stopped: its share of steps left, of what its sweep's finished runs took at work.

    That is None until a run of its sweep has finished.
    """
    stopped = list(runs.filter(stopped_at_step__isnull=False).values_list("pk", "sweep", "stopped_at_step"))
    if not stopped:
        return {}
    sweeps = {sweep for _, sweep, _ in stopped}
    series = Series.objects.filter(run__sweep__in=sweeps, name=F("run__sweep__metric"))
    steps = dict(series.values_list("run", "step"))
    finished = defaultdict(list)
    for (sweep, run), work in _work_of_finished(sweeps).items():
        if steps.get(run):
            finished[sweep].append((steps[run], *work))
    usual = {sweep: [median(column) for column in zip(*rows, strict=True)] for sweep, rows in finished.items()}
    saved: dict[int, Saved | None] = dict.fromkeys(pk for pk, _, _ in stopped)
    for pk, sweep, step in stopped:
        if sweep in usual:
            whole, cost, gpu_hours = usual[sweep]
            left = max(0, 1 - steps.get(pk, step) / whole)
            saved[pk] = Saved(round(cost * Decimal(left), 6), gpu_hours * left)
    return saved


def _work_of_finished(sweeps: set[int]) -> dict[tuple[int, int], Saved]:
    """From each attempt's first step to its release. A stopped run has paid for its boot already."""
    worked: Any = Attempt.objects.filter(run__sweep__in=sweeps, run__state=State.SUCCEEDED, running_at__isnull=False)
    work: dict[tuple[int, int], Saved] = defaultdict(lambda: Saved(Decimal(0), 0))
    for attempt in worked.select_related("offer").annotate(sweep=F("run__sweep")):
        hours = (attempt.released_at - attempt.running_at) / timedelta(hours=1) if attempt.released_at else 0
        hourly = 0 if attempt.offer.owned else attempt.price_per_hour + attempt.extras_per_hour
        cost, gpu_hours = work[key := (attempt.sweep, attempt.run_id)]
        work[key] = Saved(cost + hourly * Decimal(hours), gpu_hours + attempt.gpus * hours)
    return work
