"""When each run and attempt is next handled. The row's `due_at` decides; a message only makes it sooner."""

import logging
from collections.abc import Iterator
from datetime import timedelta
from typing import Any

from celery import current_app
from django.db import transaction
from django.utils import timezone

from core import sql
from jobs.models import WANTED, Attempt, LaunchState, Run, State
from jobs.pacing import is_behind
from pricing import cooldowns

RESEND_AFTER, RESEND_WHEN_BEHIND = timedelta(seconds=10), timedelta(seconds=50)
BATCH, WAITING_BATCH = 500, 50
DUE = "due_at <= %s"
DUE_AND_UNLEASED = f"{DUE} AND (lease IS NULL OR lease_until <= %s)"
UNWATCHED = "due_at IS NULL AND ended_at IS NULL"
SILENT = "id IN (SELECT attempt_id FROM jobs_node WHERE silent_at < %s)"
ONLY_WAITS = f"""(state = '{State.WAITING}'
    AND NOT EXISTS (SELECT 1 FROM jobs_attempt WHERE run_id = jobs_run.id AND ended_at IS NULL))"""
FIRST_LAUNCH = f"""(launch = '{LaunchState.NEW}' AND phase IN {tuple(map(str, WANTED))}
    AND NOT EXISTS (SELECT 1 FROM jobs_attempt past WHERE run_id = jobs_attempt.run_id AND started_at IS NOT NULL))"""
log = logging.getLogger(__name__)


def send(task: str, queue: str, *args: Any) -> None:
    def publish() -> None:
        try:
            current_app.send_task(f"jobs.tasks.{task}", args, queue=queue, retry=False, expires=60)
        except Exception as error:  # the next sweep finds the row
            log.warning("Could not queue %s: %s", task, error)

    transaction.on_commit(publish)


def wake(run: Run) -> None:
    run.due_at = timezone.now()
    sql.save(run, "due_at")
    only_waits = run.state == State.WAITING and not sql.exists(Attempt, run=run.pk, ended_at=None)
    send("reconsider" if only_waits else "reconcile", "short", run.pk)


def wake_cloud(attempt: Attempt, *, can_wait: bool = False) -> None:
    """`can_wait` is for a launch that no machine and no interrupted job is waiting on."""
    attempt.due_at = timezone.now()
    sql.save(attempt, "due_at")
    send("launch" if can_wait else "call_cloud", "long", attempt.pk)


def wake_waiting(**_: Any) -> None:
    """Prices, capacity, a budget or a policy have changed. One look finds the waiting runs that this concerns."""
    send("look_at_waiting", "short")


def wanted_offers() -> Iterator[int]:
    yield from Attempt.objects.filter(ended_at=None).order_by().values_list("offer_id", flat=True).distinct()
    for candidates in Run.objects.filter(state=State.WAITING).values_list("quote__candidates", flat=True)[:BATCH]:
        yield from (candidate["offer_id"] for candidate in candidates or [])


def send_due() -> None:
    """It changes one row at a time: see jobs.locks."""
    now = timezone.now()
    # On a server that is behind, most of what has just fallen due is already in a queue, and will be for a while.
    due_by, again_at = (now - RESEND_AFTER, now + RESEND_WHEN_BEHIND) if is_behind() else (now, now + RESEND_AFTER)
    for (pk,) in sql.execute(f"SELECT id FROM jobs_attempt WHERE {UNWATCHED} AND {SILENT} LIMIT {BATCH}", now):
        sql.execute(f"UPDATE jobs_attempt SET due_at = %s WHERE id = %s AND {UNWATCHED}", now, pk)
    for task, queue, table, is_due, which, most in (
        ("reconcile", "short", "jobs_run", DUE, f"NOT {ONLY_WAITS}", BATCH),
        ("call_cloud", "long", "jobs_attempt", DUE_AND_UNLEASED, f"NOT {FIRST_LAUNCH}", BATCH),
        ("launch", "long", "jobs_attempt", DUE_AND_UNLEASED, FIRST_LAUNCH, BATCH),
        ("reconsider", "short", "jobs_run", DUE, ONLY_WAITS, WAITING_BATCH),
    ):
        times = [due_by] if is_due == DUE else [due_by, now]
        take = f"UPDATE {table} SET due_at = %s WHERE id = %s AND {is_due} RETURNING id"
        oldest = f"SELECT id FROM {table} WHERE {is_due} AND {which} ORDER BY due_at LIMIT {most}"
        for (pk,) in sql.execute(oldest, *times):
            if sql.execute(take, again_at, pk, *times):
                send(task, queue, pk)
    if cooldowns.remove_ended(now):
        wake_waiting()
