"""Cancelling all of an experiment's jobs."""

from django.db.models import Q, QuerySet

from accounts.models import User
from jobs.experiments import lookup
from jobs.experiments.lookup import Experiment
from jobs.models import ENDED, Attempt, Phase, Run, State
from jobs.runs import cancelling

UNSTARTED = (State.QUEUED, State.WAITING)


def to_cancel(experiment: Experiment) -> QuerySet[Run]:
    """With the failed ones that have kept their machines."""
    kept = Attempt.objects.filter(ended_at=None, phase=Phase.KEPT).values("run")
    return experiment.jobs.filter(~Q(state__in=ENDED) | Q(pk__in=kept))


def cancel(user: User, name: str, team: str | None = None) -> Experiment:
    experiment = lookup.find_to_change(user, name, team, "cancel")
    # Each would start in the places that the later ones free: those with no turn, then those with no machines.
    rows = to_cancel(experiment).order_by("-held_back", "queued_at").values_list("state", "name")
    runs = sorted(rows, key=lambda run: run[0] not in UNSTARTED)
    for start in range(0, len(runs), cancelling.MOST):
        cancelling.cancel_all(user, [name for _, name in runs[start : start + cancelling.MOST]])
    return experiment
