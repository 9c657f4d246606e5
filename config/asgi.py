"""Ordinary views run on bounded pools of threads that keep their database connections; only waiting is async."""

import asyncio
import os
from typing import Any

from django.core.wsgi import get_wsgi_application

os.environ.setdefault("DJANGO_SETTINGS_MODULE", "config.settings")
_django = get_wsgi_application()

from config.holding import Receive, Send, holding, watcher  # noqa: E402  needs Django to be set up
from config.lanes import in_lanes  # noqa: E402
from jobs.streams import routes  # noqa: E402
from jobs.tunnels import keeper  # noqa: E402

_views = holding(in_lanes(_django))


async def application(scope: Any, receive: Receive, send: Send) -> None:
    if scope["type"] == "lifespan":
        await receive()
        watching = asyncio.gather(watcher.run(), keeper.keep(), *(work() for work in routes.BACKGROUND))
        await send({"type": "lifespan.startup.complete"})
        await receive()
        watching.cancel()
        await send({"type": "lifespan.shutdown.complete"})
    elif not await routes.handle(scope, receive, send):
        await _views(scope, receive, send)
