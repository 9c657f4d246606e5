"""Each time a run changed machines: why, what it went on from, and what that cost."""

import itertools
from collections import defaultdict
from collections.abc import Sequence
from datetime import datetime
from decimal import Decimal
from typing import Any

from django.db.models import OuterRef, Q, Subquery
from django.utils import timezone

from core import sql
from core.money import money_text
from core.times import iso
from jobs.models import Attempt, Checkpoint, EndReason, Phase, Run
from jobs.storage.history import note
from skyfare.display import duration_text, money


def of_runs(runs: Sequence[Run]) -> dict[int, list[dict[str, Any]]]:
    attempts = defaultdict(list)
    held = Attempt.objects.filter(run__in=sql.ids(runs), number__isnull=False)
    held = held.select_related("offer", "restored", "restored_workdir")
    saves = Checkpoint.objects.filter(run=OuterRef("run"), attempt=OuterRef("pk"), logs_only=False, damaged=False)
    held = held.annotate(saved_at=Subquery(saves.order_by("-pk").values("taken_at")[:1]))
    trials = Q(phase__in=(Phase.STANDBY, Phase.PROBE)) | Q(end_reason=EndReason.PROBED)  # the job was never on these
    for attempt in held.exclude(trials).order_by("number"):
        attempts[attempt.run_id].append(attempt)
    return {
        run.pk: [_move(old, new, old.saved_at) for old, new in itertools.pairwise(attempts[run.pk]) if _was_cut(old)]
        for run in runs
    }


def _was_cut(attempt: Attempt) -> bool:
    """A run that succeeded and is then retried has lost nothing."""
    return attempt.end_reason not in ("", EndReason.SUCCEEDED)


def describe(runs: Sequence[Run], described: Sequence[dict[str, Any]]) -> None:
    moved = [run for run, json in zip(runs, described, strict=True) if len(json["attempts"]) > 1]
    moves = of_runs(moved) if moved else {}
    for run, json in zip(runs, described, strict=True):
        json["moves"] = moves.get(run.pk, [])


def announce(run: Run, attempt: Attempt) -> None:
    """Add the move to the history, now that the job runs again and its cost is known."""
    earlier = sql.find(Attempt, run=run.pk, number__lt=attempt.number, order="-number")
    old = next((each for each in earlier if not each.is_probe and each.phase != Phase.STANDBY), None)
    if not (old and _was_cut(old)):
        return
    saves = sql.find(Checkpoint, run=run.pk, attempt=old.pk, logs_only=False, damaged=False, order="-pk", limit=1)
    move = _move(old, attempt, saves[0].taken_at if saves else None)
    start = attempt.resumed_from or "the beginning"
    start += "" if move["step"] is None else f" (step {move['step']})"
    cost = money(move["money_lost"]) + " (simulated)" * run.simulated
    note(
        run,
        f"Moved from {move['from']} to {move['to']} ({move['end_reason']}) and went on from {start}. "
        f"Lost {duration_text(move['seconds_lost'])}, of which {duration_text(move['work_seconds_lost'])} was "
        f"unsaved work, and {cost}.",
    )


def _move(old: Attempt, new: Attempt, last_save: datetime | None) -> dict[str, Any]:
    """The loss runs from the last work that was kept until the job runs again. Money is accrued, not billed."""
    now, checkpoint = timezone.now(), new.restored
    left_at = old.released_at or now
    kept_until = old.running_at or old.started_at or now
    if checkpoint and checkpoint.attempt_id == old.pk:
        kept_until = max(kept_until, checkpoint.taken_at)
    elif not checkpoint and last_save:  # of its workdir
        kept_until = max(kept_until, last_save)
    # An attempt that ended before it ran is charged whole to the move after it.
    resumed_at = new.running_at or (new.started_at if new.end_reason else None) or now
    worked_until = min(left_at, new.created_at)  # with notice, the replacement is asked for as the job stops
    # After a retry, the wait for its owner was no part of the move.
    waited = max(0, (new.created_at - left_at).total_seconds()) if old.end_reason not in ("reclaimed", "lost") else 0
    cost = _cost(old, kept_until, old.ended_at or now) + _cost(new, new.started_at or now, resumed_at)
    return {
        "attempt": new.number,
        "at": iso(left_at),
        "from": old.place,
        "to": new.place,
        "end_reason": old.end_reason,
        "why": old.detail,
        "checkpoint": checkpoint and checkpoint.number,
        "step": checkpoint and checkpoint.step,
        "workdir": new.restored_workdir and new.restored_workdir.number,
        "seconds_lost": round(max(0, (resumed_at - kept_until).total_seconds() - waited), 1),
        "work_seconds_lost": round(max(0, (worked_until - kept_until).total_seconds()), 1) if old.running_at else 0,
        "money_lost": money_text(cost),
    }


def _cost(attempt: Attempt, start: datetime, end: datetime) -> Decimal:
    """At the attempt's average price so far. Time on owned machines loses no money."""
    if attempt.offer.owned:
        return Decimal(0)
    hours = attempt.hours(attempt.accrued_until or end)
    hourly = attempt.accrued / hours if hours and attempt.accrued else attempt.price_per_hour + attempt.extras_per_hour
    return hourly * Decimal(str(max(0, (end - start).total_seconds()))) / 3600
