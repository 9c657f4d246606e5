"""When a node next makes a routine call: a small piece of log, or word of its step or its GPUs."""

from __future__ import annotations

import contextlib
import time

from skyfare.agent.link import Link
from skyfare.errors import SkyfareError

CROWDED_SECONDS = 10  # a server that asks for such pauses has a large fleet
LONGEST_SECONDS = 900  # after which a call goes however busy the server is, since idle limits depend on it


class Pace:
    """Of one kind of call. In a large fleet a node first asks whether to pause, and the answer holds for all kinds."""

    def __init__(self, link: Link) -> None:
        self._link = link
        self._due = self._called_at = time.monotonic()

    def is_due(self) -> bool:
        now, link = time.monotonic(), self._link
        if link.crowded and self._due <= now < self._called_at + LONGEST_SECONDS:
            if link.paused_until <= now:
                with contextlib.suppress(SkyfareError):
                    link.paused_until = now + link.ask("GET", "pause")["seconds"]
            self._due = min(link.paused_until, self._called_at + LONGEST_SECONDS)
        return self._due <= now

    def called(self, again_in: float) -> None:
        self._called_at = time.monotonic()
        self._due = self._called_at + again_in
        self._link.crowded = again_in >= CROWDED_SECONDS
