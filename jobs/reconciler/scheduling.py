"""When each run and attempt is next looked at. The row's `due_at` is the truth; a message only saves waiting."""

import logging
import time
from collections.abc import Iterator
from datetime import timedelta
from typing import Any

from celery import current_app
from django.db import transaction
from django.db.models import Q
from django.utils import timezone

from jobs.models import Attempt, Node, Phase, Run, State

RESEND_AFTER = timedelta(seconds=10)
BATCH = 500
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
    run.save(update_fields=["due_at"])
    send("reconcile", "short", run.pk)


def wake_cloud(attempt: Attempt) -> None:
    attempt.due_at = timezone.now()
    attempt.save(update_fields=["due_at"])
    send("tend", "long", attempt.pk)


def wake_waiting(**_: Any) -> None:
    """Prices, capacity or a policy have changed."""
    Run.objects.filter(state=State.WAITING).update(due_at=timezone.now())


def wanted_offers() -> Iterator[int]:
    yield from Attempt.objects.filter(ended_at=None).values_list("offer_id", flat=True)
    for candidates in Run.objects.filter(state=State.WAITING).values_list("quote__candidates", flat=True)[:BATCH]:
        yield from (candidate["offer_id"] for candidate in candidates or [])


def send_due() -> None:
    now = timezone.now()
    silent = Node.objects.filter(silent_at__lt=now).values("attempt")
    if unwatched := list(Attempt.objects.filter(pk__in=silent, due_at=None, ended_at=None).values_list("pk")[:BATCH]):
        Attempt.objects.filter(pk__in=[pk for (pk,) in unwatched], due_at=None, ended_at=None).update(due_at=now)
    free = Q(lease=None) | Q(lease_until__lte=now)
    for task, queue, rows in (
        ("reconcile", "short", Run.objects.all()),
        ("tend", "long", Attempt.objects.filter(free)),
    ):
        due = rows.filter(due_at__lte=now)
        for pk in list(due.order_by("due_at").values_list("pk", flat=True)[:BATCH]):
            if due.filter(pk=pk).update(due_at=now + RESEND_AFTER):
                send(task, queue, pk)


_fleet = (float("-inf"), 0)


def fleet_size() -> int:
    """How many nodes are live, as of the last ten seconds. Their calls and accrual slow down as it grows."""
    global _fleet
    if time.monotonic() - _fleet[0] > 10:
        live = Node.objects.filter(attempt__ended_at=None).exclude(attempt__phase=Phase.RELEASED)
        _fleet = time.monotonic(), live.count()
    return _fleet[1]


def heartbeat_seconds() -> float:
    return min(120, max(3, fleet_size() / 40))


def log_seconds() -> float:
    """Between one node's pieces of log. A piece that is large, or the last, does not wait."""
    return min(300, fleet_size() / 20)


def progress_seconds() -> float:
    """Between one node's reports of its step, and of its GPUs' use."""
    return min(600, max(3, fleet_size() / 10))


def accrual_seconds(nodes: int) -> float:
    return min(900, max(2, nodes / 5))


def accrual_interval() -> timedelta:
    return timedelta(seconds=accrual_seconds(fleet_size()))
