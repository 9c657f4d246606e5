"""Deadlines and time limits, where the offers do the job at different speeds."""

from collections.abc import Sequence
from datetime import datetime

from pricing.router.costs import Option, work_left
from pricing.router.deadlines import time_left
from pricing.router.types import Job, Progress

TOO_SLOW = "too slow for the deadline"
OVER_TIME = "too slow for the duration limit"


def rule_out_slow(options: Sequence[Option], job: Job, progress: Progress, now: datetime) -> None:
    """The fastest that the job may have is never ruled out: late is better than never."""
    allowed = [each for each in options if not each.objection]
    fastest = max((each.offer.speed for each in allowed), default=1)
    for option in allowed if job.duration is not None else ():
        if option.offer.speed < fastest and (why := _why_too_slow(option, job, progress, now)):
            option.objection, option.open = why, False


def _why_too_slow(option: Option, job: Job, progress: Progress, now: datetime) -> str:
    held = option.offer.id == progress.running_on
    start = job.restart * (not held)
    if job.deadline:
        slack, net = time_left(job, progress, now, option.offer.speed)
        if slack < (net if option.outlook and not held else start):  # new spot must have room for a reclaim too
            return TOO_SLOW
    needs = start + work_left(job, progress) / option.offer.speed
    return OVER_TIME if job.time_limit is not None and needs > job.time_limit else ""


def net_speed(options: Sequence[Option]) -> float:
    """That of the offer which the safety net would buy."""
    allowed = [each for each in options if not each.objection]
    on_demand = [each for each in allowed if not each.outlook and (each.open or not each.offer.owned)]
    if on_demand:
        return min(on_demand, key=lambda each: (not each.open, each.offer.rank, each.cost)).offer.speed
    return max((each.offer.speed for each in allowed or options), default=1)
