"""SkyPilot's ways to name GPUs."""

import re
from dataclasses import dataclass
from typing import Any

from skyfare import gpus
from skyfare.spec import units

Written = str | list[str] | dict[str, None]  # one; in order of preference; any of


@dataclass(frozen=True, order=True)
class Accelerator:
    name: str  # ours where we know the card, else as written; or a memory form such as `nvidia:80GB+`
    count: float

    def cards(self) -> list[str]:
        """The known GPUs that answer to this name."""
        if match := re.fullmatch(r"(?:([a-z]+):)?(\d+GB\+?)", self.name, re.IGNORECASE):
            memory, maker = units.gigabytes(match[2]), (match[1] or "").lower()
            return [gpu.name for gpu in gpus.GPUS.values() if memory.fits(gpu.memory_gb) and maker in ("", gpu.maker)]
        known = gpus.known_name(self.name)
        return [known] if known else []


def parse(text: str) -> Accelerator:
    parts = [part.strip() for part in text.split(":")]
    if len(parts) > 1 and re.fullmatch(r"\d+GB\+?", parts[1], re.IGNORECASE):
        parts[:2] = [":".join(parts[:2])]
    if "," in text:
        raise ValueError(f"{text!r} names several GPUs. Write {{A100, H100}} for any, or [A100, H100] for an order.")
    name, count = parts[0], parts[1] if len(parts) == 2 else "1"
    if not name or len(parts) > 2 or not re.fullmatch(units.NUMBER, count) or not 0 < float(count) <= 1024:
        raise ValueError(f"{text!r} is not a GPU and a count above zero. Write it like A100:8.")
    known = gpus.known_name(name)
    if known and known.startswith(name.upper()):  # A100-40GB stays as written, and still means A100
        name = known
    return Accelerator(name, float(count) if float(count) % 1 else int(float(count)))


def normalise(value: Any) -> Written | None:
    if isinstance(value, set | frozenset):
        value = dict.fromkeys(sorted(value))
    if isinstance(value, dict):
        value = {str(name) if count is None else f"{name}:{count}": None for name, count in value.items()}
    elif isinstance(value, list | tuple):
        if not all(isinstance(item, str) for item in value):
            raise ValueError("Write each item with no space after its colon, like `- T4:1`.")
        value = [str(item) for item in value]
    elif value is not None:
        value = str(value)
    each(value)
    return value or None


def each(written: Written | None) -> list[Accelerator]:
    if not written:
        return []
    parsed = [parse(text) for text in ([written] if isinstance(written, str) else written)]
    return sorted(parsed) if isinstance(written, dict) else parsed
