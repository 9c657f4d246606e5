"""One reconcile step for one run: a transaction and, if the router must be asked, a second that acts on its answer."""

from collections.abc import Sequence
from datetime import datetime

from django.utils import timezone

from core import sql
from jobs.extensions import drivers
from jobs.locks import locked
from jobs.models import Attempt, Phase, Run, State
from jobs.pacing import accrual_interval
from jobs.reconciler import migration, monitor
from jobs.runs import limits
from jobs.runs.accrual import accrue
from jobs.runs.ending import finish
from jobs.runs.routing import choice, queue, refusals
from jobs.scheduling import RESEND_AFTER, wake


def reconcile(run_id: int) -> None:
    with locked(run_id) as run:
        now = timezone.now()
        if run.after_id and not run.ended and _waits_for_earlier_stage(run):
            return
        attempts = _attempts(run)
        for attempt in sorted(attempts, key=lambda each: each.number or 0):  # cost records' order: see jobs.locks
            # A migrating run is reconciled many times in a row, and need not accrue each time.
            behind = attempt.accrued_until and attempt.accrued_until <= now - accrual_interval() / 2
            if not attempt.ended_at and (behind or run.task.limits.max_cost):
                accrue(attempt, now)
        for attempt in attempts:
            if attempt.phase == Phase.DRAINING:
                monitor.watch_draining(run, attempt, now)
            if attempt.phase == Phase.KEPT:
                monitor.watch_kept(run, attempt, attempts, now)
        for attempt in attempts:
            if attempt.phase == Phase.LIVE and not run.ended:
                monitor.watch_live(run, attempt, attempts, now)
        next_limit = None if run.ended else limits.enforce(run, attempts, now)
        asks = False
        if not run.ended:
            migration.watch_standby_and_probes(run, attempts)
            if _is_live(attempts):
                asks = migration.due_for_review(run, attempts, now)
            elif run.state in (State.STOPPING, State.STOPPED):
                drivers[run.kind].watch_stopped(run, attempts)
            else:
                asks = not run.held_back  # its sweep wakes it: see jobs.experiments.turns
        elif attempts and attempts[-1].ended_at and not attempts[-1].started_at:  # so no signal told of its end
            queue.offer_room(run)
        run.due_at = _next_due(run, attempts, now, next_limit)
        if asks and not _is_live(attempts):  # in case this process dies before it has the answer
            run.due_at = now + RESEND_AFTER
        sql.save(run, "due_at")
    if asks:
        _route(run, attempts, now, next_limit)


def _route(asked: Run, before: Sequence[Attempt], now: datetime, next_limit: datetime | None) -> None:
    """No lock is held while the router works, so its answer counts only if the run is still as it was."""
    advice, live = choice.advice_for(asked, before), _is_live(before)
    if live and advice.decision.action == "stay" and not advice.decision.probes:
        return
    if not live:
        advice = choice.within_budget(asked, before, advice)
    with locked(asked.pk) as run:
        attempts = _attempts(run)
        if _standing(run, attempts) != _standing(asked, before) or choice.is_gone(run, advice):
            wake(run)
            return
        woken_for, was_waiting = run.due_at, run.state == State.WAITING
        if live:
            migration.follow(run, advice)
        else:
            choice.choose(run, attempts, advice)
        if run.state == State.WAITING and not was_waiting:  # a look that came meanwhile did not see it among them
            wake(run)
        elif woken_for == asked.due_at and not run.ended:
            run.due_at = _next_due(run, attempts, now, next_limit)
            sql.save(run, "due_at")


def _attempts(run: Run) -> list[Attempt]:
    attempts = sql.select(Attempt, "run_id = %s ORDER BY id", run.pk)
    sql.attach(attempts, "offer")
    for attempt in attempts:
        attempt.run = run
    return attempts


def _is_live(attempts: Sequence[Attempt]) -> bool:
    return any(attempt.phase == Phase.LIVE for attempt in attempts)


def _standing(run: Run, attempts: Sequence[Attempt]) -> tuple[object, ...]:
    return run.state, run.queued_at, [(attempt.pk, attempt.phase) for attempt in attempts]


def _waits_for_earlier_stage(run: Run) -> bool:
    """That stage wakes this one when it ends."""
    earlier = Run.objects.get(pk=run.after_id or 0)
    if earlier.state == State.SUCCEEDED or run.state != State.QUEUED:
        run.seeking_since = run.seeking_since or timezone.now()
        run.save(update_fields=["seeking_since"])
        return False
    if earlier.ended:
        finish(run, State.CANCELLED, f"It did not start, because the stage before it, {earlier}, {earlier.state}.")
    else:
        run.due_at = None
        sql.save(run, "due_at")
    return True


def _next_due(run: Run, attempts: Sequence[Attempt], now: datetime, next_limit: datetime | None) -> datetime | None:
    """A run that only waits is due at no time but its own: see jobs.reconciler.waiting."""
    times = [next_limit]
    statement = "SELECT phase, drain_until FROM jobs_attempt WHERE run_id = %s AND ended_at IS NULL"
    open_attempts = sql.execute(statement, run.pk)
    times += [drain_until for phase, drain_until in open_attempts if phase == Phase.DRAINING]
    if open_attempts:
        times.append(now + accrual_interval())
    if not run.ended and all(phase != Phase.LIVE for phase, _ in open_attempts):
        times += refusals.rests_end(run, attempts, now)
    if run.review_at and run.review_at >= now and not run.ended and (run.task.deadline or not open_attempts):
        times.append(run.review_at)
    return min(filter(None, times), default=None)
