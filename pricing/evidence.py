"""What our own launches have shown about each spot offer. Every run adds to it, and every run routes by it."""

from collections.abc import Sequence

from django.db import transaction
from django.utils import timezone

from core import sql
from pricing import router
from pricing.models import SPOT, Evidence, Offer
from pricing.router import survival

NO_RECORD = router.Record()
MAX_IDS = 500  # beyond this many offers, reading all the evidence is quicker than naming them


@transaction.atomic(savepoint=False)
def observe(offer: Offer, *, up: bool) -> None:
    """A launch was granted; or it was refused, or its machines reclaimed."""
    if offer.market != SPOT:
        return
    # In a wave, hundreds of runs bring the same news at once. While one writes it down, the rest need not wait.
    if row := sql.get_unless_locked(Evidence, offer.pk):
        _add(row, up)
    elif not any(each.record.get("up") == up for each in sql.find(Evidence, offer=offer.pk)):
        _add(Evidence.objects.select_for_update().get_or_create(offer=offer)[0], up)


@transaction.atomic
def still_up(offer_id: int) -> None:
    """Machines that we hold are still there. That does not overrule a refusal: a zone can be full and keep them."""
    row = Evidence.objects.select_for_update().filter(offer=offer_id).first()
    if row and router.Record(**row.record).up:
        _add(row, up=True)


def _add(row: Evidence, up: bool) -> None:
    row.record = survival.observe(router.Record(**row.record), survival.hours(timezone.now()), up)._asdict()
    sql.save(row, "record")


def signals_for(offers: Sequence[Offer]) -> dict[int, router.Signal]:
    spot = [offer for offer in offers if offer.market == SPOT]
    rows = sql.find(Evidence) if len(spot) > MAX_IDS else sql.find(Evidence, offer__in=[offer.pk for offer in spot])
    records = {row.pk: router.Record(**row.record) for row in rows}
    return {
        offer.pk: router.Signal(offer.obtainability, offer.reclaims_per_hour, records.get(offer.pk, NO_RECORD))
        for offer in spot
    }


def reclaims_per_hour(offer: Offer) -> float:
    """For a job's hooks, which choose how often to save by it."""
    if signal := signals_for([offer]).get(offer.pk):
        return survival.outlook(signal, survival.hours(timezone.now())).reclaim_rate
    return 0
