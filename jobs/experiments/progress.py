"""How far an experiment is, in counts alone."""

from collections.abc import Mapping
from typing import Any

from django.db.models import Case, Count, Exists, OuterRef, QuerySet, Value, When

from jobs.experiments.lookup import Experiment
from jobs.models import ENDED, Attempt, Phase, Run, State
from skyfare.comparison import STOPPED_EARLY

OVER = (*ENDED, STOPPED_EARLY)
ORDER = (*(state for state in State.values if state not in ENDED), State.SUCCEEDED, STOPPED_EARLY, *ENDED[1:])


def with_outcome(runs: QuerySet[Run]) -> QuerySet[Any]:
    """Adds `outcome`: the run's state, or STOPPED_EARLY if its sweep stopped it."""
    return runs.annotate(outcome=Case(When(stopped_at_step=None, then="state"), default=Value(STOPPED_EARLY)))


def in_order(counts: Mapping[str, int]) -> dict[str, int]:
    return {str(outcome): counts[outcome] for outcome in ORDER if counts.get(outcome)}


def state_of(counts: Mapping[str, int]) -> str:
    """A run that its sweep stopped early is no failure."""
    if counts.keys() - set(OVER):
        return State.RUNNING.value
    return next((each for each in (State.FAILED, State.CANCELLED) if each in counts), State.SUCCEEDED).value


def counts_of(experiment: Experiment) -> dict[str, int]:
    return in_order(dict(with_outcome(experiment.jobs).values_list("outcome").annotate(Count("pk"))))


def is_settled(experiment: Experiment) -> bool:
    """Whether its jobs' machines are gone, except those that are kept for debugging."""
    ours = Exists(experiment.jobs.filter(pk=OuterRef("run")))
    held = Attempt.objects.filter(ours, ended_at=None, started_at__isnull=False)
    return not held.exclude(phase=Phase.KEPT).exists()


def progress(experiment: Experiment) -> dict[str, Any]:
    counts = counts_of(experiment)
    return {
        "name": experiment.name,
        "team": experiment.team.name,
        "state": state_of(counts),
        "counts": counts,
        "settled": is_settled(experiment),
    }
