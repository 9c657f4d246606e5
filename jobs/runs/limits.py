"""A task's limits on price, cost and duration."""

from collections.abc import Iterable, Sequence
from datetime import datetime, timedelta
from decimal import Decimal

from jobs.models import Attempt, EndReason, Phase, Run, State
from jobs.runs import accrual
from jobs.runs.ending import SAVE_SECONDS, finish, relocate
from skyfare.display import money
from skyfare.spec import units


def spent(attempts: Sequence[Attempt]) -> Decimal:
    return sum((attempt.accrued for attempt in attempts), Decimal(0))


def time_left(run: Run, attempts: Iterable[Attempt], now: datetime) -> timedelta | None:
    """`max_duration` counts the time on machines since the run was submitted or last retried."""
    if not run.task.limits.max_duration:
        return None
    this_try = (each for each in attempts if each.created_at >= run.queued_at)
    held = ((each.released_at or now) - each.started_at for each in this_try if each.started_at)
    return units.duration(run.task.limits.max_duration) - sum(held, timedelta(0))


def enforce(run: Run, attempts: Sequence[Attempt], now: datetime) -> datetime | None:
    """Stop or move a run that is past a limit. Otherwise, returns when it will reach one."""
    limits, left = run.task.limits, time_left(run, attempts, now)
    reached = ""
    if left is not None and left <= timedelta(0):
        reached = f"Stopped at its duration limit (max_duration) of {limits.max_duration}."
    if limits.max_cost and spent(attempts) >= limits.max_cost:
        reached = f"Stopped at its cost limit (max_cost) of {money(limits.max_cost)}."
    if reached:
        finish(run, State.FAILED, reached, why=EndReason.LIMIT, grace=SAVE_SECONDS)
        return None
    for attempt in attempts:
        price = attempt.offer.price_per_hour * attempt.num_nodes
        paying = attempt.phase == Phase.LIVE and not attempt.is_off and run.state != State.STOPPING
        if paying and limits.max_price_per_hour and price > limits.max_price_per_hour and not attempt.offer.owned:
            why = f"The price on {attempt.place} rose to {money(price)}/hr, over the price limit."
            relocate(run, attempt, EndReason.LIMIT, why, SAVE_SECONDS)
    hourly = accrual.hourly(attempts)
    has_machines = any(each.started_at and not each.ended_at for each in attempts)
    waits = [left] if left is not None and has_machines else []
    if limits.max_cost and hourly:
        waits.append(timedelta(hours=min(24, float((limits.max_cost - spent(attempts)) / hourly))))
    return now + min(waits) if waits else None
