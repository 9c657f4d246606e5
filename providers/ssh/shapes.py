"""The parts of a host that can be asked for: some of its GPUs with their share of the rest, or cores alone."""

import math
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import replace
from decimal import Decimal
from typing import NamedTuple

from providers.base import Capacity, Connection, Listing, PriceList
from providers.ssh import pool
from providers.ssh.pool import Survey, gpu_name
from providers.ssh.visits import visit


class Shape(NamedTuple):
    accelerator: str
    gpus: int
    cpus: float
    memory_gb: float

    @classmethod
    def of(cls, listing: Listing) -> "Shape":
        return cls(listing.accelerator, listing.count, listing.cpus, listing.memory_gb)

    @property
    def name(self) -> str:
        return f"{self.gpus}x{self.accelerator}-" * bool(self.gpus) + f"{self.cpus:g}cpu-{self.memory_gb:g}gb"


def of_host(connection: Connection, survey: Survey) -> Iterator[tuple[Shape, Decimal]]:
    """Each with the share of the host that it is."""
    for name, most in Counter(gpu_name(connection, gpu) for gpu in survey.gpus).items():
        for count in range(1, most + 1) if name else ():
            yield _part(survey, name, count, count, len(survey.gpus)), Decimal(count) / len(survey.gpus)
    for cpus in {*(2**power for power in range(survey.cpus.bit_length())), survey.cpus}:
        yield _part(survey, "", 0, cpus, survey.cpus), Decimal(cpus) / survey.cpus


def room(connection: Connection, survey: Survey, shape: Shape) -> int | None:
    """How many nodes of this shape could start on the host now. None if it is too small for one."""
    if not shape.gpus:
        cpus = cores_for(survey, shape)
        return None if cpus > survey.cpus else max(0, math.floor((survey.cpus - survey.cpus_taken + 0.001) / cpus))
    gpus = [gpu for gpu in survey.gpus if gpu_name(connection, gpu) == shape.accelerator]
    if len(gpus) < shape.gpus:
        return None
    part = _part(survey, shape.accelerator, shape.gpus, shape.gpus, len(survey.gpus))
    if part.cpus < shape.cpus or part.memory_gb < shape.memory_gb:
        return None
    return sum(gpu.use == "free" for gpu in gpus) // shape.gpus


def cores_for(survey: Survey, shape: Shape) -> float:
    """Memory is shared out with the cores, so a host with little of it gives more of them."""
    return max(shape.cpus, math.floor(1000 * survey.cpus * shape.memory_gb / survey.memory_gb) / 1000)


def catalog(connection: Connection) -> PriceList:
    visit(connection, {host: {} for host in pool.hosts(connection)})
    _forget_removed(connection)
    return last_seen(connection)


def prices(connection: Connection, known: Sequence[Listing], wanted: Sequence[Listing]) -> PriceList:
    """A shape that no host has any more is full until the next catalog."""
    now = catalog(connection)
    names = {each.instance_type for each in now.listings}
    gone = [replace(each, available=0) for each in known if each.instance_type not in names and each.available]
    return replace(now, listings=[*now.listings, *gone])


def last_seen(connection: Connection) -> PriceList:
    """A host that is away or drained keeps its shapes listed, with no room, so that runs can wait for it."""
    seen, drained = pool.seen(connection), pool.drained(connection)
    ours = {host.name: seen.get(host.name, pool.Seen()) for host in pool.hosts(connection)}
    surveys = {name: each.survey for name, each in ours.items() if each.survey}
    closed = drained | {name for name, each in ours.items() if each.trouble}
    shares: dict[Shape, Decimal] = {}
    for survey in surveys.values():
        for shape, share in of_host(connection, survey):
            shares[shape] = max(share, shares.get(shape, share))
    listings, rate = [], Decimal(str(connection.settings.get("rate", 0)))
    for shape, share in shares.items():
        rooms = {name: fits for name, each in surveys.items() if (fits := room(connection, each, shape)) is not None}
        listings.append(
            Listing(
                connection.cloud, connection.account, connection.account, shape.name, "on-demand", rate * share, *shape,
                max_disk_gb=min(max(1, *(surveys[name].disk_gb for name in rooms)), 2**31 - 1),
                available=sum(fits for name, fits in rooms.items() if name not in closed),
            )
        )  # fmt: skip
    gpus = Counter(gpu_name(connection, gpu) for survey in surveys.values() for gpu in survey.gpus)
    problems = [f"{name}: {each.trouble}" for name, each in ours.items() if each.trouble and name not in drained]
    return PriceList(listings, problems, [Capacity(name, count) for name, count in sorted(gpus.items()) if name])


def _part(survey: Survey, accelerator: str, gpus: int, parts: int, whole: int) -> Shape:
    """Rounded down, so that hosts of one model, whose kernels report slightly different memory, have one shape."""
    cpus, memory = (amount * parts / whole for amount in (survey.cpus, survey.memory_gb))
    return Shape(accelerator, gpus, *(float(int(each) or max(1, int(each * 10)) / 10) for each in (cpus, memory)))


def _forget_removed(connection: Connection) -> None:
    """Their pins stay, for if they are added again. The sweeper would then end what they were owed."""
    records, names = connection.records, {host.name for host in pool.hosts(connection)}
    for nodes in records.read(pool.PLACED).values():
        names |= {pool.Host(*node["host"]).name for node in nodes.values()}
    kinds = (pool.SEEN, pool.DRAINED, pool.OWED)
    records.write({kind + rest: None for kind in kinds for rest in records.read(kind) if rest.split()[0] not in names})
