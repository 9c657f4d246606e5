"""Drives a sweep: gives its runs their turns, and keeps all of them together within its limits.

Only this module gives a run a turn, under the sweep's lock. So while that is held, the number of runs that have one can
only fall. A run that is held back is never due, and nothing reads it until it is first in line.
"""

from collections.abc import Sequence
from datetime import datetime, timedelta
from decimal import Decimal
from typing import Any

from django.db.models import Exists, OuterRef, Q, QuerySet, Sum
from django.utils import timezone

from jobs.experiments import halving
from jobs.locks import locked_sweep
from jobs.models import Attempt, EndReason, Phase, Run, State, Sweep
from jobs.runs import accrual
from jobs.runs.ending import SAVE_SECONDS, end_unstarted, finish, release
from jobs.runs.routing.situation import RESTART, SIMULATED_RESTART
from jobs.scheduling import RESEND_AFTER, send
from skyfare.display import money

BATCH = 50  # runs in one transaction
# For the limit to be noticed, the jobs to save and their machines to go.
STOPPING, SIMULATED_STOPPING = timedelta(seconds=60), timedelta(seconds=7)
HOUR = timedelta(hours=1)


def wake(sweep_id: int) -> None:
    """Only a message, because the sweep's lock comes before a run's. If it is lost, beat comes within seconds."""
    send("drive_sweep", "short", sweep_id)


def on_run_changed(run: Run, **_: Any) -> None:
    if run.sweep_id and run.ended and not run.held_back:
        wake(run.sweep_id)


def on_machines_gone(attempt: Attempt, **_: Any) -> None:
    on_run_changed(attempt.run)


def drive_all() -> None:
    for pk in Sweep.objects.filter(due_at__isnull=False).values_list("pk", flat=True):
        wake(pk)


def drive(sweep_id: int) -> None:
    with locked_sweep(sweep_id) as sweep:
        if sweep is None or sweep.due_at is None:
            return
        busy, held = _busy(sweep), sweep.runs.filter(ended_at=None, held_back=True)
        waiting = held.exists()
        room = (sweep.max_parallel or busy + BATCH) - busy
        if sweep.max_cost and not sweep.used_up:
            affordable = _affordable(sweep, sweep.max_cost)
            if affordable is None or (waiting and not (busy or affordable)):
                sweep.used_up = True
                sweep.save(update_fields=["used_up"])
            room = min(room, (affordable or 0) - busy)
        if sweep.used_up:
            changed = _stop_at_limit(sweep)
        else:
            # Both lock runs, and only stopping takes further locks: see jobs.locks.
            if waiting and room > 0:  # no faster than the router takes them, or a large sweep would fill its queue
                unrouted = sweep.runs.filter(ended_at=None, held_back=False, state=State.QUEUED).count()
                _give_turns(held, min(room, BATCH - unrouted))
            changed = halving.stop_losers(sweep, BATCH) if sweep.halve_from else 0
        if changed >= BATCH:
            wake(sweep.pk)
        elif not (busy or waiting):
            sweep.due_at = None
            sweep.save(update_fields=["due_at"])


def _open_attempts(sweep: Sweep) -> QuerySet[Attempt]:
    """With Exists, the database starts from the few open attempts and not from the sweep's runs."""
    return Attempt.objects.filter(Exists(sweep.runs.filter(pk=OuterRef("run"))), ended_at=None)


def _busy(sweep: Sweep) -> int:
    """A run takes a place from its turn until its last machine is gone, so a reclaim or a move frees none."""
    # In this order: a run that ends between the two queries is then counted, with or without machines.
    with_turn = set(sweep.runs.filter(ended_at=None, held_back=False).values_list("pk", flat=True))
    return len(with_turn | set(_open_attempts(sweep).values_list("run", flat=True)))


def _give_turns(held: QuerySet[Run], room: int) -> None:
    now = timezone.now()
    first = list(held.order_by("queued_at", "pk").values_list("pk", flat=True)[: max(room, 0)])
    turn = {"held_back": False, "seeking_since": now, "reason": "Its turn in its sweep has come."}
    held.filter(pk__in=first).update(**turn, due_at=now + RESEND_AFTER)
    for pk in first:
        send("reconsider", "short", pk)


def spending(sweep: Sweep) -> tuple[Decimal, list[Attempt]]:
    """What all its attempts have cost up to this moment, and those that are open."""
    now, attempts = timezone.now(), list(_open_attempts(sweep).select_related("offer"))
    closed = Attempt.objects.filter(run__sweep=sweep).exclude(pk__in=[each.pk for each in attempts])
    spent = closed.aggregate(sum=Sum("accrued"))["sum"] or Decimal(0)
    return spent + sum(_cost_until(each, now) for each in attempts), attempts


def _cost_until(attempt: Attempt, now: datetime) -> Decimal:
    """Accrual lags, by minutes in a large fleet and for as long as the server was down."""
    lag = max(now - (attempt.accrued_until or now), timedelta(0))
    return attempt.accrued + accrual.hourly_cost(attempt) * Decimal(lag / HOUR)


def cost_to_stop(hourly: Decimal, simulated: bool) -> Decimal:
    return hourly * Decimal((SIMULATED_STOPPING if simulated else STOPPING) / HOUR)


def cost_to_start(hourly: Decimal, simulated: bool) -> Decimal:
    """And to stop again."""
    return hourly * Decimal((SIMULATED_RESTART if simulated else RESTART) / HOUR) + cost_to_stop(hourly, simulated)


def _affordable(sweep: Sweep, max_cost: Decimal) -> int | None:
    """How many runs may be under way: those on owned machines, and as many more as the rest would pay a start for.

    None if it only just pays for stopping those there are.
    """
    spent, attempts = spending(sweep)
    prices = [accrual.hourly_cost(each) for each in attempts]
    if spent + cost_to_stop(sum(prices, Decimal(0)), sweep.simulated) >= max_cost:
        return None
    start = cost_to_start(max([sweep.quoted_per_hour, *prices]), sweep.simulated)
    free = {attempt.run_id for attempt in attempts} - {each.run_id for each in attempts if not each.offer.owned}
    return len(free) + max(int((max_cost - spent) / start), int(not spent)) if start else 2**31


def _stop_at_limit(sweep: Sweep) -> int:
    limit = f"its sweep's cost limit of {money(sweep.max_cost)}"
    fix = "`skyfare retry --experiment NAME --max-cost X` goes on with a higher one."
    kept = _open_attempts(sweep).filter(phase=Phase.KEPT).values("run")
    started = _locked(sweep.runs.filter(Q(ended_at=None, held_back=False) | Q(pk__in=kept)), BATCH)
    for run in started:
        if not run.ended:
            finish(run, State.FAILED, f"Stopped at {limit}. {fix}", why=EndReason.LIMIT, grace=SAVE_SECONDS)
        for attempt in run.attempts.filter(phase=Phase.KEPT):
            release(run, attempt)
    if started:
        wake(sweep.pk)
        return len(started)
    held = _locked(sweep.runs.filter(ended_at=None, held_back=True), BATCH * 4)
    end_unstarted(held, State.FAILED, f"Not started, because of {limit}. {fix}")
    return len(held)


def _locked(runs: QuerySet[Run], most: int) -> Sequence[Run]:
    return list(runs.select_for_update(no_key=True).order_by("pk")[:most])
