"""Which offers are current, which of them suit a task's hardware, and how their prices have moved."""

from collections import defaultdict
from collections.abc import Collection, Sequence
from dataclasses import dataclass
from datetime import datetime, timedelta
from decimal import Decimal
from typing import Any

from django.db.models import F, Q, QuerySet
from django.utils import timezone

from accounts.models import User
from core.money import money_text, to_millionths
from core.times import iso
from pricing.models import SPOT, Offer
from providers.access import hidden_from
from providers.models import SANDBOX
from skyfare.spec import Candidate, Task, review, units
from skyfare.spec.accelerators import Accelerator

STALE_AFTER = timedelta(hours=3)  # catalogs are read hourly, so this allows for two failed reads
HOURS_PER_MONTH = 730
HISTORY = timedelta(days=30)


@dataclass(frozen=True, slots=True)
class Match:
    """An offer that answers one of a task's alternatives. Prices are for all nodes together."""

    offer: Any  # a row of `current`
    index: int
    candidate: Candidate
    price_per_hour: Decimal
    extras_per_hour: Decimal

    @property
    def hourly_cost(self) -> Decimal:
        """What a cloud would bill."""
        return Decimal(0) if self.offer.owned else self.price_per_hour + self.extras_per_hour


def current(simulated: bool) -> QuerySet[Offer]:
    """With `seen_at`. Simulated offers and real ones are never listed together."""
    sandbox = Q(account__cloud=SANDBOX) | Q(account__in_sandbox=True)
    return Offer.objects.filter(  # type: ignore[no-redef]  # the model declares it for its readers
        sandbox if simulated else ~sandbox,
        listed=True,
        account__enabled=True,
        sighting__seen_at__gt=timezone.now() - STALE_AFTER,
    ).annotate(seen_at=F("sighting__seen_at"))


def shown_to(user: User, simulated: bool) -> QuerySet[Offer]:
    return current(simulated).exclude(account__in=hidden_from(user))


def _open_to(task: Task, simulated: bool) -> QuerySet[Offer]:
    return current(simulated).filter(account__name=task.account) if task.account else current(simulated)


def same_pool(offer: Offer) -> frozenset[int]:
    """The ids of this offer in every account. They all draw on the same machines."""
    names = ("accelerator", "count", "provider", "region", "instance_type", "market")
    alike = Offer.objects.filter(**{name: getattr(offer, name) for name in names})
    same_zone = Q(zone_id=offer.zone_id) if offer.zone_id else Q(zone=offer.zone)
    return frozenset(alike.filter(same_zone).values_list("pk", flat=True))


def with_gpus(accelerator: Accelerator) -> Q:
    return Q(accelerator__in=accelerator.cards(), count__gte=accelerator.count)


def matching(task: Task, simulated: bool, *, on_demand_only: bool = False) -> list[Match]:
    """Each offer once, under the first alternative that it answers."""
    matches: dict[int, Match] = {}
    for index, candidate in review.usable(task):
        resources = candidate.resources
        offers = _hardware(_open_to(task, simulated), candidate)
        for offer in offers:
            if offer.market == SPOT and resources.use_spot is False and not on_demand_only:
                continue  # another alternative allows spot, and this one does not
            disk = 0 if offer.max_disk_gb else offer.disk_price_per_gb_month * candidate.disk_gb / HOURS_PER_MONTH
            extras = to_millionths((offer.address_price_per_hour + disk) * task.num_nodes)
            matches.setdefault(offer.pk, Match(offer, index, candidate, offer.price_per_hour * task.num_nodes, extras))
    return list(matches.values())


def _hardware(offers: QuerySet[Offer], candidate: Candidate) -> list[Offer]:
    resources = candidate.resources
    named = {"provider": candidate.cloud, "region": candidate.region, "zone": candidate.zone}
    named["instance_type"] = resources.instance_type
    offers = offers.filter(**{f"{field}__iexact": value for field, value in named.items() if value})
    if isinstance(resources.image_id, dict):
        offers = offers.filter(region__in=resources.image_id)
    if resources.disk_size:
        offers = offers.filter(Q(max_disk_gb=None) | Q(max_disk_gb__gte=candidate.disk_gb))
    if candidate.accelerator:
        return _smallest(list(offers.filter(with_gpus(candidate.accelerator))), candidate)
    found = _smallest(list(offers.filter(count=0)), candidate)
    if not found and (resources.instance_type or not offers.filter(count=0).exists()):
        return _smallest(list(offers), candidate)
    return found


def _smallest(offers: Sequence[Offer], candidate: Candidate) -> list[Offer]:
    """A larger machine answers only where no cloud lists the size asked for, so a stock-out never doubles the bill.

    Each owned pool is sized by itself: its shapes neither hide a cloud's machines nor are hidden by them.
    """
    groups: dict[tuple[int, str] | None, list[Offer]] = defaultdict(list)
    for offer in offers:
        groups[(offer.account_id, offer.zone) if offer.owned else None].append(offer)
    smallest = []
    for pool, group in groups.items():
        found = _sized(group, candidate)
        fewest = min((offer.count for offer in found), default=0)
        found = [offer for offer in found if offer.count == fewest]
        # A pool's price is no guide to the least that will do, and a larger share of its cores would crowd others out.
        smallest += sorted(found, key=lambda offer: (offer.cpus, offer.memory_gb))[:1] if pool and not fewest else found
    return smallest


def _sized(offers: Sequence[Offer], candidate: Candidate) -> list[Offer]:
    """`cpus: 8` means exactly eight where such a machine is listed, and else the next size up."""
    resources = candidate.resources
    wants = [("cpus", units.count(resources.cpus))] if resources.cpus else []
    wants += [("memory_gb", units.gigabytes(resources.memory))] if resources.memory else []
    for field, amount in wants:
        offers = [offer for offer in offers if not 0 < getattr(offer, field) < amount.value]
    for field, amount in wants:
        if not amount.or_more:
            least = min((size for offer in offers if (size := getattr(offer, field))), default=0)
            offers = [offer for offer in offers if getattr(offer, field) in (0, least)]
    return list(offers)


def why_none(task: Task, simulated: bool, barred: Collection[int] = ()) -> str:
    """Why no offer suits the task's hardware, with what is listed outside the `barred` accounts."""
    offers, where = _open_to(task, simulated), f" in the account {task.account}" if task.account else ""
    if barred and not offers.exclude(account__in=barred).exists():
        return "No machines are open to this team. An admin can choose who may use which with `skyfare clouds teams`."
    offers = offers.exclude(account__in=barred)
    if not offers.exists():
        fix = "Wait for the next poll, or see what is wrong with `skyfare clouds check`."
        return f"There are no current prices{where}. {fix}"
    candidate = review.usable(task)[0][1]
    asked = {"GPUs": candidate.accelerator and f"{candidate.accelerator.name}:{candidate.accelerator.count:g}"}
    asked |= {name: getattr(candidate, name) for name in ("cloud", "region", "zone")}
    asked |= {name: getattr(candidate.resources, name) for name in ("instance_type", "cpus", "memory", "disk_size")}
    message = f"No offer{where} has {', '.join(f'{name} {value}' for name, value in asked.items() if value)}."
    if candidate.accelerator:
        listed = offers.filter(accelerator__in=candidate.accelerator.cards())
        if sizes := sorted(set(listed.values_list("accelerator", "count", "provider"))):
            return f"{message} Listed now: {', '.join(f'{gpu}:{count} on {cloud}' for gpu, count, cloud in sizes)}."
    return f"{message} See what is listed with `skyfare offers`."


def price_history(offer: Offer) -> list[tuple[datetime, Decimal]]:
    """Its changes, oldest first, beginning with the price that was in force at the start."""
    start, changes = timezone.now() - HISTORY, offer.history.values_list("at", "price_per_hour")
    before = [(start, price) for _, price in changes.filter(at__lte=start).order_by("-at")[:1]]
    return before + list(changes.filter(at__gt=start).order_by("at"))


def offer_json(offer: Offer, simulated: bool, seen_at: datetime, price: Decimal | None = None) -> dict[str, Any]:
    return {
        "provider": offer.provider,
        "region": offer.region,
        "zone": offer.zone,
        "instance_type": offer.instance_type,
        "accelerator": offer.accelerator or None,
        "count": offer.count,
        "market": offer.market,
        "price_per_hour": money_text(offer.price_per_hour if price is None else price),
        "seen_at": iso(seen_at),
        "simulated": simulated,
        "internal": offer.owned,
    }
