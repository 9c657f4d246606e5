"""Kubernetes warns a pod with a signal. Its first process takes that, and writes down when it will be killed."""

from __future__ import annotations

import time
from collections.abc import Iterator
from pathlib import Path

from skyfare.clouds.notices import Notice, poll

DEFAULT_URL = "/skyfare/evicted"


def watch(base_url: str) -> Iterator[Notice]:
    return poll(lambda: [("eviction", Notice(max(0.0, float(Path(base_url).read_text()) - time.time())))])
