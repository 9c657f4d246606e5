"""Kubernetes' amounts, and how much of a node a pod takes."""

import functools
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


def add(total: dict[str, float], more: Mapping[str, float]) -> dict[str, float]:
    for name, each in more.items():
        total[name] = total.get(name, 0) + each
    return total


def taken_by(spec: Mapping[str, Any]) -> dict[str, float]:
    """As the scheduler counts. Init containers run one by one before the rest, except sidecars, which stay."""
    total: dict[str, float] = {}
    starting = []
    for container in spec.get("initContainers", ()):
        if container.get("restartPolicy") == "Always":
            add(total, _requests(container))
        else:
            starting.append(add(_requests(container), total))
    for container in spec["containers"]:
        add(total, _requests(container))
    for peak in starting:
        total |= {name: each for name, each in peak.items() if each > total.get(name, 0)}
    return add(total, amounts(spec["overhead"])) if "overhead" in spec else total


def _requests(container: Mapping[str, Any]) -> dict[str, float]:
    """The API server has already copied each limit that had no request."""
    return amounts(container.get("resources", {}).get("requests"))
