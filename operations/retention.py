"""Removes what has outlived its use. Runs, their metrics, attempts, cost records and bills are never removed."""

import logging
from datetime import datetime, timedelta

from django.conf import settings
from django.contrib.sessions.models import Session
from django.db.models import Exists, OuterRef, Q, QuerySet
from django.utils import timezone

from jobs.locks import locked
from jobs.models import Attempt, Checkpoint, Command, Extremes, LogChunk, Pulse, Run
from jobs.storage import logs
from jobs.storage.checkpoints.pruning import prune
from pricing.models import PriceChange, Quote

BATCH = 500
log = logging.getLogger(__name__)


def apply() -> None:
    now = timezone.now()
    for kind, remove in (("logs", _logs), ("checkpoints", _checkpoints), ("quotes", _quotes), ("prices", _prices)):
        if days := settings.KEEP_DAYS[kind]:
            remove(now - timedelta(days=days))
    _delete(Pulse.objects.filter(at__lt=now - timedelta(days=1)), size=1)  # two may be one run's: see jobs.locks
    _delete(Session.objects.filter(expire_date__lt=now))


def _delete(rows: QuerySet, size: int = BATCH) -> None:
    """In short transactions, so that runs are served meanwhile."""
    while batch := list(rows.values_list("pk", flat=True)[:BATCH]):
        for start in range(0, len(batch), size):
            rows.model._base_manager.filter(pk__in=batch[start : start + size]).delete()


def _logs(before: datetime) -> None:
    _delete(Extremes.objects.filter(series__run__ended_at__lt=before))  # like a log, they grow with the run's length
    old = Command.objects.filter(run__ended_at__lt=before, log_removed=False)
    for pk, run_id in list(old.values_list("pk", "run")):
        with locked(run_id):
            if not old.filter(pk=pk).update(log_removed=True, log_size=0):  # it has just been retried
                continue
            logs.remove(LogChunk.objects.filter(command=pk))
            logs.remark_on(pk, f"This log was removed {settings.KEEP_DAYS['logs']:g} days after the run ended.")


def _checkpoints(before: datetime) -> None:
    old = Checkpoint.objects.filter(pruned=False, run__ended_at__lt=before)
    # Whether to continue a run that was stopped early is decided once its sweep has ended.
    lately = Run.objects.filter(Q(ended_at=None) | Q(ended_at__gte=before), sweep=OuterRef("run__sweep"))
    old = old.exclude(Exists(lately), run__stopped_at_step__isnull=False)
    for run_id in set(old.values_list("run", flat=True)):
        if Run.objects.filter(pk=run_id, ended_at__lt=before).exists():
            try:
                prune(run_id, kept=0)
            except OSError as error:  # a bucket that is gone must not keep everything else for ever
                log.warning("The checkpoints of run %s could not be removed: %s", run_id, error)


def _quotes(before: datetime) -> None:
    latest = Run.objects.filter(Q(ended_at=None) | Q(ended_at__gte=before), quote__isnull=False).values("quote")
    _delete(Quote.objects.filter(created_at__lt=before).exclude(pk__in=latest))


def _prices(before: datetime) -> None:
    """Keeps each offer's price at the cutoff, and every price that an open attempt has yet to accrue at."""
    unaccrued = Attempt.objects.filter(ended_at=None, accrued_until__lt=before).order_by("accrued_until").first()
    before = unaccrued.accrued_until if unaccrued and unaccrued.accrued_until else before
    superseded = PriceChange.objects.filter(offer=OuterRef("offer"), at__gt=OuterRef("at"), at__lte=before)
    _delete(PriceChange.objects.filter(Exists(superseded), at__lt=before))
