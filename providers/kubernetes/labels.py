"""Which GPUs a node has, from what its device plugins offer and what the usual labels call them."""

import re
from collections.abc import Iterator, Mapping
from typing import NamedTuple

from providers.descriptors import UNKNOWN_GPU
from skyfare.gpus import GPUS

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
# Cards whose label is not simply their name among other words.
SPELLINGS = {
    r"H100-NVL": "H100-NVL",
    r"H100-MEGA": "H100-MEGA",
    r"RTX-?PRO-6000": "RTXPRO6000",
    r"RTX-6000(?!-ADA)": "RTX6000",
}
LARGER = {"A100": "A100-80GB", "V100": "V100-32GB"}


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
    name = our_name(labels[key], int(memory) / 1024 if memory.isdigit() else 0)
    if size := labels.get(PARTITION) or labels[key].partition("-MIG-")[2]:
        name = f"MIG-{size}"
    elif labels[key].endswith("-SHARED") or labels.get("nvidia.com/gpu.replicas", "1") != "1" or sharing in labels:
        name = f"{name[:25]}-shared"
    telling = (key, NAMES[key], PARTITION, sharing, "nvidia.com/gpu.replicas")
    # An autoscaler's next node will not have the labels that NVIDIA's operator adds later, so only these are asked for.
    asked = [each for each in telling if each in labels or each in (PARTITION, sharing)]
    return Cards(name[:32], resource, tuple((each, labels.get(each)) for each in asked))


def our_name(product: str, memory_gb: float = 0) -> str:
    """Such as A100-80GB for NVIDIA-A100-SXM4-80GB. A card that we do not know keeps its own name."""
    spelled = re.sub(r"[\s_]+", "-", product.upper()).removesuffix("-SHARED")
    words = spelled.split("-")
    name = next((name for pattern, name in SPELLINGS.items() if re.search(pattern, spelled)), "")
    name = name or next((each for each in (*words, "".join(words[-2:])) if each in GPUS), "")
    if name in LARGER:
        larger = GPUS[LARGER[name]]
        return larger.name if f"{larger.memory_gb}GB" in words or memory_gb > 0.9 * larger.memory_gb else name
    return name or re.sub("^(NVIDIA-|GEFORCE-|TESLA-|AMD-|INSTINCT-)+", "", spelled)
