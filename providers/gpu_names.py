"""From a provider's name for a GPU to ours. What is missing from its table is never offered."""

import re
from collections.abc import Mapping, Sequence
from functools import cache

from skyfare.gpus import GPUS


def our_name(table: Mapping[str, Sequence[str]], theirs: str, memory_gb: float | None = None) -> str | None:
    """Where one name covers several cards, memory tells them apart. None for an unknown card or a fraction of one."""
    names = table.get(theirs, ())
    if memory_gb is not None:
        # A tenth covers gigabytes against gibibytes: a 24 GB card may be listed as 22,888 MiB.
        names = [name for name in names if abs(memory_gb / GPUS[name].memory_gb - 1) < 0.1]
    return names[0] if len(names) == 1 else None


@cache
def from_driver(product: str, memory_mib: float | None = None) -> str | None:
    """Our name for what NVIDIA's driver calls, say, NVIDIA A100-SXM4-80GB. None for a card that we do not know."""
    words = re.findall("[A-Z0-9]+", product.upper())
    spelled = re.sub(r"(RTX|PRO) (?=PRO|\d)| (?=TI\b)", r"\1", " ".join(words))
    if "LAPTOP" in words or "SUPER" in words:
        return None
    names = [name for word in spelled.split() for name in GPUS if name.partition("-")[0] == word]
    if "ADA" in words:
        names = [name for name in names if name.endswith("-ADA")]
    # A card may hold an eighth of its memory back for error correction.
    fitting = [name for name in names if not memory_mib or 0.85 < memory_mib / 1024 / GPUS[name].memory_gb < 1.1]
    return next(iter([name for name in fitting if name.partition("-")[2] in words] or fitting or names), None)
