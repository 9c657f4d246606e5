"""Offers that sit out after their cloud has refused them."""

from collections.abc import Callable
from datetime import timedelta

from django.utils import timezone

from pricing.models import Bench, Offer
from providers.errors import Scope


def bench(offer: Offer, scope: Scope, seconds: float, reason: str) -> None:
    where: dict[str, object] = {"region": offer.region, "market": offer.market}
    if scope == "offer" or (scope == "family" and not offer.family):
        where = {"offer": offer}
    elif scope == "family":
        where["family"] = offer.family
    elif scope == "account":
        where = {}
    until = timezone.now() + timedelta(seconds=seconds)
    Bench.objects.create(account_id=offer.account_id, until=until, reason=reason, **where)


def benched() -> Callable[[Offer], str]:
    """A function that says why an offer sits out now, or nothing."""
    reasons = {
        (each.account_id, each.offer_id, each.region, each.market, each.family): each.reason
        for each in Bench.objects.filter(until__gt=timezone.now())
    }

    def why(offer: Offer) -> str:
        account, region, market = offer.account_id, offer.region, offer.market
        return (
            reasons.get((account, None, "", "", ""))
            or reasons.get((account, None, region, market, ""))
            or reasons.get((account, None, region, market, offer.family))
            or reasons.get((account, offer.pk, "", "", ""), "")
        )

    return why
