"""Owned machines cost nothing more to use. When may a job buy a cloud's instead, and when should it come back?"""

from collections.abc import Sequence
from datetime import datetime
from typing import NamedTuple

from pricing.router.costs import Option
from pricing.router.deadlines import time_left
from pricing.router.rules import WAITS_FOR_OWNED, Rules
from pricing.router.speeds import OVER_TIME, TOO_SLOW
from pricing.router.types import HOUR, Job, Progress


class Hold(NamedTuple):
    """The job buys nothing for now."""

    until: datetime | None


def hold_back_clouds(options: Sequence[Option], rules: Rules, progress: Progress, now: datetime) -> Hold | None:
    """Rules the clouds out for as long as the job should wait for owned machines."""
    job, wait = rules.job, rules.policy.wait_for_owned
    owned = [each for each in options if each.offer.owned and not each.objection]
    clouds = [each for each in options if not (each.offer.owned or each.objection)]
    ends = []
    if job.owned_only:
        if not owned and any(each.offer.owned and each.objection in (TOO_SLOW, OVER_TIME) for each in options):
            return None
    elif not owned or progress.in_a_cloud:
        return None
    else:
        least = min(each.cost for each in owned)
        clouds = [each for each in clouds if each.cost >= least]  # the others save more in egress than they cost
        ends += [] if wait is None else [(progress.waiting_since or now) + wait]
    if rules.for_deadline and (sure := [each for each in clouds if not each.outlook]):
        slack, net = time_left(job, progress, now, min(sure, key=lambda each: each.cost).offer.speed)
        ends.append(now + slack - net)
    until = min(ends, default=None)
    if not clouds or (until and until <= now):
        return None
    for option in clouds:
        option.objection, option.open = WAITS_FOR_OWNED, False
    return Hold(until)


def worth_coming_home(
    held: Option, options: Sequence[Option], job: Job, progress: Progress, left: float, margin: float, now: datetime
) -> list[Option]:
    """The owned offers on which the rest of the job would cost clearly less, and still be safely in time."""
    handover = held.price * held.offer.speed * (job.handover / HOUR) / left

    def in_time(option: Option) -> bool:
        if not (job.deadline and job.duration is not None):
            return True
        slack, net = time_left(job, progress, now, option.offer.speed)
        return slack >= net

    return [
        each
        for each in options
        if each.offer.owned
        and each.rate + handover < held.rate * (1 - margin)
        and each.offer.rank <= held.offer.rank
        and in_time(each)
    ]
