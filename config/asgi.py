"""Ordinary views run on a bounded pool of threads that keep their database connections; only waiting is async."""

import asyncio
import os
from typing import Any, cast

from a2wsgi import WSGIMiddleware
from django.core.wsgi import get_wsgi_application

os.environ.setdefault("DJANGO_SETTINGS_MODULE", "config.settings")
_django = get_wsgi_application()

from config.holding import App, Receive, Send, holding, watcher  # noqa: E402  needs Django to be set up
from jobs.streams import routes  # noqa: E402
from jobs.tunnels import keeper  # noqa: E402

_views = holding(cast(App, WSGIMiddleware(cast(Any, _django), workers=int(os.environ.get("SKYFARE_WEB_THREADS", 8)))))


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
