"""Saves a cloud's answer, but only while this worker still holds the attempt's lease."""

import uuid
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from datetime import datetime, timedelta

from django.utils import timezone

from core import sql
from jobs.extensions import attempt_started
from jobs.locks import locked
from jobs.models import Attempt, Kind, Phase, Resource, Run, State
from jobs.reconciler.machines import tunnels
from jobs.runs.accrual import note_states
from jobs.scheduling import wake
from pricing.evidence import observe
from providers.base import Machine

COLUMNS = [field.name for field in Attempt._meta.fields if not field.primary_key]


class LeaseLost(Exception):
    """Another worker has taken over, and will ask the cloud for itself."""


@dataclass
class CloudCall:
    """One worker's call to the cloud about one attempt."""

    attempt: Attempt
    lease: uuid.UUID
    fallback: datetime  # when the attempt is due again, should this worker die

    @contextmanager
    def recording(self) -> Iterator[tuple[Run, Attempt]]:
        with locked(self.attempt.run_id) as run:
            fresh = sql.get(Attempt, self.attempt.pk, lock=True)
            if fresh.lease != self.lease:
                raise LeaseLost
            fresh.run, fresh.offer = run, self.attempt.offer
            self.attempt = fresh
            yield run, fresh
            sql.save(fresh, *COLUMNS)

    def schedule_next(self, seconds: float | None) -> None:
        """Set when the next call is due, unless one was requested meanwhile. Only inside `recording`."""
        if seconds is None and self.attempt.phase == Phase.RELEASED:
            seconds = 0  # rule 2
        if self.attempt.due_at == self.fallback:  # equality, not order, because another host's clock may be ahead
            self.attempt.due_at = None if seconds is None else timezone.now() + timedelta(seconds=seconds)


def record_machines(run: Run, attempt: Attempt, machines: Sequence[Machine], since: datetime) -> None:
    """Once it has a machine, the attempt gets its number and starts to accrue cost."""
    found = [resource for machine in machines for resource in machine.resources]
    sql.insert_missing([Resource(attempt=attempt, kind=each.kind, cloud_id=each.id) for each in found])
    tunnels.record(attempt, machines)
    if machines and attempt.started_at is None:
        last = sql.find(Attempt, run=run.pk, number__isnull=False, order="-number", limit=1)
        attempt.number = (last[0].number or 0) + 1 if last else 1
        attempt.started_at = attempt.accrued_until = since
        sql.save(attempt, *COLUMNS)
        observe(attempt.offer, up=True)
        attempt_started.send(Attempt, attempt=attempt)
        if not _waits_for_a_save(run, attempt):
            wake(run)
    if attempt.started_at:
        note_states(attempt, machines, since)


def _waits_for_a_save(run: Run, attempt: Attempt) -> bool:
    """Then it takes its next step once its old machines are done, unless the new ones bring a limit nearer."""
    replaces = run.kind == Kind.JOB and run.state == State.MIGRATING and attempt.phase == Phase.LIVE
    return replaces and not (run.sweep_id or any(dict(run.task.limits).values()))
