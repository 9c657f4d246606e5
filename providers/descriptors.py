"""What the rest of Skyfare may know about a provider. Each one's descriptor is in its folder's `__init__.py`.

A descriptor imports no SDK: it names its implementations by path, and they are loaded on first use.
"""

import json
import re
from collections.abc import Mapping
from dataclasses import dataclass, field
from decimal import Decimal
from functools import cache
from importlib import import_module
from pathlib import Path
from pkgutil import resolve_name
from typing import Any, Literal

from providers.base import Connection, MachineState, Market, Provider
from providers.settings import Settings
from skyfare.clouds import CLOUDS, PROVIDERS, Cloud
from skyfare.errors import BadInput

UNKNOWN_GPU = "Unknown"


@dataclass(frozen=True, kw_only=True)
class Buckets:
    implementation: str  # a subclass of `providers.buckets.Bucket`
    url: re.Pattern[str]  # with the groups `bucket` and `key`, and `account` where a bucket's name includes one
    example: str
    billed_as: tuple[str, ...] = ()  # the service's names on a bill, where a line names the bucket alone
    default_region: str = ""  # for a bucket that a task asks for by name; without one, none is made


@dataclass(frozen=True)
class GpuLine:
    """What a line of a bill says of a machine whose time it charges for."""

    gpu: str  # blank for cores or memory that are a GPU machine's only if its other lines say so
    count: float = 0  # in the machine, where the line tells
    instance_type: str = ""
    gpus_per_hour: float = 0  # the GPU-hours in each hour that the line counts


@dataclass(frozen=True, kw_only=True)
class BillExport:
    implementation: str  # a function of (connection, since: date) that lists `providers.bills.Delivery`
    gpu_lines: str = ""  # a function of a line's (text, instance type) that gives a `GpuLine` or None, with no SDK
    location: re.Pattern[str]  # what the account's `bills` setting must match
    example: str


@dataclass(frozen=True, kw_only=True)
class Descriptor:
    cloud: Cloud  # its names, from the registry
    implementation: str  # a subclass of `providers.base.Provider`
    settings: type[Settings] = Settings

    # `market` prices are read from a cloud and checked for plausibility. An `internal` rate is the owner's own, and
    # may be zero.
    pricing: Literal["market", "simulated", "internal"]
    egress_to_own_regions: Decimal = Decimal(0)  # USD per GB, at the first tier from a US region
    egress_elsewhere: Decimal = Decimal(0)
    regions: Mapping[str, tuple[int, int]] = field(default_factory=dict)  # latitude and longitude

    # Only on a machine that exists for one attempt may the agent install itself as a service, and power off once its
    # job has ended. Any other is borrowed, and the provider gives the agent a folder in SKYFARE_NODE_ROOT.
    powers_off: bool = False
    stops: tuple[Market, ...] = ()  # the markets whose machines can be stopped and started again
    unbilled_states: tuple[MachineState, ...] = ()  # in which only a machine's disks and addresses are charged for
    notice_seconds: int | None = None  # before a spot machine is reclaimed; None where there is no spot
    evicts: bool = False  # it takes on-demand machines back too, so one that has vanished counts as reclaimed
    runs_images: bool = False  # its machines are containers, so it starts the task's `docker:` image itself
    shares_hosts: bool = False  # a job outside a container gets a home on a running system, and none of the rest
    # An async function of (connection, machine's id, node's port, server's port, note), in place of the SSH tunnel.
    tunnel: str = ""
    hosts: str = ""  # where an account is a list of hosts: the module that `jobs.clouds.hosts` sees and drains them by
    identities: bool = False  # a team's nodes can be given an identity of the cloud's
    policy: Path | None = None  # the least rights that Skyfare needs, where they can be narrowed
    buckets: Buckets | None = None
    export: BillExport | None = None
    invoices: bool = False  # it has no export, so its invoices are entered and shared out

    @property
    def owned(self) -> bool:
        """Its machines are the users' own, and paid for whether or not they are used."""
        return self.pricing == "internal"


@cache
def describe(name: str) -> Descriptor:
    descriptor: Descriptor = import_module(f"providers.{PROVIDERS[name].folder}").DESCRIPTOR
    return descriptor


def clouds() -> dict[str, Descriptor]:
    """Those that can be connected: all but the sandbox."""
    return {name: describe(name) for name in CLOUDS}


@cache
def owned_providers() -> tuple[str, ...]:
    return tuple(name for name, each in clouds().items() if each.owned)


def with_buckets() -> dict[str, Buckets]:
    return {name: each.buckets for name, each in clouds().items() if each.buckets}


def with_exports() -> dict[str, BillExport]:
    return {name: each.export for name, each in clouds().items() if each.export}


def with_invoices() -> list[str]:
    return [name for name, each in clouds().items() if each.invoices]


def connect(connection: Connection) -> Provider:
    """Imports the provider's SDK, so call it only in a worker."""
    provider: Provider = resolve_name(describe(connection.cloud).implementation)(**vars(connection))
    return provider


def read_policy(name: str) -> dict[str, Any]:
    paths = {cloud: each.policy for cloud, each in clouds().items() if each.policy}
    if name not in paths:
        others = "Other providers' credentials have all of their account's rights."
        raise BadInput(f"There are policies for {', '.join(paths)}. {others}")
    return dict(json.loads(paths[name].read_text()))
