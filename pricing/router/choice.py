"""The router's one entry point."""

from collections.abc import Mapping, Sequence
from datetime import datetime, timedelta
from decimal import Decimal

from pricing.router.types import Candidate, Decision, Job, Offer, Policy, Progress, Signal

HOUR = timedelta(hours=1)
NO_SIGNAL = Signal()
REFUSAL_HOURS = 1 / 60  # what a refused launch wastes


def decide(
    job: Job, offers: Sequence[Offer], signals: Mapping[int, Signal], policy: Policy, progress: Progress, now: datetime
) -> Decision:
    """What the job should do now. `signals` is keyed by offer id and may leave offers out."""
    hours = 1.0 if job.duration is None else max((job.duration - progress.done) / HOUR, 0.0)
    cost = {offer.id: _expected_cost(job, offer, signals.get(offer.id, NO_SIGNAL), hours) for offer in offers}
    listed_spot = min(
        (o.price_per_hour for o in offers if o.market == "spot" and not _outside(o, policy)), default=None
    )
    worn_out = policy.max_reclaims is not None and progress.reclaims > policy.max_reclaims
    waited = now - (progress.waiting_since or now) >= policy.wait

    def bargain(offer: Offer) -> bool:
        return listed_spot is not None and offer.price_per_hour <= listed_spot

    def forbidden(offer: Offer) -> str:
        if outside := _outside(offer, policy):
            return outside
        if offer.market == "spot" and not job.spot:
            return "the task asks for on-demand"
        if offer.market == "spot" and worn_out:
            return f"the policy gives up spot after {policy.max_reclaims} reclaims"
        if job.max_price_per_hour is not None and offer.price_per_hour > job.max_price_per_hour:
            return f"over the limit of ${job.max_price_per_hour:.2f}/hr"
        if job.max_cost is not None and progress.spent + (cost[offer.id] if job.duration else 0) > job.max_cost:
            return f"it would pass the cost limit of ${job.max_cost:.2f}"
        if offer.market == "on-demand" and job.spot and not bargain(offer):
            if policy.mode != "auto-upgrade":
                return f"{policy.mode} does not pay for on-demand"
            if policy.max_premium and listed_spot and offer.price_per_hour / listed_spot > policy.max_premium:
                return f"over {policy.max_premium:g} times the spot price, the most that the policy pays"
        return ""

    barred = {offer.id: forbidden(offer) or offer.unavailable for offer in offers}
    upgrades = [o for o in offers if job.spot and not barred[o.id] and o.market == "on-demand" and not bargain(o)]
    spot_fits = sum(not why for why in barred.values()) > len(upgrades)
    if spot_fits or not (waited or worn_out):
        barred |= {o.id: "on-demand is the fallback for when no spot offer fits" for o in upgrades}

    def order(o: Offer) -> tuple:
        lost = o.id == progress.reclaimed_from
        return bool(barred[o.id]), lost, o.rank, cost[o.id], o.price_per_hour, o.provider, o.zone, o.instance_type, o.id

    ranked = sorted(offers, key=order)
    held = next((o for o in offers if o.id == progress.running_on), None)
    best = held or (ranked[0] if ranked and not barred[ranked[0].id] else None)

    def reason(offer: Offer) -> str:
        if offer is held:
            return "the job is running here"
        if best is None or barred[offer.id]:
            return barred[offer.id]
        if offer is best:
            return "no spot offer fits" if offer in upgrades else "the lowest expected cost to finish"
        if offer.id == progress.reclaimed_from:
            return "it has just reclaimed this run"
        if offer.rank > best.rank:
            return "later in the task's order of preference"
        if offer.price_per_hour < best.price_per_hour:
            return "its price is lower, but disks, reclaims and refusals make it dearer to finish on"
        return f"expected to cost ${cost[offer.id] - cost[best.id]:.2f} more"

    candidates = [Candidate(o, cost[o.id], not barred[o.id], o is best, (reason(o),)) for o in ranked]
    if progress.running_on is not None:
        return Decision("stay", "the job is running", held, candidates)
    if best:
        return Decision("launch", reason(best), best, candidates)
    why = "no offer matches the task"
    if ranked:
        nearest = min(ranked, key=lambda o: (bool(forbidden(o)), o.price_per_hour))
        why = f"no offer fits; {nearest.provider} {nearest.instance_type} in {nearest.zone}: {barred[nearest.id]}"
    if (policy.mode == "fail-fast" and waited) or (job.spot and worn_out and policy.mode != "auto-upgrade"):
        return Decision("stop", why, None, candidates, give_up=True)
    return Decision("wait", why, None, candidates)


def _outside(offer: Offer, policy: Policy) -> str:
    if policy.clouds and offer.provider not in policy.clouds:
        return f"the policy does not allow {offer.provider}"
    if policy.regions and offer.region not in policy.regions:
        return f"the policy does not allow {offer.region}"
    return ""


def _expected_cost(job: Job, offer: Offer, signal: Signal, hours: float) -> Decimal:
    reclaims = (signal.reclaims_per_hour or 0) * hours if offer.market == "spot" else 0
    chance = 1 if signal.obtainability is None else max(signal.obtainability, 0.05)
    launch = job.restart / HOUR + REFUSAL_HOURS * (1 / chance - 1)
    paid = hours + launch + reclaims * (launch + job.save_every / HOUR / 2)
    return round((offer.price_per_hour + offer.extras_per_hour) * Decimal(paid), 4)
