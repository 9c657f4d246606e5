"""The few fields that a poll reads of each node and pod. The decoder skips the rest, which is nearly all of them."""

from typing import Any, Generic, TypedDict, TypeVar

Item = TypeVar("Item")


class Page(TypedDict, Generic[Item]):
    metadata: dict[str, Any]
    items: list[Item] | None


class _Resources(TypedDict, total=False):
    requests: dict[str, str]


class _Container(TypedDict, total=False):
    resources: _Resources
    restartPolicy: str


class _PodSpec(TypedDict, total=False):
    nodeName: str
    containers: list[_Container]
    initContainers: list[_Container]
    overhead: dict[str, str]


class Pod(TypedDict):
    spec: _PodSpec


class _Metadata(TypedDict, total=False):
    name: str
    labels: dict[str, str]


class _Condition(TypedDict):
    type: str
    status: str


class _NodeStatus(TypedDict, total=False):
    allocatable: dict[str, str]
    conditions: list[_Condition]


class Node(TypedDict, total=False):
    metadata: _Metadata
    spec: dict[str, Any]
    status: _NodeStatus
