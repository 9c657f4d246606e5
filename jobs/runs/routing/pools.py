"""Whether owned machines have room for a run now, and whose turn it is.

A pool is an account's GPUs of one kind in one zone. Its offers are shapes that overlap on the same GPUs. Each says what
was free when it was last polled, so what our own runs have taken and given back since is counted here.
"""

import math
from collections.abc import Sequence
from datetime import datetime, timedelta
from typing import Any

from django.db import transaction
from django.db.models import F, Min, Q
from django.utils import timezone

from accounts.models import Installation
from jobs.models import Attempt, EndReason, Kind, Phase, Run, State, Ticket
from jobs.runs.routing import queue
from jobs.scheduling import wake_waiting
from pricing import cooldowns
from pricing.models import Offer
from pricing.quotes import Room
from pricing.tasks import poll
from providers.access import barred_accounts

FULL = "it is full"
OTHERS_FIRST = "other runs are ahead in the queue for it"
ONE_IS_LEAVING = "a run that has ended is giving its GPUs back"
LEAVES_WITHIN = timedelta(minutes=2)
OVERTAKEN_FOR = timedelta(hours=1)  # by smaller runs. After that, GPUs are kept free until the larger one fits
TAKEN_AWAY = (EndReason.RECLAIMED, EndReason.LOST)  # such an attempt's GPUs may not be there any more


class Pool:
    """Amounts are in GPUs, or in cores where the shapes have no GPU."""

    def __init__(self, offer: Offer, now: datetime) -> None:
        same: Any = Offer.objects.filter(account=offer.account_id, zone=offer.zone, accelerator=offer.accelerator)
        rows = same.annotate(seen_at=F("sighting__seen_at"), capacity=F("account__capacity"))
        self.shapes, self.now = {each.pk: each for each in rows}, now
        self.total: int | None = self.shapes[offer.pk].capacity.get(offer.accelerator)
        seen_at = max(each.seen_at for each in self.shapes.values())
        self.counted = {pk: each for pk, each in self.shapes.items() if each.seen_at == seen_at}
        attempts = Attempt.objects.filter(offer__in=self.shapes).order_by().annotate(kind=F("run__kind"))
        self.open: list[Any] = list(attempts.filter(ended_at=None).exclude(end_reason=EndReason.REFUSED))
        self.taken = [each for each in self.open if not each.started_at or each.started_at > seen_at]
        ended = attempts.filter(ended_at__gt=seen_at, started_at__lte=seen_at).exclude(end_reason__in=TAKEN_AWAY)
        self.freed = self._amount(list(ended))

    def fits(self, offer_id: int, nodes: int, more: int = 0) -> bool:
        """If `more` were free than is. Where the GPUs are on which machine is a guess, and the launch decides."""
        shape, more = self.shapes[offer_id], more + self.freed
        if shape.available is None:
            return True
        if offer_id not in self.counted:  # the machines that had this shape have gone
            return False
        free = max(_size(each) * (each.available or 0) for each in self.counted.values())
        if (free + more - self._amount(self.taken)) // _size(shape) < nodes:
            return False
        whole = sum(_size(self.shapes[each.offer_id]) // _size(shape) * each.num_nodes for each in self.taken)
        return more > 0 or shape.available - whole >= nodes

    def room_for(self, run: Run, offer_id: int) -> Room:
        shape, nodes = self.shapes[offer_id], run.task.num_nodes
        if self.fits(offer_id, nodes):
            return Room() if self._is_its_turn(run, offer_id) else Room(OTHERS_FIRST)
        if self.total and self.total < shape.count * nodes:
            return Room(ruled_out=f"it has only {self.total} of the {shape.count * nodes} GPUs")
        gone_by = {each: (each.released_at or each.drain_until) + LEAVES_WITHIN for each in self.open if _leaves(each)}
        leaving = [each for each, at in gone_by.items() if at > self.now and each.run_id != run.pk]
        more = self._amount(leaving)
        if leaving and self.fits(offer_id, nodes, more) and self._is_its_turn(run, offer_id, more):
            return Room(ONE_IS_LEAVING, reopens_by=max(gone_by[each] for each in leaving))
        return Room(FULL)

    def _is_its_turn(self, run: Run, offer_id: int, more: int = 0) -> bool:
        """A run that has just lost its machines comes first, and one that has machines elsewhere last."""
        if run.state == State.MIGRATING:
            return True
        has_machines = run.state == State.RUNNING
        tickets = Ticket.objects.filter(offers__in=self.shapes).exclude(run=run.pk)
        kinds = tickets.order_by().values_list("offers", "num_nodes").annotate(since=Min("run__queued_at"))
        to_be_freed = self._amount([each for each in self.open if each.kind == Kind.JOB])
        rivals = Q()
        for shape, nodes, since in kinds:
            kept_for = to_be_freed if has_machines or since < self.now - OVERTAKEN_FOR else 0
            if self.fits(shape, nodes, max(more, kept_for)):
                rivals |= Q(offers=shape, num_nodes=nodes)
        if not rivals:
            return True
        ahead = Ticket.objects.filter(rivals).exclude(run=run.pk)
        asked = ahead.values_list("run", "offers", "num_nodes")
        wanted = sum({pk: _size(self.shapes[shape]) * nodes for pk, shape, nodes in asked}.values())
        if self.shapes[offer_id].available is not None and self.fits(offer_id, run.task.num_nodes, more - wanted):
            return True
        return not has_machines and queue.is_first(run, ahead)

    def _amount(self, attempts: Sequence[Attempt]) -> int:
        return sum(_size(self.shapes[each.offer_id]) * each.num_nodes for each in attempts)


def _size(shape: Offer) -> int:
    return shape.count or math.ceil(shape.cpus) or 1


def _leaves(attempt: Attempt) -> bool:
    return attempt.phase in (Phase.DRAINING, Phase.RELEASED) and attempt.end_reason not in TAKEN_AWAY


def rooms(run: Run, offers: Sequence[Offer]) -> dict[int, Room]:
    pools: dict[tuple[int, str, str], Pool] = {}
    found, now = {}, timezone.now()
    for offer in offers:
        if (key := (offer.account_id, offer.zone, offer.accelerator)) not in pools:
            pools[key] = Pool(offer, now)
        found[offer.pk] = pools[key].room_for(run, offer.pk)
    return found


def claim(run: Run, offer: Offer) -> bool:
    """Whether the room that the router saw is still there. If so, it is the run's until the transaction ends."""
    if not offer.owned:
        return True
    list(Installation.objects.select_for_update(no_key=True).values_list("pk"))  # see jobs.locks
    return offer.account_id not in barred_accounts(run.team_id) and rooms(run, [offer])[offer.pk] == Room()


def on_machines_gone(attempt: Attempt, **_: Any) -> None:
    if attempt.offer.owned:
        cooldowns.reopen_full(attempt.offer)
        wake_waiting()
        if attempt.end_reason in TAKEN_AWAY:
            count_again(attempt.offer)


def count_again(offer: Offer) -> None:
    """The pool is not as its last poll said."""
    transaction.on_commit(lambda: poll.apply_async([offer.account_id], expires=60), robust=True)
