"""The one way in which a run changes state."""

from collections.abc import Sequence

from django.utils import timezone

from core import sql
from jobs.extensions import run_changed, waiting_runs_ended
from jobs.models import ENDED, Run, State
from jobs.storage.history import note

# Any run that is under way may also end, in any of the three ways.
NEXT = {
    State.QUEUED: {State.WAITING, State.PROVISIONING, State.STOPPING},
    State.WAITING: {State.PROVISIONING, State.STOPPING},
    State.PROVISIONING: {State.STARTING, State.WAITING, State.MIGRATING, State.STOPPING},
    State.STARTING: {State.RUNNING, State.MIGRATING, State.IDLE, State.STOPPING},
    State.RUNNING: {State.MIGRATING, State.IDLE, State.STOPPING},
    State.IDLE: {State.RUNNING, State.MIGRATING, State.STOPPING},
    State.STOPPING: {State.STOPPED, State.IDLE},
    State.STOPPED: {State.STARTING, State.QUEUED},
    State.MIGRATING: {State.PROVISIONING, State.WAITING, State.STOPPING},
    **{state: {State.QUEUED} for state in ENDED},
}


class IllegalTransition(Exception):
    pass


def set_state(run: Run, new: State, reason: str) -> None:
    """Setting the current state again only changes the reason."""
    old = State(run.state)
    if new == old:
        if reason != run.reason:
            run.reason = reason
            sql.save(run, "reason")
            note(run, reason)
        return
    if new not in NEXT[old] and (run.ended or new not in ENDED):
        raise IllegalTransition(f"{run} cannot go from {old} to {new}")
    run.state, run.reason = new, reason
    run.ended_at = timezone.now() if new in ENDED else None
    sql.save(run, "state", "reason", "ended_at")
    note(run, reason, old, new)
    run_changed.send(Run, run=run, old=old)


def end_together(runs: Sequence[Run], new: State, reason: str) -> None:
    """As `set_state`, for queued or waiting runs that have no machines. Needs all their locks."""
    if new not in ENDED or any(run.state not in (State.QUEUED, State.WAITING) for run in runs):
        raise IllegalTransition(f"Only waiting runs go to {new} together")
    changes = {"state": new, "reason": reason, "ended_at": timezone.now(), "due_at": None}
    Run.objects.filter(pk__in=[run.pk for run in runs]).update(**changes)
    old = {run.pk: run.state for run in runs}
    for run in runs:
        vars(run).update(changes)
        note(run, reason, old[run.pk], new)
    waiting_runs_ended.send(Run, runs=runs, old=old)
