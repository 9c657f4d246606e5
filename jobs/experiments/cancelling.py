"""Cancelling all of an experiment's jobs."""

from django.db.models import Q, QuerySet

from accounts.access import require_member
from accounts.models import User
from jobs.experiments import lookup
from jobs.experiments.lookup import Experiment
from jobs.models import ENDED, Attempt, Phase, Run, State
from jobs.runs import cancelling
from skyfare.errors import BadInput

UNSTARTED = (State.QUEUED, State.WAITING)


def to_cancel(experiment: Experiment) -> QuerySet[Run]:
    """With the failed ones that have kept their machines."""
    kept = Attempt.objects.filter(ended_at=None, phase=Phase.KEPT).values("run")
    return experiment.jobs.filter(~Q(state__in=ENDED) | Q(pk__in=kept))


def cancel(user: User, name: str, team: str | None = None) -> Experiment:
    """An admin has to name the team of an experiment that is not their own, since a name alone may be a slip."""
    experiment = lookup.find(user, name, team)
    require_member(user, experiment.team, "cancel its runs")
    if not team and not lookup.is_own(user, experiment):
        whose = f"{name} is an experiment of the team {experiment.team}, which you are not in."
        raise BadInput(f"{whose} To cancel it all the same, name that team with --team.", field="team")
    # Those that have not started go first, or they would start in the places that the others free.
    runs = sorted(to_cancel(experiment).values_list("state", "name"), key=lambda run: run[0] not in UNSTARTED)
    for start in range(0, len(runs), cancelling.MOST):
        cancelling.cancel_all(user, [name for _, name in runs[start : start + cancelling.MOST]])
    return experiment
