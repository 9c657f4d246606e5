"""Offers: the shapes of pod that the nodes can hold, and how many of each would fit now."""

import math
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from decimal import Decimal
from typing import Any

from providers import calls
from providers.base import ATTEMPT_TAG, INSTALLATION_TAG, Capacity, Connection, Listing, PriceList
from providers.kubernetes import access, fields, labels, manifests, settings
from providers.kubernetes.api import Api, Forbidden, Json
from providers.kubernetes.labels import Cards
from providers.kubernetes.namespace import Rules
from providers.kubernetes.quantities import GB, add, amounts, taken_by
from skyfare.gpus import GPUS

UNFINISHED = "status.phase!=Succeeded,status.phase!=Failed"
SPARE = 0.9  # of a node is shared out, since every node also runs the cluster's own pods
# Taints that come and go with a node's health, or as it joins or leaves. It is still one of ours.
PASSING = ("node.kubernetes.io/", "node.cloudprovider.", "karpenter.sh/", "ToBeDeletedByClusterAutoscaler")
UNSEEN = {"cpu": 8.0, "memory": 32.0 * GB}  # what a pod with no GPU may have, where no node can be listed


@dataclass(slots=True)
class Node:
    name: str
    cards: list[Cards]
    size: dict[str, float]
    is_open: bool = True  # ready, and not cordoned
    only_for_gpus: bool = False
    autoscaled: bool = False
    copies: int = 1  # of one that an autoscaler has yet to make


@dataclass
class Survey:
    """The nodes that the account may use."""

    nodes: list[Node] = field(default_factory=list)
    listed: bool = True  # or else the user may not list any
    barred: Counter[str] = field(default_factory=Counter)  # the nodes that each taint keeps us from

    def with_gpu(self, name: str) -> list[tuple[Node, Cards | None]]:
        if not name:
            return [(node, None) for node in self.nodes if not node.only_for_gpus]
        return [(node, cards) for node in self.nodes for cards in node.cards if cards.name == name]


def survey(api: Api) -> Survey:
    given, found = api.connection.settings, Survey()
    spec = manifests.from_settings(given)["spec"]
    selector = ",".join(f"{key}={value}" for key, value in spec["nodeSelector"].items())
    pools, existing = settings.pools(given.get("node_pools", "")), Counter[int]()
    try:
        for item in api.items("/api/v1/nodes", fields.Node, labelSelector=selector):
            own = item["metadata"].get("labels", {})
            if own.get("kubernetes.io/os", "linux") != "linux":
                continue
            node = _node(item, own)
            for index, pool in enumerate(pools):
                if _is_in(pool, node, own):
                    existing[index] += 1
                    node.autoscaled = True
                    _as_declared(node, pool)
            if not (taint := _apply_taints(node, item["spec"].get("taints", ()), spec["tolerations"])):
                found.nodes.append(node)
            elif node.cards:
                found.barred[taint] += 1
    except Forbidden:
        found.listed = False
    found.nodes += [_promised(pool, max(0, pool.nodes - existing[index])) for index, pool in enumerate(pools)]
    if not found.listed and not found.with_gpu(""):
        found.nodes.append(Node("", [], {name: size / SPARE for name, size in UNSEEN.items()}, autoscaled=True))
    return found


def _node(item: Json, own: Mapping[str, str]) -> Node:
    status = item.get("status", {})
    allocatable = status.get("allocatable", {})
    ready = any(each["type"] == "Ready" and each["status"] == "True" for each in status.get("conditions", ()))
    return Node(
        item["metadata"]["name"],
        list(labels.cards(own, allocatable)),
        amounts(allocatable),
        is_open=ready and not item["spec"].get("unschedulable"),
        autoscaled=any(key in own for key in labels.AUTOSCALED),
    )


def _is_in(pool: settings.Pool, node: Node, own: Mapping[str, str]) -> bool:
    if pool.labels:
        return pool.labels.items() <= own.items()
    return any(each.name == pool.gpu for each in node.cards) if pool.gpu else not node.cards


def _as_declared(node: Node, pool: settings.Pool) -> None:
    """A pool names the GPUs of nodes that have no label of their own, or whose device plugin has yet to start."""
    if pool.gpu and pool.labels and all(each.name == labels.UNKNOWN_GPU for each in node.cards):
        node.cards = _promised(pool, 1).cards
        node.size.setdefault(node.cards[0].resource, 0)


def _promised(pool: settings.Pool, copies: int) -> Node:
    size, cards = {"cpu": pool.cpus, "memory": pool.memory_gb * GB}, []
    if pool.gpu:
        resource = labels.AMD if GPUS[pool.gpu].maker == "amd" else labels.NVIDIA
        size[resource], cards = pool.gpus, [Cards(pool.gpu, resource, tuple(pool.labels.items()))]
    return Node("", cards, size, only_for_gpus=bool(cards), autoscaled=True, copies=copies)


def _apply_taints(node: Node, taints: Iterable[Json], tolerations: Sequence[Json]) -> str:
    """Returns one that keeps every pod of ours off the node for good."""
    for taint in taints:
        if taint["effect"] == "PreferNoSchedule" or any(_tolerates(each, taint) for each in tolerations):
            continue
        if taint["key"] in (labels.NVIDIA, labels.AMD) and taint["effect"] == "NoSchedule":
            node.only_for_gpus = True
        elif taint["key"].startswith(PASSING):
            node.is_open = False
        else:
            return f"{taint['key']}={taint.get('value', '')}".rstrip("=") + f":{taint['effect']}"
    return ""


def _tolerates(toleration: Json, taint: Json) -> bool:
    same = all(toleration.get(key) in (None, "", taint[key]) for key in ("key", "effect"))
    return same and (toleration.get("operator") == "Exists" or toleration.get("value", "") == taint.get("value", ""))


def in_use(api: Api) -> dict[str, dict[str, float]]:
    """By node. A user who may not list every pod sees only the namespace's, and the scheduler corrects that."""
    with suppress(Forbidden):
        return _summed(api.items("/api/v1/pods", fields.Pod, fieldSelector=UNFINISHED))
    return _summed(api.items(api.ours("pods"), fields.Pod, fieldSelector=UNFINISHED))


def _summed(pods: Iterable[Json]) -> dict[str, dict[str, float]]:
    used: dict[str, dict[str, float]] = defaultdict(dict)
    for pod in pods:
        if node := pod["spec"].get("nodeName"):
            add(used[node], taken_by(pod["spec"]) | {"pods": 1})
    return used


def _still_queued(api: Api) -> list[Json]:
    """The router takes the room of our launches off the offers until they have started, so it must not be off twice."""
    selector = f"{INSTALLATION_TAG}={api.connection.installation},{ATTEMPT_TAG}"
    pods = api.items(api.ours("pods"), labelSelector=selector, fieldSelector=UNFINISHED)
    groups = [
        (pod["metadata"]["labels"][ATTEMPT_TAG], pod) for pod in pods if "deletionTimestamp" not in pod["metadata"]
    ]
    queued = {key for key, pod in groups if pod["status"]["phase"] == "Pending"}
    return [pod["spec"] for key, pod in groups if key in queued]


@calls.whole_or_nothing
def catalog(connection: Connection) -> PriceList:
    api = Api(connection)
    found, rules = survey(api), Rules.read(api)
    used = in_use(api) if found.listed else {}
    for spec in _still_queued(api):
        rules.give_back(taken := taken_by(spec) | {"pods": 1})
        if spec.get("nodeName") in used:
            add(used[spec["nodeName"]], {name: -each for name, each in taken.items()})
    totals: Counter[str] = Counter()
    for node in found.nodes:
        for cards in node.cards:
            # Nodes that are only promised are not owned yet, unless a promise is all that we can see.
            totals[cards.name] += int(node.size[cards.resource]) * (
                1 if node.name else node.copies * (not found.listed)
            )
    listings = [each for name in ("", *sorted(totals)) for each in _listings(connection, found, name, used, rules)]
    return PriceList(listings, capacity=[Capacity(name, count) for name, count in sorted(totals.items()) if count])


def prices(connection: Connection, known: Sequence[Listing], wanted: Sequence[Listing]) -> PriceList:
    """A shape whose last node has gone is shown as full, and then left to grow stale."""
    fresh = catalog(connection)
    listed = {(each.zone, each.instance_type) for each in fresh.listings}
    gone = [each for each in known if (each.zone, each.instance_type) not in listed and each.available != 0]
    if fresh.problems:
        return fresh
    return replace(fresh, listings=[*fresh.listings, *(replace(each, available=0) for each in gone)])


def _listings(
    connection: Connection, found: Survey, gpu: str, used: Mapping[str, Mapping[str, Any]], rules: Rules
) -> Iterator[Listing]:
    holders = [(node, cards.resource if cards else "") for node, cards in found.with_gpu(gpu)]
    region, rates = access.region(connection), {k.upper(): v for k, v in connection.settings.get("rates", {}).items()}
    for count in _counts({int(node.size[resource]) for node, resource in holders if resource}) if gpu else [0]:
        if not (fitting := [(node, kind) for node, kind in holders if node.size.get(kind, 0) >= count]):
            continue
        resource = fitting[0][1]
        most = {name: rules.capped(name, _largest_share(fitting, name, count)) for name in ("cpu", "memory")}
        cpus, memory_gb = math.floor(most["cpu"] * 10) / 10, math.floor(most["memory"] / GB * 10) / 10
        asks = manifests.usual_requests(count, cpus, memory_gb) | {"pods": 1}
        room = sum(
            _room(node, used.get(node.name, {}), asks | ({kind: count} if count else {})) for node, kind in fitting
        )
        allowed = rules.room(asks | ({resource: count} if count else {}), {"cpu": cpus, "memory": memory_gb * GB})
        disks = [node.size.get("ephemeral-storage", 0) for node, _ in fitting]
        yield Listing(
            provider=connection.cloud,
            region=region,
            zone=region,
            instance_type=f"{gpu}:{count}" if gpu else settings.CPU,
            market="on-demand",
            price_per_hour=Decimal(rates.get(gpu.upper() or settings.CPU, 0)) * max(count, 1),
            accelerator=gpu,
            count=count,
            cpus=cpus,
            memory_gb=memory_gb,
            max_disk_gb=int(max(disks) / GB) if all(disks) else None,
            family=resource or settings.CPU,
            available=min(each for each in (room, allowed) if each is not None) if found.listed else allowed,
        )


def _counts(sizes: set[int]) -> list[int]:
    """Every count up to eight, so that a job gets no more than it asks for."""
    return sorted({*range(1, min(8, max(sizes, default=0)) + 1), *sizes} - {0})


def _largest_share(fitting: Sequence[tuple[Node, str]], name: str, count: int) -> float:
    return SPARE * max(node.size.get(name, 0) * (count / node.size[kind] if count else 1) for node, kind in fitting)


def _room(node: Node, used: Mapping[str, float], asks: Mapping[str, float]) -> int:
    if not node.is_open:
        return 0
    fits = ((node.size[name] - used.get(name, 0)) // each for name, each in asks.items() if each and name in node.size)
    return node.copies * max(0, int(min(fits, default=0)))
