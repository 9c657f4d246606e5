"""Creates the attempt and node rows for the offer that the router chose."""

import secrets

from django.db.models import F
from django.db.models.functions import Greatest
from django.utils import timezone

from core import sql
from jobs.models import Attempt, Node, Phase, Run, State
from jobs.scheduling import wake_cloud
from pricing.models import Offer, Quote
from pricing.offers import Match
from skyfare.display import money


def place(run: Run, match: Match, phase: Phase, quote: Quote | None = None) -> Attempt:
    """Rule 1: the rows and the key are committed before any worker calls the cloud."""
    attempt = Attempt(
        run=run,
        key=f"skyfare-{secrets.token_hex(8)}",
        phase=phase,
        quote=quote,
        offer=match.offer,
        candidate=match.index,
        num_nodes=run.task.num_nodes,
        price_per_hour=match.price_per_hour,
        extras_per_hour=match.extras_per_hour,
        reserved=match.offer.reserved >= run.task.num_nodes,
        price_seen_at=match.offer.seen_at,
        created_at=max(timezone.now(), run.queued_at),  # counts toward this try even if our clock is behind
    )
    sql.insert(attempt)
    if attempt.reserved:  # so that the next run does not count on the same room before the next poll
        Offer.objects.filter(pk=match.offer.pk).update(reserved=Greatest(F("reserved") - attempt.num_nodes, 0))
    sql.insert_missing([Node(attempt=attempt, rank=rank) for rank in range(attempt.num_nodes)])
    wake_cloud(attempt, can_wait=run.state == State.WAITING)
    return attempt


def keep(run: Run, quote: Quote) -> None:
    """Stores the quote as the run's latest."""
    if quote.pk is None:
        sql.insert(quote)
    run.quote = quote
    sql.save(run, "quote")


def described(run: Run, attempt: Attempt) -> str:
    price = f"{money(attempt.price_per_hour)}/hr{' (internal)' * attempt.offer.owned}{' (simulated)' * run.simulated}"
    return f"{attempt.offer.instance_type} ({attempt.offer.terms}) on {attempt.place} at {price}"


def sentence(reason: str) -> str:
    return f"{reason[:1].upper()}{reason[1:].rstrip('.')}."
