"""What the router is told and what it answers. Money is in USD for the whole job, all nodes together."""

from collections.abc import Sequence
from dataclasses import dataclass
from datetime import datetime, timedelta
from decimal import Decimal
from typing import Literal

from providers.base import Market

Mode = Literal["fail-fast", "wait-for-spot", "auto-upgrade"]
Action = Literal["launch", "stay", "wait", "stop", "probe"]


@dataclass(frozen=True, slots=True)
class Job:
    spot: bool = True  # False means on-demand only
    duration: timedelta | None = None  # of the work alone, where it is known
    restart: timedelta = timedelta(minutes=6)  # from a launch to the first useful step
    save_every: timedelta = timedelta(minutes=10)  # the most work that a reclaim can undo
    max_price_per_hour: Decimal | None = None
    max_cost: Decimal | None = None


@dataclass(frozen=True, slots=True)
class Offer:
    """An offer whose hardware suits the job."""

    id: int  # the caller's own, unique within one call
    provider: str
    region: str
    zone: str
    instance_type: str
    market: Market
    price_per_hour: Decimal
    extras_per_hour: Decimal = Decimal(0)  # disks and addresses
    rank: int = 0  # its place in the task's `ordered` list; a lower rank wins at any price
    unavailable: str = ""  # why it cannot be launched now: benched, sold out, no quota


@dataclass(frozen=True, slots=True)
class Signal:
    """What is known of one offer's risk. None means nothing."""

    obtainability: float | None = None  # the chance of getting the machines now
    reclaims_per_hour: float | None = None


@dataclass(frozen=True, slots=True)
class Policy:
    mode: Mode = "wait-for-spot"
    wait: timedelta = timedelta(0)  # for spot, before upgrading or failing
    max_reclaims: int | None = None  # after this many, spot is given up
    max_premium: float | None = None  # on-demand may cost this many times the cheapest listed spot offer
    clouds: frozenset[str] = frozenset()  # empty allows all
    regions: frozenset[str] = frozenset()


@dataclass(frozen=True, slots=True)
class Progress:
    done: timedelta = timedelta(0)  # of the job's duration
    spent: Decimal = Decimal(0)
    running_on: int | None = None  # the id of the offer held now
    waiting_since: datetime | None = None
    reclaims: int = 0
    reclaimed_from: int | None = None  # the id of the offer that the last attempt lost


@dataclass(frozen=True, slots=True)
class Candidate:
    offer: Offer
    expected_cost: Decimal  # to finish; for one hour of work where the duration is unknown
    eligible: bool  # it could be launched now
    selected: bool
    reasons: tuple[str, ...]


@dataclass(frozen=True, slots=True)
class Decision:
    action: Action
    reason: str
    offer: Offer | None = None  # to launch, stay on or probe
    candidates: Sequence[Candidate] = ()  # every offer, best first
    give_up: bool = False  # with `stop`: waiting will not help or is not allowed, so the run fails
