"""Moves that we choose: to a cheaper offer, back to spot or to owned machines, or to on-demand for a deadline.

The new machines are launched on standby while the job works on, so a refusal costs it nothing. Only once the cloud has
granted them is the job told to save.
"""

from collections.abc import Sequence
from datetime import datetime, timedelta

from django.utils import timezone

from core import sql
from jobs.models import Attempt, EndReason, Kind, LaunchState, Phase, Run, State
from jobs.pacing import is_behind
from jobs.runs.ending import relocate, retire
from jobs.runs.routing import choice, placement, pools, queue
from jobs.runs.routing.situation import can_move, wants_spot
from jobs.scheduling import wake
from jobs.storage.history import note
from pricing import evidence
from pricing.models import SPOT
from pricing.quotes import Advice
from providers.access import any_owned

SAVE_SECONDS = 120  # the old machines go as soon as the job has saved
HOMEWARD_SAVE_SECONDS = 600  # nothing presses a move home, so a slow save is not cut short
REVIEW, SIMULATED_REVIEW = timedelta(seconds=60), timedelta(seconds=5)


def watch_standby_and_probes(run: Run, attempts: Sequence[Attempt]) -> None:
    """Ends a probe that has its answer, and hands the job to machines on standby."""
    live = next((each for each in attempts if each.phase == Phase.LIVE), None)
    for attempt in attempts:
        granted = attempt.launch == LaunchState.GRANTED
        if attempt.phase == Phase.PROBE and granted:
            found = f"A probe found capacity for {placement.described(run, attempt)}, and its machines are being ended."
            retire(run, attempt, EndReason.PROBED, found)
            note(run, found)
        elif attempt.phase == Phase.STANDBY and granted and live and _has_worked_on(run, live, attempt):
            retire(
                run, attempt, EndReason.PROBED, f"{attempt.place} had room only after the job had done unsaved work."
            )
        elif attempt.phase == Phase.STANDBY and (granted or not live):
            if attempt.quote:
                placement.keep(run, attempt.quote)
            why = f"Moving to {placement.described(run, attempt)}{f': {run.quote.reason}' if run.quote else ''}."
            if live:
                seconds = HOMEWARD_SAVE_SECONDS if attempt.offer.owned else SAVE_SECONDS
                relocate(run, live, EndReason.MOVED, why, seconds)
            else:
                note(run, why)
            attempt.phase = Phase.LIVE
            attempt.save(update_fields=["phase"])
            wake(run)


def _has_worked_on(run: Run, live: Attempt, standby: Attempt) -> bool:
    """Owned machines may be granted minutes after they were asked for, as when a cluster has to grow."""
    return standby.offer.owned and not can_move(run, live, timezone.now())


def due_for_review(run: Run, attempts: Sequence[Attempt], now: datetime) -> bool:
    """The router is asked whether a running job should move about once for each poll of prices."""
    live = next(each for each in attempts if each.phase == Phase.LIVE)
    if run.state != State.RUNNING or (run.review_at and run.review_at > now) or not _might_move(run, live):
        return False
    run.review_at = now + (SIMULATED_REVIEW if run.simulated else REVIEW)
    sql.save(run, "review_at")
    trying = any(each.phase in (Phase.STANDBY, Phase.PROBE) for each in attempts)
    return not (trying or (not run.task.deadline and is_behind())) and can_move(run, live, now)


def _might_move(run: Run, live: Attempt) -> bool:
    if live.offer.owned:
        return bool(run.task.deadline)
    return wants_spot(run) or (run.kind == Kind.JOB and any_owned())


def follow(run: Run, advice: Advice) -> None:
    if not (match := advice.chosen):
        choice.probe(run, advice)
    elif not (choice.refusal(run, match) or queue.would_skip_queue(run, match)) and pools.claim(run, match.offer):
        advice.quote.save()
        placement.place(run, match, Phase.STANDBY, advice.quote)


def record_uptime() -> None:
    """Spot machines that are still ours lengthen their zone's availability window."""
    held = Attempt.objects.filter(ended_at=None, phase=Phase.LIVE, started_at__isnull=False, offer__market=SPOT)
    for offer_id in set(held.values_list("offer", flat=True)):
        evidence.still_up(offer_id)
