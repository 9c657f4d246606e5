"""Each cloud's names for its GPUs, as ours. What is missing here is never offered."""

from skyfare.gpus import GPUS

# Where one name covers several cards, their memory tells them apart.
NAMES: dict[str, dict[str, tuple[str, ...]]] = {
    "aws": {
        "T4": ("T4",),
        "T4g": ("T4G",),
        "A10G": ("A10G",),
        "L4": ("L4",),
        "L40S": ("L40S",),
        "V100": ("V100", "V100-32GB"),
        "A100": ("A100", "A100-80GB"),
        "H100": ("H100",),
        "H200": ("H200",),
        "NVIDIA": ("H200",),  # p5e and p5en have reported this
        "RTX PRO Server 6000": ("RTXPRO6000",),
        "B200": ("B200",),
        "B300": ("B300",),
    },
    "gcp": {
        "nvidia-tesla-t4": ("T4",),
        "nvidia-tesla-v100": ("V100",),
        "nvidia-l4": ("L4",),
        "nvidia-tesla-a100": ("A100",),
        "nvidia-a100-80gb": ("A100-80GB",),
        "nvidia-h100-80gb": ("H100",),
        "nvidia-h100-mega-80gb": ("H100-MEGA",),
        "nvidia-h200-141gb": ("H200",),
        "nvidia-b200": ("B200",),
        "nvidia-rtx-pro-6000": ("RTXPRO6000",),
    },
    "azure": {
        "NC_T4_v3": ("T4",),
        "NV_A10_v5": ("A10",),
        "ND_v2": ("V100-32GB",),
        "ND_v4": ("A100",),
        "ND_A100_v4": ("A100-80GB",),
        "NC_A100_v4": ("A100-80GB",),
        "NC_H100_v5": ("H100-NVL",),
        "ND_H100_v5": ("H100",),
        "ND_H200_v5": ("H200",),
        "NC_xl_RTXPRO6000BSE_v6": ("RTXPRO6000",),
        "ND_NDR_GB200_v6": ("GB200",),
        "ND_MI300X_v5": ("MI300X",),
    },
    "lambda": {
        "v100": ("V100",),
        "rtx6000": ("RTX6000",),
        "a6000": ("A6000",),
        "a10": ("A10",),
        "a100": ("A100", "A100-80GB"),
        "h100": ("H100",),
        "gh200": ("GH200",),
        "b200": ("B200",),
    },
}


def our_name(cloud: str, theirs: str, memory_gb: float | None = None) -> str | None:
    """None for an unknown card, a fraction of one, or a name that only its memory could settle."""
    names = NAMES[cloud].get(theirs, ())
    if memory_gb is not None:
        # A tenth covers gigabytes against gibibytes: AWS gives a 24 GB card as 22,888 MiB.
        names = tuple(name for name in names if abs(memory_gb / GPUS[name].memory_gb - 1) < 0.1)
    return names[0] if len(names) == 1 else None
