"""Reads an account's prices into our own table, writing only what has changed."""

import logging
import time
from collections import defaultdict
from collections.abc import Callable, Iterable, Sequence
from datetime import datetime, timedelta
from decimal import Decimal
from typing import Any

from django.db import transaction
from django.db.models import Max
from django.dispatch import Signal as DjangoSignal
from django.utils import timezone

from core.money import to_millionths
from pricing import capacity
from pricing.models import CoolDown, Evidence, Offer, PriceChange, Sighting
from providers import calls
from providers.base import Listing, Provider, Reservation, Signal
from providers.errors import ProviderError
from providers.leases import leased
from providers.models import CloudAccount
from providers.registry import provider_for
from skyfare.errors import SkyfareError

CATALOG_EVERY = timedelta(hours=1)
CATALOG_RETRY = timedelta(minutes=10)
BATCH = 500
FIELDS = tuple(Listing.__dataclass_fields__)
RISK = ("obtainability", "reclaims_per_hour", "blocked")
log = logging.getLogger(__name__)

polled = DjangoSignal()  # account
# Each gives the ids of offers that are in use or waited for.
wanted_sources: list[Callable[[], Iterable[int]]] = []


def poll(account_id: int) -> None:
    """A cloud that hangs keeps its own account's lease, and one thread."""
    with leased(CloudAccount, account_id) as lease:
        if not lease:
            return
        account = CloudAccount.objects.get(pk=account_id)
        whole = account.catalog_due_at <= timezone.now()
        try:
            problems = _read(account, provider_for(account), whole)
        except (ProviderError, SkyfareError) as error:
            problems = [str(error)]
        except Exception as error:
            log.exception("Polling %s failed", account)
            problems = [f"The poll failed with {type(error).__name__}. See the server's log."]
        changes: dict[str, Any] = {"polled_at": timezone.now()}
        if whole:
            pause = CATALOG_RETRY if problems else CATALOG_EVERY
            changes["catalog_due_at"] = timezone.now() + (pause if account.offers.exists() else timedelta(0))
        if whole or problems or account.catalog_due_at > timezone.now() + CATALOG_RETRY:
            changes["poll_problem"] = "\n".join(problems[:10])
        CloudAccount.objects.filter(pk=account_id, lease=lease).update(**changes)
    polled.send(CloudAccount, account=account)


def poll_now(account_id: int) -> None:
    """Read the whole catalog, after any poll that is under way."""
    while True:
        with leased(CloudAccount, account_id) as lease:
            if lease:
                asked_at = timezone.now()
                CloudAccount.objects.filter(pk=account_id).update(catalog_due_at=asked_at)
                break
        time.sleep(0.5)
    while not CloudAccount.objects.filter(pk=account_id, polled_at__gte=asked_at).exists():
        poll(account_id)
        time.sleep(0.1)


def _read(account: CloudAccount, provider: Provider, whole: bool) -> list[str]:
    if whole and (regions := account.settings.get("regions")):
        account.offers.filter(listed=True).exclude(region__in=regions).update(listed=False)
    table = _Table(account)
    wanted_ids = {pk for source in wanted_sources for pk in source()}
    asked_at = timezone.now()
    prices = provider.catalog() if whole else provider.prices(table.listings(), table.listings(wanted_ids))
    problems = [*prices.problems, *table.store(prices.listings, asked_at)]
    if prices.capacity is not None:
        capacity.record(account.pk, prices.capacity, asked_at)
    try:
        table.store_signals(provider.signals(table.listings(), table.listings(wanted_ids)), whole)
    except ProviderError as error:
        problems.append(f"Signals: {error}")
    reservations: list[Reservation] = []
    with calls.optional("capacity reservations"):
        reservations += provider.reservations(table.regions())
    table.store_reservations(reservations)
    return problems


@transaction.atomic
def replace_offers(account: CloudAccount, listings: Sequence[Listing]) -> list[str]:
    """Start a market afresh, forgetting what we had learnt about the one before."""
    _lock(account)
    account.offers.update(listed=False, obtainability=None, reclaims_per_hour=None, blocked="")
    CoolDown.objects.filter(account=account).delete()
    Evidence.objects.filter(offer__account=account).delete()
    problems = _Table(account).store(listings, timezone.now())
    polled.send(CloudAccount, account=account)
    return problems


def is_plausible(listing: Listing, pricing: str) -> bool:
    """On a market, the cheapest GPU-hour costs a few cents and the most expensive machine a few hundred dollars."""
    price = listing.price_per_hour
    if not isinstance(price, Decimal) or not price.is_finite():
        return False
    floor = 0 if pricing == "internal" else max(Decimal("0.001"), Decimal("0.005") * listing.count)
    return floor <= price <= (50_000 if pricing == "simulated" else 1_000)  # a simulated hour may be sped up


class _Table:
    """An account's offers, as plain rows."""

    def __init__(self, account: CloudAccount) -> None:
        self.account, self._newest = account, _newest_sighting(account)
        self.rows = {_key(row): row for row in account.offers.values("pk", "sighting_id", "listed", *FIELDS, *RISK)}

    def listings(self, only: set[int] | None = None) -> list[Listing]:
        rows = (row for row in self.rows.values() if row["listed"] and (only is None or row["pk"] in only))
        return [Listing(*(row[name] for name in FIELDS)) for row in rows]

    def regions(self) -> list[str]:
        return sorted({row["region"] for row in self.rows.values() if row["listed"]})

    def store_reservations(self, reservations: Sequence[Reservation]) -> None:
        """Placing a run lowers an offer's figure meanwhile, so the rows that we hold may not have the present one."""
        room = {each[:2]: each.free for each in sorted(reservations, key=lambda each: each.free) if each.free > 0}
        offers = self.account.offers.filter(market="on-demand")
        for place in room.keys() | set(offers.filter(reserved__gt=0).values_list("zone", "instance_type")):
            offers.filter(zone=place[0], instance_type=place[1]).update(reserved=room.get(place, 0))

    def store(self, listings: Sequence[Listing], now: datetime) -> list[str]:
        seen, rejected = {}, []
        for listing in listings:
            if is_plausible(listing, self.account.descriptor.pricing):
                fresh = {name: getattr(listing, name) for name in FIELDS} | {"listed": True}
                fresh |= {name: to_millionths(value) for name, value in fresh.items() if isinstance(value, Decimal)}
                seen[_key(fresh)] = fresh
            else:
                rejected.append(f"{listing.instance_type} in {listing.zone} at {listing.price_per_hour}")
        with transaction.atomic():
            _lock(self.account)
            # A market that was replaced while this reading was under way is newer than it.
            if seen and _newest_sighting(self.account) == self._newest:
                self._write(seen, self._sight(seen, now), now)
        if not rejected:
            return []
        return [f"Left out {len(rejected)} prices that cannot be right, such as {rejected[0]}."]

    def _sight(self, seen: dict[Any, Any], now: datetime) -> int:
        """Give the seen offers one sighting, and leave the others their old times, by moving as few as we can."""
        groups: dict[int, tuple[list[Any], list[Any]]] = defaultdict(lambda: ([], []))
        for key, row in self.rows.items():
            groups[row["sighting_id"]][key not in seen].append(row)
        largest = max(groups, key=lambda pk: len(groups[pk][0]) - len(groups[pk][1]), default=None)
        if largest is None or len(groups[largest][0]) < len(groups[largest][1]):
            current = Sighting.objects.create(account=self.account, seen_at=now).pk
        else:
            current = largest
            if missed := groups[largest][1]:
                before = Sighting.objects.get(pk=largest).seen_at
                _update(missed, sighting_id=Sighting.objects.create(account=self.account, seen_at=before).pk)
            Sighting.objects.filter(pk=largest).update(seen_at=now)
        _update([row for pk, (rows, _) in groups.items() if pk != current for row in rows], sighting_id=current)
        if emptied := [pk for pk, (_, missed) in groups.items() if pk != current and not missed]:
            Sighting.objects.filter(pk__in=emptied, offers=None).delete()
        return current

    def _write(self, seen: dict[Any, dict[str, Any]], sighting: int, now: datetime) -> None:
        new, repriced = [], []
        for key, fresh in seen.items():
            row = self.rows.get(key)
            if row is None:
                new.append(fresh)
            elif changes := {name: value for name, value in fresh.items() if row[name] != value}:
                _update([row], **changes)
                repriced += [row] if "price_per_hour" in changes else []
        made = [Offer(account=self.account, sighting_id=sighting, **fresh) for fresh in new]
        for fresh, offer in zip(new, Offer.objects.bulk_create(made, BATCH), strict=True):
            risk = {name: getattr(offer, name) for name in RISK}
            self.rows[_key(fresh)] = fresh | risk | {"pk": offer.pk, "sighting_id": sighting}
            repriced.append(self.rows[_key(fresh)])
        history = [PriceChange(offer_id=row["pk"], at=now, price_per_hour=row["price_per_hour"]) for row in repriced]
        PriceChange.objects.bulk_create(history, BATCH)

    def store_signals(self, signals: Sequence[Signal], whole: bool) -> None:
        """A figure stands until the cloud gives another. A block is lifted once the cloud stops naming it."""
        by_place = defaultdict(list)
        for signal in signals:
            by_place[signal.region, signal.instance_type, signal.market, signal.zone].append(signal)
        changed = defaultdict(list)
        for row in self.rows.values():
            place = row["region"], row["instance_type"], row["market"]
            said = by_place.get((*place, None), []) + by_place.get((*place, row["zone"]), [])
            risk = {name: row[name] for name in RISK} | ({"blocked": ""} if said or whole else {})
            for signal in said:
                risk |= {name: value for name in RISK if (value := getattr(signal, name)) not in (None, "")}
            if any(row[name] != value for name, value in risk.items()):
                changed[tuple(risk.items())].append(row)
        with transaction.atomic():
            _lock(self.account)
            for values, rows in changed.items():
                _update(rows, **dict(values))


def _lock(account: CloudAccount) -> None:
    """Whatever changes an account's offers takes this first."""
    CloudAccount.objects.select_for_update(no_key=True).get(pk=account.pk)


def _newest_sighting(account: CloudAccount) -> datetime | None:
    return Sighting.objects.filter(account=account).aggregate(at=Max("seen_at"))["at"]


def _key(row: Any) -> tuple[str, str, str, str]:
    return row["provider"], row["zone"], row["instance_type"], row["market"]


def _update(rows: Sequence[Any], **changes: Any) -> None:
    for start in range(0, len(rows), BATCH):
        Offer.objects.filter(pk__in=[row["pk"] for row in rows[start : start + BATCH]]).update(**changes)
    for row in rows:
        row.update(changes)
