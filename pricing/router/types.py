"""What the router is told and what it answers. Money is in USD for the whole job, all nodes together."""

from dataclasses import dataclass
from datetime import datetime, timedelta
from decimal import Decimal
from typing import Literal, NamedTuple

from providers.base import Market

Mode = Literal["fail-fast", "wait-for-spot", "auto-upgrade"]
Action = Literal["launch", "stay", "wait", "stop"]

HOUR = timedelta(hours=1)  # the unit of time inside the router


@dataclass(frozen=True, slots=True)
class Job:
    spot: bool = True  # False means on-demand only
    duration: timedelta | None = None  # of the work alone at speed 1, where it is known
    deadline: datetime | None = None  # it counts only with a duration
    restart: timedelta = timedelta(minutes=6)  # from a launch to the first useful step
    refusal: timedelta = timedelta(minutes=1)  # what a refused launch wastes
    probe: timedelta = timedelta(minutes=1)  # what a probe that gets machines is billed for
    handover: timedelta = timedelta(minutes=1)  # for which a cloud still bills a job that is coming home
    at_risk: timedelta = timedelta(minutes=10)  # the most work that a reclaim can undo
    time_limit: timedelta | None = None  # how much longer it may hold machines
    max_price_per_hour: Decimal | None = None
    max_cost: Decimal | None = None
    owned_only: bool = False  # it was quoted owned machines, and buys others only for its deadline


class Offer(NamedTuple):
    """An offer whose hardware suits the job."""

    id: int  # the caller's own, unique within one call
    provider: str
    region: str
    zone: str
    instance_type: str
    market: Market
    price_per_hour: Decimal
    extras_per_hour: Decimal = Decimal(0)  # disks, addresses and the egress of periodic saves
    dataset_egress: Decimal = Decimal(0)  # for each launch here
    checkpoint_egress: Decimal = Decimal(0)  # for bringing the latest checkpoint here
    latency_ms: float = 0  # to the dataset's bucket
    rank: int = 0  # its place in the task's `ordered` list; a lower rank wins at any price
    unavailable: str = ""  # why it cannot be launched now: in a cool-down, sold out, no quota
    ruled_out: str = ""  # why this job may not have it, by a rule of the caller's
    reopens_by: datetime | None = None  # set if it is unavailable only until a machine of ours has left
    reserved: bool = False  # its price is paid whether or not the job runs there
    speed: float = 1  # the hours of the job's duration that it does in an hour
    owned: bool = False  # its price is then zero, whatever its internal rate
    internal_per_hour: Decimal = Decimal(0)  # that rate, which only breaks ties

    @property
    def work_price(self) -> Decimal:
        """For an hour of the job's duration."""
        return self.price_per_hour if self.speed == 1 else self.price_per_hour / Decimal(self.speed)


class Record(NamedTuple):
    """All that launches, refusals and reclaims have shown about one spot offer. The three sums fade with age."""

    at: float = 0  # the last look, in hours since 1970
    up: bool = False  # whether it had machines then
    age: float = 0  # for how many hours it had been so
    up_hours: float = 0
    seen_hours: float = 0
    drops: float = 0


class Signal(NamedTuple):
    """What is known of one offer's risk: its cloud's figures, where it gave any, and our own record."""

    obtainability: float | None = None  # the chance of getting the machines now
    reclaims_per_hour: float | None = None
    record: Record = Record()


@dataclass(frozen=True, slots=True)
class Policy:
    mode: Mode = "wait-for-spot"
    wait: timedelta = timedelta(0)  # for spot, before upgrading or failing
    max_reclaims: int | None = None  # one more, and spot is given up
    max_premium: Decimal | None = None  # on-demand may cost this many times the cheapest listed spot offer
    clouds: frozenset[str] = frozenset()  # empty allows all
    regions: frozenset[str] = frozenset()
    upgrade_for_deadline: bool = True
    return_to_spot: bool = True
    move_to_save: bool = True
    probe: bool = True
    use_slack: bool = False  # `auto-upgrade` waits for spot while a deadline is safe
    wait_for_owned: timedelta | None = timedelta(0)  # before going to a cloud. None is for as long as it takes
    come_home: bool = True


# What a task gets if it may use spot and names no policy. The benchmark's `skyfare` rows run under it.
DEFAULT_POLICY = Policy("auto-upgrade", use_slack=True)


@dataclass(frozen=True, slots=True)
class Progress:
    done: timedelta = timedelta(0)  # of the job's duration
    spent: Decimal = Decimal(0)
    spent_on_probes: Decimal = Decimal(0)
    waiting_since: datetime | None = None
    reclaims: int = 0
    reclaimed_from: frozenset[int] = frozenset()  # the offer that has just reclaimed the job, in every account
    running_on: int | None = None  # the id of the offer held now
    reserved: bool = False  # the machines held now are in a capacity reservation
    movable: bool = False  # it would take its work along
    moved_at: datetime | None = None  # when it went on after its last move by choice
    refused_moves: int = 0  # in the last ten minutes
    in_a_cloud: bool = False  # its latest machines are, or were, a cloud's
    home_after: datetime | None = None  # it lost owned machines, and does not move back before this


@dataclass(frozen=True, slots=True)
class Candidate:
    offer: Offer
    expected_cost: Decimal  # to finish; for one hour of work where the duration is unknown
    eligible: bool  # it could be launched now
    selected: bool
    reasons: tuple[str, ...]
    expected_seconds: int | None = None  # to finish, where the duration is known
