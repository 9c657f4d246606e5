"""Asks the router about the offers in our own table, and writes down its answer."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from datetime import datetime
from decimal import Decimal
from functools import cache
from typing import Any, NamedTuple

from django.utils import timezone

from core.money import money_text
from pricing import confirmations, router, transfers
from pricing.cooldowns import CoolDowns, draws_on
from pricing.evidence import signals_for
from pricing.models import SPOT, CoolDown, Offer, Quote
from pricing.offers import Match, matching, offer_json, why_none
from pricing.router.reasons import deadline_notes
from pricing.shared_offers import shared_matching
from pricing.speeds import Speeds
from pricing.transfers import JobData, Place
from providers.descriptors import describe
from providers.registry import why_unstoppable
from skyfare.display import money
from skyfare.spec import Task

SHOWN = 20  # candidates kept in a quote, besides each provider's and each GPU's best and the cheapest
MAX_AWAITED = 50
OURS_LEAVING = "a machine of ours that is leaving still fills the quota, which is asked again once it has gone"


class Room(NamedTuple):
    """Whether an owned offer can take a run. The fields are those of `router.Offer`."""

    unavailable: str = ""
    ruled_out: str = ""
    reopens_by: datetime | None = None


@dataclass(frozen=True)
class Situation:
    """A run as the router should see it."""

    job: router.Job
    policy: router.Policy
    progress: router.Progress
    data: JobData = field(default_factory=JobData)
    home: Place | None = None  # a region to try before any other
    taken: Mapping[int, int] = field(default_factory=dict)  # machines launched on each offer since it was polled
    max_gpus: int | None = None  # that its team may hold
    crowding: Mapping[str, int] = field(default_factory=dict)  # spot in a zone with fewer comes first
    resting: Mapping[int, str] = field(default_factory=dict)  # offers that have refused this run, with the reasons
    leaving: Callable[[], Sequence[Offer]] | None = None  # our machines on their way out, if it may wait for their room
    speeds: Speeds = field(default_factory=Speeds)
    barred: frozenset[int] = frozenset()  # the accounts that its team may not use
    rooms: Callable[[Sequence[Offer]], Mapping[int, Room]] = lambda offers: {}


class Advice(NamedTuple):
    decision: router.Decision
    quote: Quote  # not yet stored
    matches: dict[int, Match]
    resting: Mapping[int, str]
    taken: Mapping[int, int]

    @property
    def chosen(self) -> Match | None:
        """What to launch."""
        offer = self.decision.offer
        return self.matches[offer.id] if offer and self.decision.action == "launch" else None

    @property
    def buys_nothing(self) -> bool:
        """It is for owned machines, now or after a wait."""
        return self.chosen.offer.owned if self.chosen else self.decision.candidates.allows_only_owned()

    def awaited(self) -> list[int]:
        """The best of the offers that lack only capacity. A run keeps no place at a pool that has turned it down."""
        lacking = self.decision.candidates.lacking_capacity()
        return [offer.id for offer in lacking if not (offer.owned and offer.id in self.resting)][:MAX_AWAITED]


def advise(task: Task, simulated: bool, situation: Situation, *, shared: bool = False) -> Advice:
    """`shared` is for a run that will ask again, as others like it will."""
    job, find = situation.job, shared_matching if shared else matching
    found = find(task, simulated, on_demand_only=not job.spot)
    matches = {match.offer.pk: match for match in found if match.offer.account_id not in situation.barred}
    unsuited = {pk: why for pk, match in matches.items() if (why := _unsuited(task, match))}
    # With nothing else they stay, and their provider's refusal ends the run with the fix.
    matches = {pk: match for pk, match in matches.items() if pk not in unsuited} or matches
    signals = signals_for([match.offer for match in matches.values()])
    offers = _priced(matches, task.num_nodes, situation)
    decision = router.decide(job, offers, signals, situation.policy, situation.progress, timezone.now())
    ranked = decision.candidates.offers()
    shown = [decision.candidates[place] for place in _shown(ranked, matches)]
    notes = deadline_notes(decision.slack, job, situation.policy)
    quote = Quote(
        action=decision.action,
        reason=decision.reason if matches else why_none(task, simulated, situation.barred),
        simulated=simulated,
        candidates=[
            _candidate_json(each, matches[each.offer.id], task.num_nodes, simulated, situation.speeds) for each in shown
        ],
        notes=[
            *dict.fromkeys(unsuited.values()),
            *situation.speeds.notes(matches[each.offer.id].offer for each in shown),
            *(notes if job.spot else _spot_saving(task, decision.offer, ranked)),
        ],
    )
    return Advice(decision, quote, matches, situation.resting, situation.taken)


def _unsuited(task: Task, match: Match) -> str:
    """Why a host that others share would refuse the task."""
    offer = match.offer
    if not (offer.owned and describe(offer.provider).shares_hosts):
        return ""
    image, cannot = match.candidate.image_in(offer.region) or "", f"{offer.provider}/{offer.region} cannot run it"
    if image.startswith("docker:"):
        return ""
    if image and not image.startswith("skypilot:"):
        return f"{cannot}, because its machines boot no image. Name a container: docker:IMAGE."
    if outside := [path for path in task.file_mounts if path.startswith("/")]:
        return f"{cannot}, because it puts files at {outside[0]}. Use a path that begins with ~/, or a container."
    return ""


def _priced(matches: dict[int, Match], nodes: int, situation: Situation) -> list[router.Offer]:
    data, home, cooldowns = situation.data, situation.home, CoolDowns()
    is_passing = _passing_test(situation)
    costs = cache(data.costs)
    measured = transfers.measured_ms(data.dataset) if data.dataset else {}
    last_rank = max((match.candidate.rank for match in matches.values()), default=0)
    most_crowded = max(situation.crowding.values(), default=0)
    candidates = {match.index: match.candidate for match in matches.values()}
    disks = {index: each.disk_gb for index, each in candidates.items()}
    rooms = situation.rooms([match.offer for match in matches.values() if match.offer.owned])
    offers = []
    for pk, match in matches.items():
        offer = match.offer
        place = Place(offer.provider, offer.region)
        dataset, checkpoint, saves = costs(place)
        latency = transfers.estimated_ms(data.dataset, place) if data.dataset else 0
        room = rooms.get(pk)
        lack = room.unavailable if room else _lack(offer.available, situation.taken.get(pk, 0), nodes)
        refusal = offer.blocked or situation.resting.get(pk, "")
        barred = lack or refusal
        closed = cooldowns.closing(offer, nodes, disks[match.index])
        soon = closed and not barred and all(map(is_passing, closed))
        crowd = situation.crowding.get(offer.zone_id or offer.zone, 0) if offer.market == SPOT else most_crowded
        offers.append(
            router.Offer(
                *(pk, offer.provider, offer.region, offer.zone, offer.instance_type, offer.market),
                price_per_hour=match.price_per_hour,
                extras_per_hour=match.extras_per_hour + saves,
                dataset_egress=dataset,
                checkpoint_egress=checkpoint,
                latency_ms=measured.get((offer.provider, offer.zone), latency),
                rank=match.candidate.rank + (last_rank + 1) * (bool(home and place != home) + crowd),
                unavailable=OURS_LEAVING if soon else barred or (closed[0].reason if closed else ""),
                reopens_by=max(each.until for each in closed) if soon else None,
                reserved=offer.reserved >= nodes,
                ruled_out=_ruled_out(match, nodes, situation.max_gpus),
                speed=situation.speeds.of(offer),
            )
        )
        if room:
            offers[-1] = _paid_for(offers[-1], match, room._replace(reopens_by=None) if refusal else room, saves)
    return offers


def _paid_for(offer: router.Offer, match: Match, room: Room, saves: Decimal) -> router.Offer:
    return offer._replace(
        owned=True,
        internal_per_hour=offer.price_per_hour,
        price_per_hour=Decimal(0),
        extras_per_hour=saves,
        rank=match.candidate.rank,
        ruled_out=offer.ruled_out or room.ruled_out,
        reopens_by=room.reopens_by,
    )


def _passing_test(situation: Situation) -> Callable[[CoolDown], bool]:
    """Whether a cool-down is for a quota in which our own leaving machines are about to make room."""
    if situation.leaving is None:
        return lambda cooldown: False
    leaving = cache(situation.leaving)

    @cache
    def is_passing(cooldown: CoolDown) -> bool:
        return cooldown.passing or (bool(cooldown.quota) and any(draws_on(cooldown, each) for each in leaving()))

    return is_passing


def _ruled_out(match: Match, nodes: int, max_gpus: int | None) -> str:
    if max_gpus is not None and match.offer.count * nodes > max_gpus:
        return f"more than the team's cap of {max_gpus} GPUs"
    autostop = match.candidate.resources.autostop
    if autostop and autostop.stops and why_unstoppable(match.offer.provider, match.offer.market):
        return "its machines cannot be stopped, as autostop would need"
    ceiling = None if match.offer.owned else match.candidate.resources.max_hourly_cost
    return f"over the max_hourly_cost of {money(ceiling)}" if ceiling and match.offer.price_per_hour > ceiling else ""


def _lack(available: int | None, taken: int, nodes: int) -> str:
    if available is None or available - taken >= nodes:
        return ""
    return f"only {available - taken} of {nodes} machines are available" if available > taken else "sold out"


def _shown(ranked: list[router.Offer], matches: dict[int, Match]) -> list[int]:
    places = range(len(ranked))
    best = {ranked[place].provider: place for place in reversed(places)}
    offers = [matches[each.id].offer for each in ranked]
    by_gpu = {(offers[place].accelerator, offers[place].count): place for place in reversed(places)}
    cheapest = [min(places, key=lambda place: ranked[place].price_per_hour)] if ranked else []
    return sorted({*places[:SHOWN], *best.values(), *by_gpu.values(), *cheapest})


def _candidate_json(
    candidate: router.Candidate, match: Match, nodes: int, simulated: bool, speeds: Speeds
) -> dict[str, Any]:
    hours = (
        Decimal(candidate.expected_seconds) / 3600 if candidate.expected_seconds else 1 / Decimal(candidate.offer.speed)
    )
    return {
        **offer_json(match.offer, simulated, match.offer.seen_at, match.price_per_hour),
        "offer_id": match.offer.pk,
        "num_nodes": nodes,
        "expected_cost": money_text(candidate.expected_cost),
        "expected_internal": money_text(round(match.price_per_hour * hours, 4)) if match.offer.owned else None,
        "expected_seconds": candidate.expected_seconds,
        "speed": candidate.offer.speed,
        "speed_from": speeds.source if speeds.find(match.offer) else None,
        "in_stock": not candidate.offer.unavailable,
        "eligible": candidate.eligible,
        "selected": candidate.selected,
        "reasons": list(candidate.reasons),
    }


def _spot_saving(task: Task, chosen: router.Offer | None, offers: list[router.Offer]) -> list[str]:
    open_spot = (each for each in offers if each.market == SPOT and not each.unavailable)
    spot = min(open_spot, key=lambda each: each.work_price, default=None)
    silent = all(candidate.resources.use_spot is None for candidate in task.candidates)
    if not (silent and spot and chosen and 0 < spot.work_price < chosen.work_price):
        return []
    price, saving = spot.price_per_hour, 1 - spot.work_price / chosen.work_price
    return [f"Spot would cost {money(price)}/hr and save {saving:.0%}: add `use_spot: true`, or pass --cloud cheapest."]


def selected(quote: Quote) -> dict[str, Any] | None:
    return next((each for each in quote.candidates if each["selected"]), None)


def quote_json(quote: Quote) -> dict[str, Any]:
    shown = {name: getattr(quote, name) for name in ("action", "reason", "simulated", "candidates", "notes")}
    return {**shown, "confirmation": confirmations.of(selected(quote))}
