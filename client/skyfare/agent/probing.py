"""A replica's readiness probe, made on the node itself."""

from __future__ import annotations

import contextlib
import http.client
import json
import threading
from typing import Any

from skyfare.agent.link import Superseded
from skyfare.agent.machine import Machine

MISSES = 3  # in a row, before a ready replica counts as not


def watch(machine: Machine, probe: dict[str, Any], until: threading.Event) -> None:
    ready, misses = False, 0
    with contextlib.suppress(Superseded):
        while not until.wait(5 if ready and not misses else 0.5):
            misses = 0 if _passes(machine.port, probe) else misses + 1
            if ready != (misses == 0 or (ready and misses < MISSES)):
                ready = not ready
                machine.link.post(f"nodes/{machine.rank}/ready", {"ready": ready})


def _passes(port: int | None, probe: dict[str, Any]) -> bool:
    data, headers = probe["post_data"], probe["headers"]
    if data is not None:
        data = (data if isinstance(data, str) else json.dumps(data)).encode()
        headers = {"Content-Type": "application/json", **headers}
    with contextlib.closing(http.client.HTTPConnection("localhost", port, probe["timeout_seconds"] or 15)) as replica:
        try:
            replica.request("GET" if data is None else "POST", "/" + probe["path"].lstrip("/"), data, headers)
            response = replica.getresponse()
            response.read(2**20)
            return 200 <= response.status < 300
        except (OSError, ValueError, http.client.HTTPException):
            return False
