"""What our own launches have shown about each offer, blended with its cloud's word."""

from collections import defaultdict
from collections.abc import Sequence
from datetime import timedelta

from django.db.models import Count, Sum
from django.utils import timezone

from pricing import router
from pricing.models import Observation, Offer

MEMORY = timedelta(days=3)
PRIOR_HOURS = 10  # the cloud's own rate counts for this many hours of ours


def observe(offer: Offer, kind: Observation.Kind, held_seconds: float = 0) -> None:
    Observation.objects.create(offer=offer, kind=kind, held_seconds=held_seconds)


def signals_for(offers: Sequence[Offer]) -> dict[int, router.Signal]:
    counts: dict[int, dict[str, int]] = defaultdict(lambda: defaultdict(int))
    hours: dict[int, float] = defaultdict(float)
    recent = Observation.objects.filter(at__gt=timezone.now() - MEMORY).values_list("offer_id", "kind")
    for pk, kind, count, seconds in recent.annotate(Count("pk"), Sum("held_seconds")):
        counts[pk][kind] = count
        hours[pk] += seconds / 3600
    signals = {}
    for offer in offers:
        chance, rate = offer.obtainability, offer.reclaims_per_hour
        if seen := counts.get(offer.pk):
            chance = ((1 if chance is None else chance) + seen["launched"]) / (1 + seen["launched"] + seen["refused"])
            rate = ((rate or 0) * PRIOR_HOURS + seen["reclaimed"]) / (PRIOR_HOURS + hours[offer.pk])
        signals[offer.pk] = router.Signal(obtainability=chance, reclaims_per_hour=rate)
    return signals
