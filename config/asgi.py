"""Ordinary views run on bounded pools of threads that keep their database connections; only waiting is async."""

import asyncio
import os
from typing import Any

from django.core.wsgi import get_wsgi_application

os.environ.setdefault("DJANGO_SETTINGS_MODULE", "config.settings")
_django = get_wsgi_application()

from config import streams  # noqa: E402
from jobs.nodes.tunnels import pool  # noqa: E402
from operations.lanes import in_lanes  # noqa: E402
from operations.long_polls import Receive, Send, watcher, with_long_polls  # noqa: E402  needs Django to be set up
from operations.pauses import with_pauses  # noqa: E402

_views = with_pauses(with_long_polls(in_lanes(_django)))


async def application(scope: Any, receive: Receive, send: Send) -> None:
    if scope["type"] == "lifespan":
        await receive()
        watching = asyncio.gather(watcher.run(), pool.keep(), *(work() for work in streams.BACKGROUND))
        await send({"type": "lifespan.startup.complete"})
        await receive()
        watching.cancel()
        await send({"type": "lifespan.shutdown.complete"})
    elif not await streams.handle(scope, receive, send):
        await _views(scope, receive, send)
