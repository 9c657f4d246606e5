"""A provider's warning that it is about to take this machine back. The agent reads it on the node."""

from __future__ import annotations

import http.client
import importlib
import importlib.util
import time
import urllib.request
from collections.abc import Callable, Iterable, Iterator
from datetime import datetime, timezone
from typing import NamedTuple

from skyfare.clouds import PROVIDERS

INTERVAL_SECONDS = 1.0

# A proxy would answer for its own machine, or not at all.
_direct = urllib.request.build_opener(urllib.request.ProxyHandler({}))


class Notice(NamedTuple):
    seconds: float | None  # time left; None is an advisory: save, but stay
    report_after: float = 0  # seconds. The job is told at once, and the server only if the machine lasts so long


def watch(cloud: str, base_url: str | None) -> Iterator[Notice]:
    """Blocks between notices and outlives any error. Ends at once for a provider with no `notices` module."""
    module = f"skyfare.clouds.{PROVIDERS[cloud].folder}.notices"
    if importlib.util.find_spec(module):
        watcher = importlib.import_module(module)
        yield from watcher.watch((base_url or watcher.DEFAULT_URL).rstrip("/"))


def fetch(url: str, headers: dict[str, str], method: str = "GET", timeout: float = 5) -> str:
    with _direct.open(urllib.request.Request(url, headers=headers, method=method), timeout=timeout) as reply:
        return str(reply.read().decode())


def seconds_until(deadline: datetime) -> float:
    return max(0.0, (deadline - datetime.now(timezone.utc)).total_seconds())


def poll(look: Callable[[], Iterable[tuple[str, Notice]]]) -> Iterator[Notice]:
    """Calls `look` for ever. It names each signal that it sees, and each name is reported only once."""
    reported = set()
    while True:
        try:
            for name, notice in look():
                if name not in reported:
                    reported.add(name)
                    yield notice
        except (OSError, http.client.HTTPException, ValueError, LookupError, TypeError, AttributeError):
            pass  # unreachable or garbled for now
        time.sleep(INTERVAL_SECONDS)
