"""Kubernetes warns a pod with a signal. Its first process takes that, and writes down when it will be killed."""

from __future__ import annotations

import time
from collections.abc import Iterator
from pathlib import Path

from skyfare.clouds.notices import Notice, poll

DEFAULT_URL = "/skyfare/evicted"
# A kubelet sends the same signal to a pod that has used too much disk or memory, and kills it two seconds later. That
# is no reclaim, so the server is left to read the cause in the pod's status.
DOUBT_SECONDS = 3


def watch(base_url: str) -> Iterator[Notice]:
    def look() -> list[tuple[str, Notice]]:
        left = max(0.0, float(Path(base_url).read_text()) - time.time())
        return [("eviction", Notice(left, DOUBT_SECONDS))]

    return poll(look)
