"""From an account's row to its provider. A cloud's SDK is imported on first use, and only in workers."""

import functools
import time
from collections.abc import Mapping
from datetime import timedelta
from typing import Any

from django.conf import settings
from django.db import connection, transaction
from django.utils import timezone

from accounts.models import Installation, User
from core.fields import unseal
from providers.access import hidden_from
from providers.base import Connection, Provider
from providers.descriptors import connect, describe
from providers.models import SANDBOX, CloudAccount, Pace, Record
from providers.records import Records
from skyfare.errors import Forbidden, Refused


def why_unstoppable(cloud: str, market: str) -> str:
    """Why such machines cannot be stopped and started again, or nothing. The sandbox does as the cloud it mirrors."""
    descriptor = describe(cloud)
    if market in descriptor.stops:
        return ""
    return f"{descriptor.cloud.title} cannot stop {f'its {market} machines' if descriptor.stops else 'a machine'}."


class StoredRecords(Records):
    """An account that is still being checked has nowhere to keep any."""

    def __init__(self, account: CloudAccount) -> None:
        self.account = account

    def read(self, prefix: str) -> dict[str, Any]:
        rows = Record.objects.filter(account=self.account.pk, name__startswith=prefix).values_list("name", "value")
        return {name[len(prefix) :]: value for name, value in rows if name.startswith(prefix)}  # SQLite ignores case

    def write(self, changes: Mapping[str, Any]) -> None:
        if not (changes and self.account.pk):
            return
        kept = [Record(account=self.account, name=name, value=changes[name]) for name in sorted(changes)]
        with transaction.atomic():
            gone = [each.name for each in kept if each.value is None]
            Record.objects.filter(account=self.account, name__in=gone).delete()
            kept = [each for each in kept if each.value is not None]
            Record.objects.bulk_create(
                kept, update_conflicts=True, unique_fields=["account", "name"], update_fields=["value"]
            )


def connection_for(account: CloudAccount, *, credentials: bool = True) -> Connection:
    defaults = {"root": str(settings.HOME / "sandbox")} if account.simulated else {}
    return Connection(
        cloud=account.cloud,
        installation=Installation.get().tag,
        credentials=unseal(account.credentials) if credentials else {},
        settings={**defaults, **account.settings},
        pace=functools.partial(pace, account),
        deployed=settings.DEPLOYED,
        account=account.name,
        records=StoredRecords(account),
    )


def provider_for(account: CloudAccount) -> Provider:
    return connect(connection_for(account))


def pace(account: CloudAccount, name: str, seconds: float) -> None:
    """Book the next turn for this kind of call, and sleep until it comes."""
    temporary = connection.connection is None  # a provider's own short-lived thread, which would never close it
    with transaction.atomic():
        row, _ = Pace.objects.select_for_update().get_or_create(name=f"{account.pk}:{name}")
        turn = max(row.next_at, timezone.now())
        row.next_at = turn + timedelta(seconds=seconds)
        row.save()
    if temporary:
        connection.close()
    time.sleep(max(0, (turn - timezone.now()).total_seconds()))


def sandbox_account() -> CloudAccount:
    return CloudAccount.objects.get_or_create(cloud=SANDBOX, defaults={"name": SANDBOX})[0]


def any_cloud_connected() -> bool:
    return CloudAccount.objects.exclude(cloud=SANDBOX).exists()


def account_names(user: User) -> list[str]:
    """Of those that their tasks may name."""
    usable = CloudAccount.objects.filter(enabled=True).exclude(cloud=SANDBOX).exclude(pk__in=hidden_from(user))
    return list(usable.order_by("name").values_list("name", flat=True))


def require_sandbox(user: User) -> None:
    """The sandbox runs jobs on the server's own host, beside the key to the clouds' credentials."""
    if settings.DEPLOYED and not Installation.get().sandbox_when_deployed:
        raise Refused(
            "The sandbox is off on a deployed server. Connect a cloud with `skyfare clouds connect`, or have an admin "
            "turn the sandbox on under Installation in /admin/.",
            code="sandbox_off",
        )
    if not user.is_admin and any_cloud_connected():
        raise Forbidden("Only an admin may use the sandbox once a cloud is connected.")
