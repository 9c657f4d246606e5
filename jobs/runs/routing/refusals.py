"""What a refused launch closes, for how long, and when refusals end a run.

A refusal that the provider understands is about the account, so its cool-down holds for every run. One that it does not
may be about this task alone, such as its image, so only this run leaves that one offer alone.
"""

from collections.abc import Sequence
from datetime import datetime, timedelta
from typing import Any

from django.db.models import Q, QuerySet
from django.utils import timezone

from jobs.models import Attempt, Phase, Run
from jobs.runs.routing import pools
from jobs.scheduling import wake_waiting
from pricing import cooldowns
from pricing.evidence import observe
from pricing.models import Offer
from pricing.quotes import Advice
from providers.errors import BadCredentials, BadRequest, NoCapacity, NoQuota, ProviderError

LONGEST_REST = timedelta(hours=1)
UNEXPLAINED_SECONDS = 60
FULL_POOL_SECONDS = 20  # the end of a run there reopens it sooner
PATIENCE = timedelta(minutes=30)  # for a leaving machine: large ones take many minutes to shut down
# A cloud may go on counting a machine for a little while after it has listed it as gone.
LAG, SIMULATED_LAG = timedelta(minutes=2), timedelta(seconds=2)
WHILE_LEAVING = timedelta(minutes=1)  # between asks. The machine's end brings the next one forward


def record(run: Run, attempt: Attempt, error: ProviderError) -> None:
    """The caller saves the attempt."""
    offer, why = attempt.offer, str(error)
    if isinstance(error, BadRequest):
        earlier = run.attempts.filter(offer=offer, created_at__gte=run.queued_at, rests_until__isnull=False).count()
        rest = timedelta(seconds=error.cooldown_seconds * 2 ** min(earlier, 12))
        attempt.rests_until = timezone.now() + min(rest, LONGEST_REST)
    elif isinstance(error, NoQuota) and error.unit:
        _close_quota(run, attempt, error)
    elif isinstance(error, NoQuota | BadCredentials):
        cooldowns.cool_down(offer, error.scope, error.cooldown_seconds, why)
    elif isinstance(error, NoCapacity) and offer.owned:
        cooldowns.cool_down(offer, "offer", min(error.cooldown_seconds, FULL_POOL_SECONDS), why, size=attempt.num_nodes)
        pools.count_again(offer)
    elif isinstance(error, NoCapacity):
        cooldowns.cool_down(offer, "offer", error.cooldown_seconds, why, size=attempt.num_nodes)
        observe(offer, up=False)
    else:
        cooldowns.cool_down(offer, "offer", UNEXPLAINED_SECONDS, why)


def _close_quota(run: Run, attempt: Attempt, error: NoQuota) -> None:
    offer, now, lag = attempt.offer, timezone.now(), SIMULATED_LAG if run.simulated else LAG
    disk_gb = run.task.candidates[attempt.candidate].disk_gb
    size = cooldowns.amount(error.unit or "", offer, attempt.num_nodes, disk_gb)
    closed = cooldowns.cool_down(offer, error.scope, error.cooldown_seconds, str(error), quota=error.unit, size=size)
    lately = Q(ended_at=None) | Q(ended_at__gt=(attempt.called_at or now) - lag)
    ours = _given_up().filter(lately, offer__account=offer.account_id)
    if causes := [each for each in ours if cooldowns.draws_on(closed, each.offer)]:
        pause = lag / 8 if any(each.ended_at for each in causes) else WHILE_LEAVING
        closed.until, closed.passing = now + pause, True
        closed.save(update_fields=["until", "passing"])


def _given_up() -> QuerySet[Attempt]:
    given_up = Attempt.objects.filter(phase__in=(Phase.DRAINING, Phase.RELEASED), started_at__isnull=False)
    return given_up.select_related("offer").order_by()


def leaving() -> list[Offer]:
    """The offers of our machines that are on their way out, whichever run had them."""
    return [each.offer for each in _given_up().filter(ended_at=None)]


def waits_for_room(run: Run, now: datetime) -> bool:
    """Not for ever: a cloud may fail to end a machine, and in a busy account one is always leaving."""
    return now < (run.seeking_since or now) + PATIENCE


def on_machines_gone(attempt: Attempt, **_: Any) -> None:
    if cooldowns.reopen_quotas(attempt.offer):
        wake_waiting()


def _unexplained(run: Run, attempts: Sequence[Attempt]) -> list[Attempt]:
    return [each for each in attempts if each.rests_until and each.created_at >= run.queued_at]


def resting(run: Run, attempts: Sequence[Attempt], now: datetime) -> dict[int, str]:
    """The offers that this run leaves alone for now, with the reasons."""
    return {each.offer_id: each.detail for each in _unexplained(run, attempts) if (each.rests_until or now) > now}


def rests_end(run: Run, attempts: Sequence[Attempt], now: datetime) -> list[datetime]:
    return [each.rests_until for each in _unexplained(run, attempts) if each.rests_until and each.rests_until > now]


def why_hopeless(run: Run, attempts: Sequence[Attempt], advice: Advice) -> str:
    """A run that never had a machine, and whose request every offer has turned down, is itself at fault."""
    refused = _unexplained(run, attempts)
    if not refused or any(each.started_at for each in attempts):
        return ""
    possible = {each.id for each in advice.decision.candidates.allowed() if not advice.matches[each.id].offer.blocked}
    if not possible or possible - {each.offer_id for each in refused}:
        return ""
    return f"All {len(possible)} offers refused it. " * (len(possible) > 1) + refused[0].detail
