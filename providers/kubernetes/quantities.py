"""Kubernetes' amounts, and how much of a node a pod takes."""

import functools
from collections import Counter
from collections.abc import Mapping
from typing import Any

from kubernetes.utils import parse_quantity

GB = 2**30


@functools.lru_cache(maxsize=4096)
def amount(written: str) -> float:
    return float(parse_quantity(written))


def amounts(written: Mapping[str, str] | None) -> dict[str, float]:
    return {name: amount(each) for name, each in (written or {}).items()}


def written(name: str, value: float) -> str:
    if name == "cpu":
        return f"{int(value * 1000)}m"
    return f"{int(value / 2**20)}Mi" if name in ("memory", "ephemeral-storage") else str(int(value))


def taken_by(spec: Mapping[str, Any]) -> Counter[str]:
    """As the scheduler counts. Init containers run one by one before the rest, except sidecars, which stay."""
    total: Counter[str] = Counter()
    starting: Counter[str] = Counter()
    for container in spec.get("initContainers", ()):
        if container.get("restartPolicy") == "Always":
            total.update(_requests(container))
        else:
            starting |= total + Counter(_requests(container))
    for container in spec["containers"]:
        total.update(_requests(container))
    if starting:
        total |= starting
    if "overhead" in spec:
        total.update(amounts(spec["overhead"]))
    return total


def _requests(container: Mapping[str, Any]) -> dict[str, float]:
    """The API server has already copied each limit that had no request."""
    return amounts(container.get("resources", {}).get("requests"))
