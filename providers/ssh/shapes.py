"""The parts of a host that can be asked for: some of its GPUs with their share of the rest, or cores alone."""

import math
import time
from collections import Counter, defaultdict
from collections.abc import Collection, Iterable, Iterator, Sequence
from dataclasses import replace
from decimal import Decimal
from typing import NamedTuple

from providers.base import Capacity, Connection, Listing, PriceList
from providers.ssh import pool
from providers.ssh.pool import Survey, gpu_name
from providers.ssh.visits import visit

OWED_SECONDS = 30 * 86400  # for which a removed host is still tried


class Shape(NamedTuple):
    accelerator: str
    gpus: int
    cpus: float
    memory_gb: float
    whole: int  # the GPUs of the hosts that it is a part of, or if it has none, their cores. 0 means any

    @classmethod
    def of(cls, listing: Listing) -> "Shape":
        whole = int(listing.instance_type.partition("gb-of")[2] or 0)
        return cls(listing.accelerator, listing.count, listing.cpus, listing.memory_gb, whole)

    @property
    def name(self) -> str:
        gpus, whole = f"{self.gpus}x{self.accelerator}-" * bool(self.gpus), f"-of{self.whole}" * bool(self.whole)
        return f"{gpus}{self.cpus:g}cpu-{self.memory_gb:g}gb{whole}"


def priced(connection: Connection, surveys: Iterable[Survey]) -> dict[Shape, Decimal]:
    """Each shape, with the share of a host that is charged for it.

    Where hosts differ in size, one more shape fits them all, so that a job's nodes can span them. It costs the most
    that any of them does, and so is chosen only when no one size has room.
    """
    shares = {shape: share for survey in surveys for shape, share in _of_host(connection, survey)}
    alike = defaultdict(list)
    for shape in shares:
        alike[shape.accelerator, shape.gpus or shape.cpus].append(shape)
    for group in (each for each in alike.values() if len({shape.whole for shape in each}) > 1):
        cpus, memory_gb = min(each.cpus for each in group), min(each.memory_gb for each in group)
        shares[group[0]._replace(cpus=cpus, memory_gb=memory_gb, whole=0)] = max(shares[each] for each in group)
    return shares


def _of_host(connection: Connection, survey: Survey) -> Iterator[tuple[Shape, Decimal]]:
    for name, most in Counter(gpu_name(connection, gpu) for gpu in survey.gpus).items():
        for count in range(1, most + 1) if name else ():
            yield _part(survey, name, count), Decimal(count) / len(survey.gpus)
    for cpus in {*(2**power for power in range(survey.cpus.bit_length())), survey.cpus}:
        yield _part(survey, "", cpus), Decimal(cpus) / survey.cpus


def room(connection: Connection, survey: Survey, shape: Shape) -> int | None:
    """How many nodes of this shape could start on the host now. None if it does not have that shape."""
    gpus = [gpu for gpu in survey.gpus if shape.gpus and gpu_name(connection, gpu) == shape.accelerator]
    if len(gpus) < shape.gpus or survey.cpus < shape.cpus:
        return None
    part = _part(survey, shape.accelerator, shape.gpus or int(shape.cpus))
    if shape.whole not in (0, part.whole) or part.cpus < shape.cpus or part.memory_gb < shape.memory_gb:
        return None
    if shape.gpus:
        return sum(gpu.use == "free" for gpu in gpus) // shape.gpus
    return max(0, math.floor((survey.cpus - survey.cpus_taken + 0.001) / shape.cpus))


def catalog(connection: Connection, hasty: Collection[str] = ()) -> PriceList:
    visit(connection, {host: {} for host in pool.hosts(connection)}, hasty=hasty)
    _forget_removed(connection)
    return last_seen(connection)


def prices(connection: Connection, known: Sequence[Listing], wanted: Sequence[Listing]) -> PriceList:
    """Hosts that were away are not waited for long, and a shape that no host has any more is full."""
    now = catalog(connection, {name for name, each in pool.seen(connection).items() if each.problem})
    names = {each.instance_type for each in now.listings}
    gone = [replace(each, available=0) for each in known if each.instance_type not in names and each.available]
    return replace(now, listings=[*now.listings, *gone])


def last_seen(connection: Connection) -> PriceList:
    """A host that is away or drained keeps its shapes listed, with no room, so that runs can wait for it."""
    seen, drained = pool.seen(connection), pool.drained(connection)
    ours = {host.name: seen.get(host.name, pool.Seen()) for host in pool.hosts(connection)}
    surveys = {name: each.survey for name, each in ours.items() if each.survey}
    closed = drained | {name for name, each in ours.items() if each.trouble}
    listings, rate = [], Decimal(str(connection.settings.get("rate", 0)))
    for shape, share in priced(connection, surveys.values()).items():
        rooms = {name: fits for name, each in surveys.items() if (fits := room(connection, each, shape)) is not None}
        listings.append(
            Listing(
                connection.cloud, connection.account, connection.account, shape.name, "on-demand", rate * share,
                *shape[:4],
                max_disk_gb=min(max(1, *(surveys[name].disk_gb for name in rooms)), 2**31 - 1),
                available=sum(fits for name, fits in rooms.items() if name not in closed),
            )
        )  # fmt: skip
    gpus = Counter(gpu_name(connection, gpu) for survey in surveys.values() for gpu in survey.gpus)
    problems = [f"{name}: {each.trouble}" for name, each in ours.items() if each.trouble and name not in drained]
    return PriceList(listings, problems, [Capacity(name, count) for name, count in sorted(gpus.items()) if name])


def _part(survey: Survey, accelerator: str, parts: int) -> Shape:
    """Rounded down, so that hosts of one model, whose kernels report slightly different memory, have one shape."""
    whole = len(survey.gpus) if accelerator else survey.cpus
    exact = (amount * parts / whole for amount in (survey.cpus, survey.memory_gb))
    cpus, memory_gb = (float(int(each) or max(1, int(each * 10)) / 10) for each in exact)
    return Shape(accelerator, parts if accelerator else 0, cpus, memory_gb, whole)


def _forget_removed(connection: Connection) -> None:
    """Their pins stay, for if they are added again."""
    records, names = connection.records, {host.name for host in pool.hosts(connection)}
    for nodes in records.read(pool.PLACED).values():
        names |= {pool.Host(*node["host"]).name for node in nodes.values()}
    old = [(kind, name) for kind in (pool.SEEN, pool.DRAINED) for name in records.read(kind)]
    owed = records.read(pool.OWED).items()
    old += [(pool.OWED, rest) for rest, each in owed if each["since"] < time.time() - OWED_SECONDS]
    records.write({kind + rest: None for kind, rest in old if rest.split()[0] not in names})
