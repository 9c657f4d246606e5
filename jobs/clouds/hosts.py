"""The hosts of accounts that are a list of them: seeing, draining, adding and removing them, and trusting a new key."""

from collections.abc import Sequence
from importlib import import_module
from typing import Any

from django.db import transaction

from accounts.access import require_admin
from accounts.changes import audit_change, state_of
from accounts.models import User, audit
from jobs.clouds import checks
from jobs.models import AccountCheck, Attempt
from jobs.reconciler.machines.inspection import look_again
from pricing.tasks import poll
from providers.descriptors import clouds
from providers.models import CloudAccount
from providers.registry import connection_for
from skyfare.errors import BadInput, NotFound, Refused
from skyfare.spec.base import did_you_mean

Host = dict[str, Any]


def listed(user: User, account: str = "") -> list[Host]:
    require_admin(user, "see the hosts")
    return [host for each in _accounts(account) for host in of_account(each)]


def of_account(account: CloudAccount) -> list[Host]:
    """As they were last seen, each with the runs on it."""
    hosts: list[Host] = _provider(account).listed(connection_for(account, credentials=False))
    keys = {key for host in hosts for key in host["groups"]}
    runs = dict(Attempt.objects.filter(key__in=keys).values_list("key", "run__name"))
    for host in hosts:
        host |= {"account": account.name, "runs": sorted({runs[key] for key in host.pop("groups") if key in runs})}
        for gpu in host["gpus"]:
            gpu["run"] = runs.get(gpu.pop("group"))
    return hosts


@transaction.atomic
def drain(user: User, name: str, account: str = "", *, drained: bool = True) -> Host:
    """It takes no more jobs, and those on it get notice, save and move."""
    owner, name = _find(user, name, account)
    _provider(owner).drain(connection_for(owner, credentials=False), name, drained)
    audit(user, "host.drain" if drained else "host.undrain", owner, host=name)
    if drained:
        look_again(owner)
    return _afresh(owner, name)


def undrain(user: User, name: str, account: str = "") -> Host:
    return drain(user, name, account, drained=False)


@transaction.atomic
def trust(user: User, name: str, account: str = "") -> Host:
    owner, name = _find(user, name, account)
    key = _host(owner, name)["new_host_key"]
    _provider(owner).trust(connection_for(owner, credentials=False), name)
    audit(user, "host.trust", owner, host=name, fingerprint=key)
    return _afresh(owner, name)


@transaction.atomic
def remove(user: User, name: str, account: str = "") -> Host:
    """Its jobs run on to their end, and are cleaned up as usual."""
    owner, name = _find(user, name, account)
    owner = _unchanging(CloudAccount.objects.select_for_update(no_key=True).get(pk=owner.pk))
    before, host = state_of(owner), _host(owner, name)
    owner.settings = owner.descriptor.settings.changed(owner.settings, _provider(owner).removed(owner.settings, name))
    owner.save(update_fields=["settings"])
    audit_change(user, "cloud.settings", owner, before, state_of(owner))
    _count_again(owner)
    return host | {"state": "removed"}


def add(user: User, account: str, hosts: Sequence[str], jump: str | None = None) -> AccountCheck:
    """They sign in with the account's key."""
    require_admin(user, "add a host")
    owner = _unchanging(_accounts(account)[0])
    return checks.configure(user, owner, _provider(owner).added(owner.settings, hosts, jump))


ACTIONS = {"drain": drain, "undrain": undrain, "trust": trust, "remove": remove}


def _provider(account: CloudAccount) -> Any:
    return import_module(account.descriptor.hosts)


def _accounts(name: str) -> list[CloudAccount]:
    accounts = CloudAccount.objects.filter(cloud__in=[cloud for cloud, each in clouds().items() if each.hosts])
    if not (found := [each for each in accounts.order_by("name") if name in ("", each.name)]) and name:
        raise NotFound(f"No account of hosts is named {name}. `skyfare hosts list` shows those that there are.")
    return found


def _find(user: User, name: str, account: str) -> tuple[CloudAccount, str]:
    """By its name, or by its address with or without the user."""
    require_admin(user, "change a host")
    known = [(each, host) for each in _accounts(account) for host in of_account(each)]
    found = [(each, host["name"]) for each, host in known if name == host["name"]] or [
        (each, host["name"]) for each, host in known if name in (host["address"], host["address"].rpartition("@")[2])
    ]
    if not found:
        hint = did_you_mean(name, [host["name"] for _, host in known])
        raise NotFound(f"No host is named {name}.{hint} `skyfare hosts list` shows them.")
    if len(found) > 1:
        where = ", ".join(f"{host} in {each}" for each, host in found)
        raise BadInput(f"{name} could be {where}. Say which with its name and --account.", field="account")
    return found[0]


def _unchanging(account: CloudAccount) -> CloudAccount:
    """A worker stores a change some time later, and whole, so it would undo this one."""
    if AccountCheck.objects.filter(name=account.name, is_change=True, looked_at=None).exists():
        raise Refused(f"Another change to {account} is still being checked. Try again in a moment.")
    return account


def _host(account: CloudAccount, name: str) -> Host:
    return next(each for each in of_account(account) if each["name"] == name)


def _afresh(account: CloudAccount, name: str) -> Host:
    _count_again(account)
    return _host(account, name)


def _count_again(account: CloudAccount) -> None:
    transaction.on_commit(lambda: poll.apply_async([account.pk], expires=60), robust=True)
