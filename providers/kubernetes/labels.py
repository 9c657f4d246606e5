"""Which GPUs a node has, from what its device plugins offer and what the usual labels call them."""

import re
from collections.abc import Iterator, Mapping
from typing import NamedTuple

from providers.descriptors import UNKNOWN_GPU
from providers.gpu_names import from_driver

NVIDIA, AMD, MIG = "nvidia.com/gpu", "amd.com/gpu", "nvidia.com/mig-"
# Each label that names a card, with the one that gives its memory in MiB. The first that a node has counts.
NAMES = {
    "nvidia.com/gpu.product": "nvidia.com/gpu.memory",
    "cloud.google.com/gke-accelerator": "",
    "karpenter.k8s.aws/instance-gpu-name": "karpenter.k8s.aws/instance-gpu-memory",
    "eks.amazonaws.com/instance-gpu-name": "eks.amazonaws.com/instance-gpu-memory",
    "karpenter.azure.com/sku-gpu-name": "",
    "amd.com/gpu.product-name": "",
    "gpu.nvidia.com/class": "",
    "skypilot.co/accelerator": "",
}
PARTITION = "cloud.google.com/gke-gpu-partition-size"
AUTOSCALED = (
    "karpenter.sh/nodepool",
    "cloud.google.com/gke-nodepool",
    "eks.amazonaws.com/nodegroup",
    "kubernetes.azure.com/agentpool",
)


class Cards(NamedTuple):
    """A node's GPUs of one kind."""

    name: str  # ours, or for a slice, a share or an unknown card, one that no whole GPU has
    resource: str
    labels: tuple[tuple[str, str | None], ...]  # that tell such a node from all others; None is a label that it lacks


def cards(labels: Mapping[str, str], allocatable: Mapping[str, str]) -> Iterator[Cards]:
    key = next((key for key in NAMES if key in labels), "")
    for resource in (name for name, count in allocatable.items() if count != "0"):
        if resource.startswith(MIG):
            yield Cards(f"MIG-{resource.removeprefix(MIG)}"[:32], resource, ())
        elif resource in (NVIDIA, AMD) and not key:
            yield Cards(UNKNOWN_GPU, resource, tuple((each, None) for each in NAMES))
        elif resource in (NVIDIA, AMD):
            yield _named(labels, key, resource)


def _named(labels: Mapping[str, str], key: str, resource: str) -> Cards:
    memory, sharing = labels.get(NAMES[key], ""), "cloud.google.com/gke-gpu-sharing-strategy"
    name = our_name(labels[key], int(memory) if memory.isdigit() else 0)
    if size := labels.get(PARTITION) or labels[key].partition("-MIG-")[2]:
        name = f"MIG-{size}"
    elif labels[key].endswith("-SHARED") or labels.get("nvidia.com/gpu.replicas", "1") != "1" or sharing in labels:
        name = f"{name[:25]}-shared"
    telling = (key, NAMES[key], PARTITION, sharing, "nvidia.com/gpu.replicas")
    asked = [each for each in telling if each in labels or each in (PARTITION, sharing)]
    return Cards(name[:32], resource, tuple((each, labels.get(each)) for each in asked))


def our_name(product: str, memory_mib: float = 0) -> str:
    """A card that we do not know keeps its own name."""
    plain = re.sub("^(NVIDIA-|GEFORCE-|TESLA-|AMD-|INSTINCT-)+|-SHARED$", "", product.upper().replace("_", "-"))
    return from_driver(product, memory_mib) or plain
