"""Accrues an attempt's cost: its time multiplied by the prices that applied, while its cloud charges for it."""

from collections.abc import Iterable, Sequence
from datetime import UTC, datetime, time, timedelta
from decimal import Decimal

from django.utils import timezone

from core import sql
from core.money import to_millionths
from jobs.extensions import attempt_accrued
from jobs.models import Attempt, Power
from pricing.models import PriceChange
from providers.base import Machine

# A booting machine starts to cost without our doing anything. If its cloud cannot be asked again in this time, or the
# server is down, it is taken to have started.
BOOTING_BELIEVED = timedelta(seconds=30)
CHANGES = "offer_id = %s AND at > %s AND at > %s AND at < %s ORDER BY at"
LAST_CHANGE = "offer_id = %s AND at > %s AND at <= %s ORDER BY at DESC LIMIT 1"


def accrue(attempt: Attempt, until: datetime) -> None:
    """Charge the time since the last call, cut at each change of rate and at each midnight. Needs the run's lock."""
    start = attempt.accrued_until
    if start is None or until <= start:
        return
    known = attempt.offer_id, attempt.price_seen_at, start
    changes = [(each.at, each.price_per_hour) for each in sql.select(PriceChange, CHANGES, *known, until)]
    price = next((each.price_per_hour for each in sql.select(PriceChange, LAST_CHANGE, *known)), None)
    while start < until:
        midnight = datetime.combine(start.date() + timedelta(days=1), time(), UTC)
        end = min(until, midnight, changes[0][0] if changes else until)
        believed = attempt.unbilled_until is None or start < attempt.unbilled_until
        end = min(end, attempt.unbilled_until or end) if believed else end
        share = 0 if attempt.is_off else 1 - Decimal(attempt.unbilled_nodes * believed) / attempt.num_nodes
        machines = attempt.price_per_hour if price is None else price * attempt.num_nodes
        hourly = _disks(attempt) if attempt.is_off else machines * share + attempt.extras_per_hour
        amount = to_millionths(hourly * Decimal(str((end - start).total_seconds())) / 3600)
        attempt.accrued += 0 if attempt.offer.owned else amount  # an internal amount is in the cost record alone
        attempt_accrued.send(Attempt, attempt=attempt, start=start, end=end, amount=amount, share=float(share))
        while changes and changes[0][0] <= end:
            price = changes.pop(0)[1]
        start = end
    attempt.accrued_until = until
    sql.save(attempt, "accrued", "accrued_until")


def note_states(attempt: Attempt, machines: Sequence[Machine], at: datetime) -> None:
    """From `at`, machines in a state that their cloud does not charge for accrue only their disks and addresses.

    The caller saves the attempt.
    """
    free = attempt.offer.account.descriptor.unbilled_states
    unlisted = (attempt.num_nodes - len(machines)) * attempt.sighted
    states = [state for state in [*(each.state for each in machines), *["gone"] * unlisted] if state in free]
    if states or attempt.unbilled_nodes:
        accrue(attempt, at)
        attempt.unbilled_nodes = min(len(states), attempt.num_nodes)
        attempt.unbilled_until = max(at, timezone.now()) + BOOTING_BELIEVED if "pending" in states else None


def _disks(attempt: Attempt) -> Decimal:
    return max(Decimal(0), attempt.extras_per_hour - attempt.offer.address_price_per_hour * attempt.num_nodes)


def hourly_cost(attempt: Attempt) -> Decimal:
    """A stopped cluster pays for its disks alone. Machines that are being launched or started count in full."""
    if attempt.offer.owned:
        return Decimal(0)
    if attempt.power == Power.STOPPED:
        return _disks(attempt)
    return attempt.offer.price_per_hour * attempt.num_nodes + attempt.extras_per_hour


def hourly(attempts: Iterable[Attempt]) -> Decimal:
    """Of those that have machines."""
    return sum((hourly_cost(each) for each in attempts if each.started_at and not each.ended_at), Decimal(0))
