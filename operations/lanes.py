"""Each kind of request has threads of its own, so neither a burst of launches nor a fleet delays a status call.

A node's notice, its orders and its saves each have a lane too, so that none of them queues behind the calls that
replace other nodes.

Within a lane one user never holds every thread, however many tokens they have. Floods of log have their own lane.

A lane whose queue is full answers 503 before it reads the request, so a rejected request has had no effect.
"""

import asyncio
import io
import json
import random
import re
import time
from collections import Counter
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager, closing, suppress
from typing import Any, cast

from a2wsgi import WSGIMiddleware
from a2wsgi.wsgi import build_environ
from django.conf import settings
from django.db import connection
from django.http import parse_cookie

from accounts.tokens import digest
from operations import meters, pools
from operations.long_polls import App, Receive, Send, watcher
from skyfare.errors import Unavailable

# SQLite never keeps a reader waiting, so a second thread for status calls would only fight the first for the GIL.
THREADS = {"status": 1 if connection.vendor == "sqlite" else 4, "read": 4, "write": 4, "bulk": 8, "flood": 2}
NODE_THREADS = {"orders": 2, "notice": 4, "save": 8, "agent": 4}
NOTICE = re.compile(r"/agent/v1/(notice|nodes/\d+/(checkpoint|checkpoint-slots|.+/(uploads|joins|deletions)))")
SAVES = ("/store/checkpoints/", "/store/outputs/", "/store/parts/")
STATUS = re.compile(r"/api/v1/runs/([^/]+/)?")
SHORT_BYTES = 2**16
DRAIN_SECONDS = 30
USER = "skyfare.user"  # in the scope, once the request's token or session has been checked
MOST_OWNERS = 10_000
BUSY = json.dumps(Unavailable("The server is too busy. Ask again shortly.", code="overloaded").as_json()).encode()


def lane_of(method: str, path: str) -> str:
    if path.startswith("/agent/"):
        return "orders" if path.endswith("/orders") else "notice" if NOTICE.fullmatch(path) else "agent"
    if method == "PUT" and path.startswith(SAVES):
        return "save"
    if path.startswith("/store/") or path.endswith(("/logs/", "/download/")):
        return "bulk"
    if method not in ("GET", "HEAD"):
        return "write"
    return "status" if STATUS.fullmatch(path) else "read"


def _lane_for(scope: Any) -> str:
    lane = lane_of(scope["method"], scope["path"])
    return "flood" if lane == "agent" and scope["path"].endswith("/log") and not _is_short(scope) else lane


class _Callers:
    """Who is asking, as far as can be told with no query. A token or session is known for its user's once it has had
    one answer. Nodes and signed URLs are nobody's."""

    def __init__(self) -> None:
        self._owners: dict[str, str] = {}

    def of(self, scope: Any) -> str:
        if scope["path"].startswith(("/agent/", "/store/")):
            return ""
        credential = self._credential(scope)
        return self._owners.get(credential, credential) or (scope.get("client") or [""])[0]

    def learn(self, scope: Any) -> None:
        if USER in scope and (credential := self._credential(scope)):
            self._owners.pop(credential, None)  # so that those which were used longest ago come first
            self._owners[credential] = f"user {scope[USER]}"
            if len(self._owners) > MOST_OWNERS:
                del self._owners[next(iter(self._owners))]

    @staticmethod
    def _credential(scope: Any) -> str:
        headers = dict(scope["headers"])
        token, cookies = (headers.get(name, b"").decode("latin-1") for name in (b"authorization", b"cookie"))
        secret = token or parse_cookie(cookies).get(settings.SESSION_COOKIE_NAME)
        return digest(secret) if secret else ""


class _Shares:
    """A caller's requests beyond their share wait here, and not in the queue that everyone else's join."""

    def __init__(self, threads: int) -> None:
        self.inside = Counter[str]()
        self._share, self._turns = max(2, threads - 1), dict[str, asyncio.Semaphore]()

    @asynccontextmanager
    async def turn(self, caller: str) -> AsyncIterator[None]:
        if not caller:
            yield
            return
        self.inside[caller] += 1
        try:
            async with self._turns.setdefault(caller, asyncio.Semaphore(self._share)):
                yield
        finally:
            self.inside[caller] -= 1
            if not self.inside[caller]:
                del self.inside[caller], self._turns[caller]


class _Body:
    def __init__(self, scope: Any, receive: Receive) -> None:
        self._receive = receive
        self._coming = dict(scope["headers"]).get(b"expect") is None

    async def receive(self) -> Any:
        message = await self._receive()
        self._coming = bool(message.get("more_body"))
        return message

    async def drain(self) -> None:
        """A client that is cut off while it sends sees a broken connection, and never the reason."""
        with suppress(TimeoutError):
            async with asyncio.timeout(DRAIN_SECONDS):
                while self._coming:
                    await self.receive()


def _is_short(scope: Any) -> bool:
    """Whether the request and its answer may each be held whole."""
    headers = dict(scope["headers"])
    small = b"transfer-encoding" not in headers and int(headers.get(b"content-length", 0)) <= SHORT_BYTES
    return small and lane_of(scope["method"], scope["path"]) in ("status", *NODE_THREADS)


def _lane(django: Any, threads: int) -> App:
    """a2wsgi streams every reply, which costs CPU (see docs/architecture.md), so short ones are sent whole."""
    streaming = WSGIMiddleware(django, workers=threads)

    def whole(scope: Any, body: bytes) -> tuple[dict[str, Any], bytes]:
        start: dict[str, Any] = {"type": "http.response.start"}

        def begin(status: str, headers: list[tuple[str, str]]) -> None:
            start["status"] = int(status[:3])
            start["headers"] = [(name.lower().encode(), value.strip().encode("latin-1")) for name, value in headers]

        with closing(django(build_environ(scope, cast(Any, io.BytesIO(body))), begin)) as response:
            return start, b"".join(response)

    async def answer(scope: Any, receive: Receive, send: Send) -> None:
        if not _is_short(scope):
            await streaming(scope, receive, send)
            return
        body, message = b"", dict[str, Any](more_body=True)
        while message.get("more_body"):
            message = await receive()
            body += message.get("body", b"")
        if message["type"] == "http.request":  # or the caller has hung up
            start, body = await asyncio.get_running_loop().run_in_executor(streaming.executor, whole, scope, body)
            await send(start)
            await send({"type": "http.response.body", "body": body})

    return answer


def in_lanes(django: Any) -> App:
    threads = {lane: pools.count(f"{lane}_threads", count) for lane, count in (THREADS | NODE_THREADS).items()}
    apps = {lane: _lane(django, count) for lane, count in threads.items()}
    inside, most = dict.fromkeys(apps, 0), pools.count("lane_requests", 1000)
    shares, callers = {lane: _Shares(count) for lane, count in threads.items()}, _Callers()

    async def answer(scope: Any, receive: Receive, send: Send) -> None:
        lane, caller, body, began = _lane_for(scope), callers.of(scope), _Body(scope, receive), time.monotonic()

        async def timed(message: Any) -> None:
            if message.get("status") == 413:
                await body.drain()
            if "status" in message:
                callers.learn(scope)
                meters.REQUESTS.labels(lane, message["status"]).observe(time.monotonic() - began)
            await send(message)

        # One who has filled the lane leaves a little more room for those who have next to nothing in it.
        if inside[lane] >= most + (most // 4 if caller and shares[lane].inside[caller] < threads[lane] else 0):
            headers = [(b"content-type", b"application/json"), (b"retry-after", b"%d" % random.randint(1, 5))]
            await timed({"type": "http.response.start", "status": 503, "headers": headers})
            await send({"type": "http.response.body", "body": BUSY})
            return
        inside[lane] += 1
        if lane in NODE_THREADS and inside[lane] > threads[lane]:
            watcher.backlogs.setdefault(lane, began)
        try:
            async with shares[lane].turn(caller):
                owner = callers.of(scope)  # which may have been learnt while it waited
                async with shares[lane].turn(owner if owner != caller else ""):
                    await apps[lane](scope, body.receive, timed)
        finally:
            inside[lane] -= 1
            if inside[lane] <= threads[lane]:
                watcher.backlogs.pop(lane, None)

    return answer
