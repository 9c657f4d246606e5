"""The GPUs that Skyfare knows, under SkyPilot's names. Cards that differ in memory never share a name."""

import difflib
from typing import NamedTuple


class Gpu(NamedTuple):
    name: str
    maker: str
    memory_gb: int


GPUS = {
    gpu.name: gpu
    for gpu in (
        Gpu("K80", "nvidia", 12),
        Gpu("M60", "nvidia", 8),
        Gpu("P4", "nvidia", 8),
        Gpu("P100", "nvidia", 16),
        Gpu("T4", "nvidia", 16),
        Gpu("T4G", "nvidia", 16),
        Gpu("V100", "nvidia", 16),
        Gpu("V100-32GB", "nvidia", 32),
        Gpu("RTX6000", "nvidia", 24),
        Gpu("A6000", "nvidia", 48),
        Gpu("A10", "nvidia", 24),
        Gpu("A10G", "nvidia", 24),
        Gpu("L4", "nvidia", 24),
        Gpu("L40S", "nvidia", 48),
        Gpu("A100", "nvidia", 40),
        Gpu("A100-80GB", "nvidia", 80),
        Gpu("H100", "nvidia", 80),
        Gpu("H100-MEGA", "nvidia", 80),
        Gpu("H100-NVL", "nvidia", 94),
        Gpu("H200", "nvidia", 141),
        Gpu("GH200", "nvidia", 96),
        Gpu("RTXPRO6000", "nvidia", 96),
        Gpu("B200", "nvidia", 180),
        Gpu("GB200", "nvidia", 192),
        Gpu("B300", "nvidia", 268),
        Gpu("MI300X", "amd", 192),
        # No cloud that we know rents these, but teams own them.
        Gpu("A30", "nvidia", 24),
        Gpu("A40", "nvidia", 48),
        Gpu("L40", "nvidia", 48),
        Gpu("A4000", "nvidia", 16),
        Gpu("A4500", "nvidia", 20),
        Gpu("A5000", "nvidia", 24),
        Gpu("RTX8000", "nvidia", 48),
        Gpu("RTX6000-ADA", "nvidia", 48),
        Gpu("RTX2080TI", "nvidia", 11),
        Gpu("RTX3060", "nvidia", 12),
        Gpu("RTX3080", "nvidia", 10),
        Gpu("RTX3090", "nvidia", 24),
        Gpu("RTX3090TI", "nvidia", 24),
        Gpu("RTX4080", "nvidia", 16),
        Gpu("RTX4090", "nvidia", 24),
        Gpu("RTX5080", "nvidia", 16),
        Gpu("RTX5090", "nvidia", 32),
    )
}

# Spellings that state the memory of a card whose name leaves it out.
_SPELLED_OUT = {f"{gpu.name}-{gpu.memory_gb}GB": gpu.name for gpu in GPUS.values()}


def known_name(written: str) -> str | None:
    """Our spelling of a GPU's name. An exact match wins, then the only name that it begins (`V100-32`)."""
    upper = written.strip().upper()
    if upper in GPUS:
        return upper
    if upper in _SPELLED_OUT:
        return _SPELLED_OUT[upper]
    matches = [name for name in GPUS if "-" in upper and name.startswith(upper)]
    return matches[0] if len(matches) == 1 else None


def nearest_names(written: str) -> list[str]:
    return difflib.get_close_matches(written.upper(), GPUS, n=3, cutoff=0)
