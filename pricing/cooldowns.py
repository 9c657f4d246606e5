"""Offers that are skipped for a while after their cloud has refused them."""

from collections import defaultdict
from collections.abc import Callable
from datetime import datetime, timedelta

from django.utils import timezone

from core import sql
from pricing.models import CoolDown, Offer
from providers.errors import Scope, Unit
from skyfare.spec.resources import DEFAULT_DISK_GB

COLUMNS: dict[Scope, tuple[str, ...]] = {
    "offer": (),
    "family": ("provider", "region", "market", "family"),
    "market": ("provider", "region", "market"),
    "region": ("provider", "region"),
    "account": ("provider",),  # the sandbox is one account for several clouds
}


def amount(unit: str, offer: Offer, nodes: int, disk_gb: int) -> float:
    """How much of a quota's unit a launch takes."""
    return nodes * {"gpus": offer.count, "cpus": offer.cpus, "disk": disk_gb}.get(unit, 1)


def cool_down(
    offer: Offer, scope: Scope, seconds: float, reason: str, *, quota: Unit | None = None, size: float = 0
) -> CoolDown:
    """Launches that take less than `size` stay open. It is in the quota's unit, or else in machines."""
    scope = "offer" if scope == "family" and not offer.family else scope
    return CoolDown.objects.create(
        account_id=offer.account_id,
        offer=offer if scope == "offer" else None,
        until=timezone.now() + timedelta(seconds=seconds),
        reason=reason,
        quota=quota or "",
        size=size,
        **{name: getattr(offer, name) for name in COLUMNS[scope]},
    )


def draws_on(cooldown: CoolDown, offer: Offer) -> bool:
    """Whether machines of this offer count against the quota that was refused. Markets may share one."""
    return (
        bool(cooldown.quota)
        and cooldown.account_id == offer.account_id
        and cooldown.offer_id in (None, offer.pk)
        and all(getattr(cooldown, name) in ("", getattr(offer, name)) for name in ("provider", "region", "family"))
        and amount(cooldown.quota, offer, 1, 1) > 0
    )


def reopen_quotas(offer: Offer) -> bool:
    """A machine of this offer has gone, which makes room. Returns whether any quota was closed."""
    if not (found := [each.pk for each in sql.find(CoolDown, account=offer.account_id) if draws_on(each, offer)]):
        return False
    # A row that another transaction holds is being deleted there, and waiting for it could deadlock.
    free = CoolDown.objects.filter(pk__in=found).select_for_update(skip_locked=True)
    return bool(CoolDown.objects.filter(pk__in=[each.pk for each in free]).delete()[0])


def reopen_full(offer: Offer) -> None:
    """An owned machine has been given back, so the account's offers that were refused for want of room are open."""
    full = CoolDown.objects.filter(account=offer.account_id, quota="", size__gt=0).select_for_update(skip_locked=True)
    CoolDown.objects.filter(pk__in=[each.pk for each in full]).delete()


def remove_ended(now: datetime) -> bool:
    """Whether any had ended. One row at a time, so that none is held while another is waited for."""
    ended = sql.execute(f"SELECT id FROM {CoolDown._meta.db_table} WHERE until <= %s", now)
    for (pk,) in ended:
        CoolDown.objects.filter(pk=pk).delete()
    return bool(ended)


class CoolDowns:
    """Those in force now."""

    def __init__(self) -> None:
        self._by_place: dict[tuple[int, int | None, str], list[CoolDown]] = defaultdict(list)
        for each in sql.find(CoolDown, until__gt=timezone.now(), order="-until"):
            self._by_place[each.account_id, each.offer_id, each.region].append(each)

    def closing(self, offer: Offer, nodes: int = 1, disk_gb: int = DEFAULT_DISK_GB) -> list[CoolDown]:
        """The widest first."""
        if not self._by_place:
            return []
        account = offer.account_id
        return [
            each
            for place in ((account, None, ""), (account, None, offer.region), (account, offer.pk, ""))
            for each in self._by_place.get(place, ())
            if each.provider in ("", offer.provider)
            and each.market in ("", offer.market)
            and each.family in ("", offer.family)
            and amount(each.quota, offer, nodes, disk_gb) >= each.size
        ]


def cooldown_reasons() -> Callable[[Offer], str]:
    """A function that says why one machine of an offer is in a cool-down, or nothing."""
    cooldowns = CoolDowns()
    return lambda offer: next((each.reason for each in cooldowns.closing(offer)), "")
