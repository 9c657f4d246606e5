"""The lock that every change to a run takes first, and the order of all row locks.

On PostgreSQL, updating or deleting a row locks it too, until the transaction ends. Two transactions that take the same
rows in opposite orders deadlock, so each takes what it needs in this order:

1. one of: a service, a sweep, the billing settings, a cloud account and then its offers, or a user (for their uploads)
2. runs. A pipeline's stage comes before the next stage, and a run before the run that it resumes. Several replicas of
   a service, or runs of a sweep, are taken only under its lock
3. cost records, by id, which within a run is the order of the attempts' numbers. Each guards its daily accruals
4. an offer's evidence
5. teams, by id
6. the budgets that span teams, all together and by id
7. the installation's row, while a run takes GPUs of an owned pool

A run's lock guards its attempts, nodes, commands, executions, log, checkpoints, ticket and pulses, and a team's lock
guards its budgets. Those rows need no order among themselves, because only one transaction at a time takes several.
Code without the run's lock may change one of them, as a heartbeat or a lease does, but takes no other lock after it.
So whatever touches many runs does it one row to a transaction, or skips the rows that are locked. The daily rollup
takes none of these locks: writers only insert its marks.

tests/jobs/test_locks.py checks pairs of writers against each other. SQLite has only one writer at a time.
"""

from collections.abc import Iterator
from contextlib import contextmanager

from django.db import transaction

from core import sql
from jobs.models import Run, Sweep


@contextmanager
def locked(run_id: int) -> Iterator[Run]:
    """A transaction in which nothing else changes the run, its attempts or its commands. Call no cloud inside it."""
    with transaction.atomic():
        yield sql.get(Run, run_id, lock=True)


@contextmanager
def locked_sweep(sweep_id: int | None) -> Iterator[Sweep | None]:
    """A transaction in which no other gives one of the sweep's runs a turn, stops it early or retries it."""
    with transaction.atomic():
        yield Sweep.objects.select_for_update(no_key=True).get(pk=sweep_id) if sweep_id else None
