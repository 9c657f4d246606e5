"""How often nodes call and costs accrue, which slows as the fleet grows, and what a busy server does to a notice."""

import time
from datetime import datetime, timedelta

from django.utils import timezone

from jobs import pulses
from jobs.models import EndReason, Node, Phase

_fleet = (float("-inf"), 0)
_slowdown = 1
CALM_AFTER = timedelta(seconds=30)
QUICKEST_HEARTBEAT = 3
GOLDEN = (5**0.5 - 1) / 2  # the fractions of its multiples lie evenly, however many there are


def fleet_size() -> int:
    """How many nodes are live, as of the last ten seconds. Their calls and accrual slow down as it grows."""
    global _fleet, _slowdown
    if time.monotonic() - _fleet[0] > 10:
        live = Node.objects.filter(attempt__ended_at=None).exclude(attempt__phase=Phase.RELEASED)
        _fleet = time.monotonic(), live.count()
        _slowdown = 4 if is_behind() else 1
    return _fleet[1]


def _crowd() -> int:
    """On a server that is behind, nodes call as if there were more of them, to leave room for those that move."""
    return fleet_size() * _slowdown


def heartbeat_seconds() -> float:
    return min(120, max(QUICKEST_HEARTBEAT, _crowd() / 40))


def until_heartbeat(node_id: int, cycle: float) -> float:
    """Each node has its own place in the cycle, so a fleet that connects together, as after a restart, spreads out."""
    return max(QUICKEST_HEARTBEAT, (node_id * GOLDEN * cycle - time.time()) % cycle)


def log_seconds() -> float:
    """Between one node's pieces of log. A piece that is large, or the last, does not wait."""
    return min(300, _crowd() / 20)


def progress_seconds() -> float:
    """Between one node's reports of its step, and of its GPUs' use."""
    return min(600, max(3, _crowd() / 10))


def pause_seconds() -> float:
    """How long a node should put off a routine call, so that notices, saves and replacements have the server."""
    return log_seconds() if is_behind() else 0


def calm_seconds() -> float:
    """The least time between two looks at machines that are only silent, as many are when the server is behind."""
    return CALM_AFTER.total_seconds() if is_behind() else 0


def is_behind() -> bool:
    """Whether nodes' calls have lately been queueing. Then work that can wait does."""
    behind_at = pulses.last_at(pulses.BEHIND)
    return behind_at is not None and timezone.now() < behind_at + CALM_AFTER


def notice_ends(drain_until: datetime, reason: str) -> datetime:
    """While the server is behind, a node may not have heard its notice, or its save may be in the queue.

    So the time to save starts again from when it was last behind.
    """
    behind_at = pulses.last_at(pulses.BEHIND)
    grace = timedelta(seconds=120 if reason == EndReason.MOVED else 30)
    return max(drain_until, behind_at + grace) if behind_at else drain_until


def accrual_seconds(nodes: int) -> float:
    return min(900, max(2, nodes / 5))


def accrual_interval() -> timedelta:
    return timedelta(seconds=accrual_seconds(fleet_size()))
