"""What the task's limits and its policy forbid, whatever it would save."""

from collections.abc import Sequence
from decimal import Decimal

from pricing.router.types import Job, Offer, Policy, Progress
from skyfare.display import money

QUOTED_OWNED = "the run was quoted your own machines, so it buys none"
WAITS_FOR_OWNED = "the run waits for your own machines"


class Rules:
    def __init__(self, job: Job, offers: Sequence[Offer], policy: Policy, progress: Progress) -> None:
        self.job, self.policy = job, policy
        spot = [offer.work_price for offer in offers if offer.market == "spot" and not self.outside(offer)]
        self.cheapest_spot = min(spot, default=None)  # listed, even if it is sold out
        most = policy.max_reclaims
        self.over_max_reclaims = job.spot and most is not None and progress.reclaims > most
        self.for_deadline = job.deadline is not None and job.duration is not None and policy.upgrade_for_deadline
        self.may_upgrade = policy.mode == "auto-upgrade" or self.for_deadline
        self.budget = None if job.max_cost is None else float(job.max_cost - progress.spent)

    def is_upgrade(self, offer: Offer) -> bool:
        """On-demand that is paid for already, or costs no more than spot, is no upgrade. It suits every policy."""
        if offer.market == "spot" or offer.reserved or offer.owned or not self.job.spot:
            return False
        return self.cheapest_spot is None or offer.work_price > self.cheapest_spot

    def objection(self, offer: Offer, upgrade: bool, cost: float) -> str:
        job, policy = self.job, self.policy
        if outside := self.outside(offer) or offer.ruled_out:
            return outside
        if offer.owned:
            return ""
        if job.owned_only and not self.for_deadline:
            return QUOTED_OWNED
        if offer.market == "spot":
            if not job.spot:
                return "the task asks for on-demand"
            if self.over_max_reclaims:
                return f"the run has had more reclaims than the {policy.max_reclaims} that its policy allows"
        if job.max_price_per_hour is not None and offer.price_per_hour > job.max_price_per_hour:
            return f"over the price limit of {money(job.max_price_per_hour)}/hr"
        if self.budget is not None and (self.budget <= 0 or (job.duration and cost > self.budget)):
            return f"finishing here would pass the cost limit of {money(job.max_cost)}"
        if upgrade and not self.may_upgrade:
            return f"{policy.mode} does not pay more for on-demand"
        premium, spot = policy.max_premium, self.cheapest_spot
        if upgrade and premium and spot and offer.work_price > Decimal(premium) * spot:
            return f"over the policy's premium limit of {float(premium):g} times the spot price"
        return ""

    def outside(self, offer: Offer) -> str:
        if self.policy.clouds and offer.provider not in self.policy.clouds:
            return f"the policy does not allow {offer.provider}"
        if self.policy.regions and offer.region not in self.policy.regions:
            return f"the policy does not allow {offer.region}"
        return ""
