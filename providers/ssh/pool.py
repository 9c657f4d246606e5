"""An account's hosts, and what Skyfare remembers of them. Each kind of record has one kind of writer."""

import time
from typing import Any, Literal, NamedTuple

from pydantic import BaseModel, Field

from providers.base import Connection
from providers.gpu_names import from_driver
from providers.ssh import DEFAULT_FOLDER, LOST_AFTER_SECONDS
from skyfare.clouds.ssh.addresses import Login, jumps_of, named_host

PIN = "pin:"  # + a route: the host key at its end
SEEN = "seen:"  # + a host: a `Seen`
DRAINED = "drained:"  # + a host
PLACED = "placed:"  # + a group's key: where each of its nodes is, or may be
OWED = "owed:"  # + a host, a space and a group's key: the `host` where its node has yet to be removed, and `since`
WATCHED_SECONDS = 150  # a longer gap between two tries means that the server was away

Route = tuple[Login, ...]


class Host(NamedTuple):
    entry: str  # as the `hosts` setting has it
    jump: str

    @property
    def name(self) -> str:
        return named_host(self.entry)[0]

    @property
    def route(self) -> Route:
        return (*jumps_of(self.jump), named_host(self.entry)[1])


class Gpu(BaseModel):
    index: int
    uuid: str
    name: str
    memory_mib: int | None
    use: Literal["free", "job", "other"]


class Node(BaseModel):
    name: str = Field(max_length=100)
    installation: str = Field(max_length=64)
    gone: str  # why it no longer runs
    gpus: list[str]
    ended: bool  # only files are left
    leftover: str  # why they stay

    @property
    def key(self) -> str:
        return self.name.rpartition("-")[0]


class Survey(BaseModel):
    cpus: int = Field(ge=1, le=10**5)
    cpus_taken: float
    memory_gb: float = Field(gt=0, le=10**6)
    disk_gb: int
    python: str
    gpus: list[Gpu] = Field(max_length=256)
    gpu_problem: str
    engines: list[str]
    nodes: list[Node]
    unfit: str  # why it can take no job, with the fix


class Seen(BaseModel):
    survey: Survey | None = None  # the last that it gave
    problem: str = ""  # why the last call failed
    fix: str = ""
    failing: tuple[float, float] | None = None  # since when, and when it was last tried
    new_key: tuple[str, str] | None = None  # a pin that no longer fits, and the key that was offered in its place

    @property
    def trouble(self) -> str:
        """Why it takes no job."""
        if self.problem or not self.survey:
            return f"{self.problem} {self.fix}".strip() or "It has not been looked at yet."
        return self.survey.unfit


def hosts(connection: Connection) -> list[Host]:
    settings = connection.settings
    jumps, usual = settings.get("jumps", {}), settings.get("jump", "")
    return [Host(entry, jumps.get(named_host(entry)[0], usual)) for entry in settings.get("hosts", ())]


def as_listed(connection: Connection, host: Host) -> Host:
    """An admin may have corrected its address since a job was placed there."""
    same = (each for each in hosts(connection) if each.name == host.name and each.route[-1].user == host.route[-1].user)
    return next(same, host)


def folder(connection: Connection) -> str:
    return str(connection.settings.get("folder", DEFAULT_FOLDER))


def gpu_name(connection: Connection, gpu: Gpu) -> str:
    """Empty for a card that Skyfare does not know."""
    return str(connection.settings.get("gpu_names", {}).get(gpu.name) or from_driver(gpu.name, gpu.memory_mib) or "")


def pin_name(route: Route) -> str:
    """One address behind two jump hosts is two machines."""
    return ">".join(f"{each.address}:{each.port}" for each in route)


def seen(connection: Connection, name: str = "") -> dict[str, Seen]:
    found = connection.records.read(SEEN + name)
    return {name + rest: Seen.model_validate(value) for rest, value in found.items() if not (name and rest)}


def drained(connection: Connection) -> set[str]:
    return set(connection.records.read(DRAINED))


def placement(connection: Connection, key: str) -> dict[str, dict[str, Any]]:
    """By node: its `host` and `folder`, and its `ports` once it is known to have started."""
    return dict(connection.records.read(PLACED + key).get("", {}))


def is_lost(connection: Connection, host: Host, usual: int = LOST_AFTER_SECONDS) -> bool:
    last = seen(connection, host.name).get(host.name, Seen())
    patience = connection.settings.get("lost_after_seconds", usual)
    return last.failing is not None and last.failing[1] - last.failing[0] >= patience


def failing_now(before: Seen) -> tuple[float, float]:
    now = time.time()
    return (before.failing[0] if before.failing and now < before.failing[1] + WATCHED_SECONDS else now), now
