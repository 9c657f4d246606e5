"""Times the dataset's bucket from this node, so that the router's ties go by measurement and not by distance."""

from __future__ import annotations

import contextlib
import time
from typing import Any

from skyfare.agent.link import Link
from skyfare.errors import SkyfareError

TRIES = 3


def report(link: Link, route: str, objects: list[dict[str, Any]]) -> None:
    """The quickest of a few one-byte reads. It is no loss if this fails."""
    url = next((each["url"] for each in objects if each["size"]), None)
    with contextlib.suppress(SkyfareError, OSError):
        if url:
            link.ask("POST", f"{route}/latency", {"milliseconds": min(_time(link, url) for _ in range(TRIES))})


def _time(link: Link, url: str) -> float:
    began = time.monotonic()
    link.store.send("GET", url, None, {"Range": "bytes=0-0"})
    return (time.monotonic() - began) * 1000
