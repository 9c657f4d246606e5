"""Asks the router about the offers in our own table, and writes down its answer."""

from typing import Any, NamedTuple

from django.utils import timezone

from accounts.fields import money_text
from pricing import router
from pricing.benches import benched
from pricing.evidence import signals_for
from pricing.models import SPOT, Quote
from pricing.offers import Match, matching, offer_json, why_none
from skyfare.spec import Task

SHOWN = 20  # candidates kept in a quote, besides each provider's best and the cheapest


class Advice(NamedTuple):
    decision: router.Decision
    quote: Quote  # not yet stored
    matches: dict[int, Match]

    @property
    def chosen(self) -> Match | None:
        return self.matches[self.decision.offer.id] if self.decision.offer else None


def advise(task: Task, simulated: bool, job: router.Job, policy: router.Policy, progress: router.Progress) -> Advice:
    matches = {match.offer.pk: match for match in matching(task, simulated, on_demand_only=not job.spot)}
    why_benched = benched()
    offers = [
        router.Offer(
            id=pk,
            provider=match.offer.provider,
            region=match.offer.region,
            zone=match.offer.zone,
            instance_type=match.offer.instance_type,
            market=match.offer.market,
            price_per_hour=match.price_per_hour,
            extras_per_hour=match.extras_per_hour,
            rank=match.candidate.rank,
            unavailable=_unavailable(match, task.num_nodes) or why_benched(match.offer),
        )
        for pk, match in matches.items()
    ]
    signals = signals_for([match.offer for match in matches.values()])
    decision = router.decide(job, offers, signals, policy, progress, timezone.now())
    quote = Quote(
        action=decision.action,
        reason=decision.reason if matches else why_none(task, simulated),
        simulated=simulated,
        candidates=[_candidate_json(each, matches[each.offer.id], simulated) for each in _shown(decision)],
        notes=[] if job.spot else _spot_saving(task, decision),
    )
    return Advice(decision, quote, matches)


def _unavailable(match: Match, nodes: int) -> str:
    offer, ceiling = match.offer, match.candidate.resources.max_hourly_cost
    if ceiling and offer.price_per_hour > ceiling:
        return f"over the max_hourly_cost of ${ceiling:.2f}"
    if offer.available is not None and offer.available < nodes:
        return f"only {offer.available} of {nodes} machines are to be had" if offer.available else "sold out"
    return offer.blocked


def _shown(decision: router.Decision) -> list[router.Candidate]:
    ranked = decision.candidates
    best = {each.offer.provider: each.offer.id for each in reversed(ranked)}
    cheapest = min(ranked, key=lambda each: each.offer.price_per_hour, default=None)
    return [
        each for place, each in enumerate(ranked) if place < SHOWN or each.offer.id in best.values() or each is cheapest
    ]


def _candidate_json(candidate: router.Candidate, match: Match, simulated: bool) -> dict[str, Any]:
    return {
        **offer_json(match.offer, simulated, match.offer.seen_at, match.price_per_hour),
        "offer_id": match.offer.pk,
        "expected_cost": money_text(candidate.expected_cost),
        "eligible": candidate.eligible,
        "selected": candidate.selected,
        "reasons": list(candidate.reasons),
    }


def _spot_saving(task: Task, decision: router.Decision) -> list[str]:
    spot = [each.offer for each in decision.candidates if each.offer.market == SPOT and not each.offer.unavailable]
    price = min((offer.price_per_hour for offer in spot), default=None)
    silent = all(candidate.resources.use_spot is None for candidate in task.candidates)
    if not (silent and price and decision.offer and price < decision.offer.price_per_hour):
        return []
    saving = 1 - price / decision.offer.price_per_hour
    return [f"Spot would cost ${price:.2f}/hr and save {saving:.0%}: add `use_spot: true`, or pass --cloud cheapest."]


def quote_json(quote: Quote) -> dict[str, Any]:
    return {name: getattr(quote, name) for name in ("action", "reason", "simulated", "candidates", "notes")}
