"""Tells a node whether its routine calls should wait. That takes no thread and no query, so any load can bear it."""

import json
import random
from typing import Any

from operations.long_polls import App, Receive, Send, watcher

PATH = "/agent/v1/pause"


def with_pauses(app: App) -> App:
    async def answer(scope: Any, receive: Receive, send: Send) -> None:
        if scope["path"] != PATH:
            await app(scope, receive, send)
            return
        body = json.dumps({"seconds": round(watcher.pause * random.uniform(0.5, 1), 1)}).encode()
        headers = [(b"content-type", b"application/json"), (b"content-length", b"%d" % len(body))]
        await send({"type": "http.response.start", "status": 200, "headers": headers})
        await send({"type": "http.response.body", "body": body})

    return answer
