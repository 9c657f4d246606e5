"""Each cloud's warning that it is about to take this machine back, read from its metadata service."""

from __future__ import annotations

import importlib
from collections.abc import Iterator
from typing import NamedTuple

WATCHED = ("aws", "gcp", "azure")


class Notice(NamedTuple):
    seconds: float | None  # time left; None is an advisory: save, but stay


def watch(cloud: str, base_url: str | None) -> Iterator[Notice]:
    """Blocks between signals and outlives any error. Ends at once for a cloud that gives no notice."""
    if cloud in WATCHED or cloud == "sandbox":
        watcher = importlib.import_module(f"{__name__}.{cloud}")
        yield from watcher.watch((base_url or watcher.DEFAULT_URL).rstrip("/"))
