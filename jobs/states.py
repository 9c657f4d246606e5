"""The one way in which a run changes state."""

from collections.abc import Iterator
from contextlib import contextmanager

from django.db import transaction
from django.db.models import QuerySet
from django.utils import timezone

from accounts.queries import prepared
from jobs import logs, pulses
from jobs.extensions import run_changed
from jobs.models import ENDED, Kind, Run, State

# Any run that is under way may also end, in any of the three ways.
NEXT = {
    State.QUEUED: {State.WAITING, State.PROVISIONING},
    State.WAITING: {State.PROVISIONING},
    State.PROVISIONING: {State.STARTING, State.WAITING, State.MIGRATING},
    State.STARTING: {State.RUNNING, State.MIGRATING, State.IDLE, State.STOPPING},
    State.RUNNING: {State.MIGRATING, State.IDLE, State.STOPPING},
    State.IDLE: {State.RUNNING, State.MIGRATING, State.STOPPING},
    State.STOPPING: {State.STOPPED, State.IDLE},
    State.STOPPED: {State.STARTING},
    State.MIGRATING: {State.PROVISIONING, State.WAITING},
    **{state: {State.QUEUED} for state in ENDED},
}


class IllegalMove(Exception):
    pass


@prepared
def _lock(run_id: int) -> QuerySet[Run]:
    return Run.objects.select_for_update(no_key=True).filter(pk=run_id)


@contextmanager
def locked(run_id: int) -> Iterator[Run]:
    """A transaction in which nothing else changes the run, its attempts or its commands. Call no cloud inside it."""
    with transaction.atomic():
        if not (found := _lock(run_id)):
            raise Run.DoesNotExist(run_id)
        yield found[0]


def move(run: Run, new: State, reason: str) -> None:
    """Moving to the present state only changes the reason."""
    old = State(run.state)
    if new == old:
        if reason != run.reason:
            run.reason = reason
            run.save(update_fields=["reason"])
            note(run, reason)
        return
    if new not in NEXT[old] and (run.ended or new not in ENDED):
        raise IllegalMove(f"{run} cannot go from {old} to {new}")
    run.state, run.reason = new, reason
    run.ended_at = timezone.now() if new in ENDED else None
    run.save(update_fields=["state", "reason", "ended_at"])
    note(run, reason, old, new)
    run_changed.send(Run, run=run, old=old)


def note(run: Run, reason: str, old: str = "", new: str = "") -> None:
    """Add a line to the run's history and its log."""
    run.events.create(old=old, new=new, reason=reason)
    logs.remark(run, reason)
    if run.kind != Kind.JOB or run.ended:  # whatever else changes a job's orders sends a pulse of its own
        pulses.beat(pulses.of_run(run.pk))
