"""The points that wait for the next report, at steps that never go back."""

from __future__ import annotations

import base64
import math
from collections.abc import Callable
from typing import Any

from skyfare.points import LAST_STEP, MOST_IN_A_REPORT, MOST_NAMES, Point, begins_again, pack, thin

MOST_ON_A_CURVE = 500  # in one report, besides the extremes


class Track:
    """One metric. `counted` says that the script gives no steps, so its points are numbered from 1."""

    def __init__(self, rank: int, counted: bool) -> None:
        self.rank, self.counted = rank, counted
        self.step = self.shift = 0
        self._interrupted = 0, LAST_STEP  # the shift and the script's step before its count last began again
        self.points: list[Point] = []
        self._extremes: set[int] = set()  # which of those were the least or the greatest so far
        self._least, self._greatest = math.inf, -math.inf
        self._fresh = True

    def add(self, step: int | None, at: float, value: float) -> None:
        if step is None:
            step = self.step + self.counted
        else:
            if begins_again(step, before := self.step - self.shift):
                self._interrupted, self.shift = (self.shift, before), self.step + (step == 0)
            elif step > self._interrupted[1] and begins_again(before, step):  # that was an evaluation, not an epoch
                self.shift, self._interrupted = self._interrupted[0], (0, LAST_STEP)
            step = max(step + self.shift, self.step)
        self.step = min(step, LAST_STEP)
        if value < self._least or value > self._greatest:
            self._least, self._greatest = min(self._least, value), max(self._greatest, value)
            self._extremes.add(len(self.points))
        self.points.append((self.step, at, value))

    def shrink(self, most: int) -> None:
        """The server needs each new extreme, to know the least and the greatest before any step that is undone."""
        if len(self.points) <= most:
            return
        indexed = [(step, index, value) for index, (step, _, value) in enumerate(self.points)]
        kept = {int(index) for _, index, _ in thin(indexed, min(MOST_ON_A_CURVE, most // 2))}
        kept.update(pick(self._extremes, key=lambda index: indexed[index][2], default=0) for pick in (min, max))
        kept.update(sorted(self._extremes)[len(kept) - most :])
        order = sorted(kept)
        self.points = [self.points[index] for index in order]
        self._extremes = {place for place, index in enumerate(order) if index in self._extremes}

    def take(self) -> dict[str, Any]:
        points = base64.b64encode(pack(self.points)).decode()
        taken = {"points": points, "counted": self.counted, "shift": self.shift, "fresh": self._fresh}
        self.points, self._extremes, self._fresh = [], set(), False
        return taken


class Tracks:
    def __init__(self, remark: Callable[[str], None]) -> None:
        self._tracks: dict[str, Track] = {}
        self.waiting = 0
        self._remark, self._too_many = remark, False

    def add(self, name: str, rank: int, step: int | None, at: float, value: float) -> None:
        """Of several ranks that log one name, the lowest counts. A step that is given beats one that is counted."""
        track = self._tracks.get(name)
        if track is None and len(self._tracks) >= MOST_NAMES:
            if not self._too_many:
                self._remark(f"The job logs over {MOST_NAMES:,} metrics. {name} and any later new name are left out.")
            self._too_many = True
            return
        if track is None or rank < track.rank or (rank == track.rank and track.counted and step is not None):
            earlier = track.points if track and rank == track.rank else []
            track = self._tracks[name] = Track(rank, counted=step is None)
            for count, *point in earlier:
                track.add(min(count, step or 0), *point)
        if rank == track.rank:
            track.add(step, at, value)
            self.waiting += 1
            if self.waiting > 5 * MOST_IN_A_REPORT:
                self._shrink()

    def leading(self) -> Track | None:
        """The one whose steps say best how far the job is."""
        return max((each for each in self._tracks.values() if not each.counted), key=lambda t: t.step, default=None)

    def take(self) -> dict[str, dict[str, Any]]:
        self._shrink()
        self.waiting = 0
        return {name: track.take() for name, track in self._tracks.items() if track.points}

    def _shrink(self) -> None:
        """Those with few points leave their share of a report to the others."""
        left, tracks = MOST_IN_A_REPORT, sorted(self._tracks.values(), key=lambda track: len(track.points))
        for done, track in enumerate(tracks):
            track.shrink(left // (len(tracks) - done))
            left -= len(track.points)
        self.waiting = MOST_IN_A_REPORT - left
