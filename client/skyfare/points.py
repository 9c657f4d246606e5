"""A metric's points, as the agent and the server both pack and thin them."""

from __future__ import annotations

import math
import struct
from collections.abc import Iterable, Sequence

Point = tuple[int, float, float]  # the step, the time in seconds since 1970, and the value
PACKED = struct.Struct("<qdd")
LAST_STEP = 2**53  # JavaScript holds no larger whole number exactly
LONGEST_NAME = 100
MOST_NAMES, MOST_LINKS = 1000, 20
MOST_IN_A_REPORT = 20_000


def pack(points: Iterable[Point]) -> bytes:
    return b"".join([PACKED.pack(*point) for point in points])


def unpack(data: bytes | memoryview) -> list[Point]:
    return list(PACKED.iter_unpack(data))


def thin(points: Sequence[Point], most: int) -> list[Point]:
    """At most `most` of these, which are in the order of their steps.

    The first point at or after each multiple of a power of two stays, so that different runs keep the same steps. So do
    the last, the least, the greatest and the first that is not finite.
    """
    if len(points) <= most:
        return list(points)
    finite = [index for index, point in enumerate(points) if math.isfinite(point[2])]
    kept = {len(points) - 1, next((index for index, point in enumerate(points) if not math.isfinite(point[2])), 0)}
    kept.update(pick(finite, key=lambda index: points[index][2], default=0) for pick in (min, max))
    firsts = {points[index][0]: index for index in reversed(range(len(points)))}
    while len(firsts) > max(1, most - len(kept)):
        firsts = {step >> 1: index for step, index in firsts.items()}  # latest first, so the earlier of a pair wins
    return [points[index] for index in sorted(kept.union(firsts.values()))]


def begins_again(step: int, before: int) -> bool:
    """Whether a script counts from the start again, as in each epoch. A little behind is another rank."""
    return step <= before // 2 and step < before - 1


def as_json(value: float) -> float | str:
    """JSON has no NaN or infinity. Python's `float` and JavaScript's `Number` both read these words."""
    return value if math.isfinite(value) else "NaN" if math.isnan(value) else "Infinity" if value > 0 else "-Infinity"
