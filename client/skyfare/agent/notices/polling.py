"""What the watchers share: asking a metadata service, and telling each signal once."""

from __future__ import annotations

import http.client
import time
import urllib.request
from collections.abc import Callable, Iterable, Iterator
from datetime import datetime, timezone

from skyfare.agent.notices import Notice

INTERVAL_SECONDS = 1.0

# A proxy would answer for its own machine, or not at all.
_direct = urllib.request.build_opener(urllib.request.ProxyHandler({}))


def fetch(url: str, headers: dict[str, str], method: str = "GET", timeout: float = 5) -> str:
    with _direct.open(urllib.request.Request(url, headers=headers, method=method), timeout=timeout) as reply:
        return str(reply.read().decode())


def seconds_until(deadline: datetime) -> float:
    return max(0.0, (deadline - datetime.now(timezone.utc)).total_seconds())


def poll(look: Callable[[], Iterable[tuple[str, Notice]]]) -> Iterator[Notice]:
    """Calls `look` for ever. It names each signal that it sees, and a name is told only once."""
    told = set()
    while True:
        try:
            for name, notice in look():
                if name not in told:
                    told.add(name)
                    yield notice
        except (OSError, http.client.HTTPException, ValueError, LookupError, TypeError, AttributeError):
            pass  # unreachable or garbled for now
        time.sleep(INTERVAL_SECONDS)
