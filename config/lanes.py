"""Each kind of request has threads of its own, so neither a burst of launches nor a fleet delays a status call.

A lane whose line is full answers 503 before it reads the request, so what it turns away has had no effect.
"""

import json
import random
import time
from typing import Any, cast

from a2wsgi import WSGIMiddleware

from config import meters, pools
from config.holding import App, Receive, Send
from skyfare.errors import Unavailable

THREADS = {"read": 4, "write": 4, "agent": 4, "bulk": 8}
BUSY = json.dumps(Unavailable("The server is too busy. Ask again shortly.", code="overloaded").as_json()).encode()


def lane_of(method: str, path: str) -> str:
    if path.startswith("/agent/"):
        return "agent"
    if path.startswith("/store/") or path.endswith(("/logs/", "/download/")):
        return "bulk"
    return "read" if method in ("GET", "HEAD") else "write"


def in_lanes(django: Any) -> App:
    apps = {
        lane: cast(App, WSGIMiddleware(django, workers=pools.count(f"{lane}_threads", threads)))
        for lane, threads in THREADS.items()
    }
    inside, most = dict.fromkeys(apps, 0), pools.count("lane_requests", 1000)

    async def answer(scope: Any, receive: Receive, send: Send) -> None:
        lane, began = lane_of(scope["method"], scope["path"]), time.monotonic()

        async def timed(message: Any) -> None:
            if "status" in message:
                meters.REQUESTS.labels(lane, message["status"]).observe(time.monotonic() - began)
            await send(message)

        if inside[lane] >= most:
            headers = [(b"content-type", b"application/json"), (b"retry-after", b"%d" % random.randint(1, 5))]
            await timed({"type": "http.response.start", "status": 503, "headers": headers})
            await send({"type": "http.response.body", "body": BUSY})
            return
        inside[lane] += 1
        try:
            await apps[lane](scope, receive, timed)
        finally:
            inside[lane] -= 1

    return answer
