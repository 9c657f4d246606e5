"""Keeps long polls open with no thread and no database connection of their own. See jobs.pulses."""

import asyncio
import contextlib
import json
import logging
import time
from collections.abc import Awaitable, Callable
from concurrent.futures import ThreadPoolExecutor
from datetime import datetime, timedelta
from typing import Any, NamedTuple

from django.conf import settings
from django.db import DatabaseError, connection
from django.utils import timezone

from jobs import heartbeats, pacing, pulses
from jobs.nodes.streams import guard
from jobs.nodes.streams.asgi import Receive, Send, first_of
from operations import meters

LOOK_SECONDS = 0.1
LISTENING_LOOK_SECONDS = 2  # for a pulse whose announcement was lost
LATE = timedelta(seconds=5)  # allows for slow commits and for clocks that differ between hosts
PRESENCE_SECONDS = 20
BEHIND_SECONDS = 3
REPEATED_FROM = 20  # seconds between heartbeats, from which they can wait to be written together
REPEAT_WITHIN = 2  # seconds, for which a pulse that came in between is still remembered
MOST_REPEATS = 4
HOLD, NODE = pulses.HOLD_HEADER.lower().encode(), heartbeats.NODE_HEADER.lower().encode()
GRANT = "skyfare.grant"  # in the scope of a user's long poll
App = Callable[[Any, Receive, Send], Awaitable[None]]
log = logging.getLogger(__name__)


class Watcher:
    """Listens on Redis, or else makes one query ten times a second, for everyone who waits in this process."""

    def __init__(self) -> None:
        self.waiting: dict[str, dict[asyncio.Event, int]] = {}
        self.backlogs: dict[str, float] = {}  # since when nodes' calls have been queueing, by lane
        self.cycle = self.pause = 0.0  # from jobs.pacing, for code that can make no query
        self.closing = self.listening = False
        self._announced: tuple[dict[str, int], dict[str, int]] = {}, {}  # since the last look, and the one before
        self._thread = ThreadPoolExecutor(1, "pulses")
        self._looked_at = timezone.now()
        self._present_at = self._written_at = float("-inf")

    async def wait(self, key: str, seen: int, seconds: float) -> bool:
        """Until the pulse has passed `seen`, or for `seconds`. Returns whether it has."""
        if any(announced.get(key, 0) > seen for announced in self._announced):  # while its view was finishing
            return True
        event = asyncio.Event()
        self.waiting.setdefault(key, {})[event] = seen
        try:
            with contextlib.suppress(TimeoutError), meters.HELD.track_inprogress():
                async with asyncio.timeout(0.5 if self.closing else seconds):
                    await event.wait()
        finally:
            del self.waiting[key][event]
            if not self.waiting[key]:
                del self.waiting[key]
        return event.is_set()

    async def run(self) -> None:
        await asyncio.gather(self._keep_looking(), self._listen())

    def _heard(self, serials: dict[str, int]) -> None:
        self._announced[0].update(serials)
        for key in self.waiting.keys() if self.closing else serials.keys() & self.waiting.keys():
            for event, seen in self.waiting[key].items():
                if self.closing or serials[key] > seen:
                    event.set()

    async def _listen(self) -> None:
        if not (channel := pulses.channel()):
            return
        import redis.asyncio

        while True:
            try:
                client = redis.asyncio.from_url(settings.REDIS_URL, socket_connect_timeout=2, socket_keepalive=True)
                async with client, client.pubsub() as subscription:
                    await subscription.subscribe(channel)
                    async for message in subscription.listen():
                        self.listening = True
                        if message["type"] == "message":
                            self._heard(json.loads(message["data"]))
            except (redis.RedisError, OSError) as error:
                log.debug("Could not listen for pulses: %s", error)
            self.listening = False
            await asyncio.sleep(1)

    async def _keep_looking(self) -> None:
        looked_at = float("-inf")
        while True:
            await asyncio.sleep(LOOK_SECONDS)
            now = time.monotonic()
            if self.closing:
                self._heard({})
            if self.listening and now < looked_at + LISTENING_LOOK_SECONDS:
                continue
            if self.waiting or self.backlogs or heartbeats.unwritten or now > self._present_at + PRESENCE_SECONDS:
                looked_at, self._announced = now, ({}, self._announced[0])
                self._heard(await asyncio.get_running_loop().run_in_executor(self._thread, self._look))

    def _look(self) -> dict[str, int]:
        since: datetime = self._looked_at - LATE
        try:
            self._write()
            now = timezone.now()
            serials = dict(pulses.changed_since(since))
            self._looked_at = now
            return serials
        except DatabaseError as error:
            log.debug("Could not read the pulses: %s", error)
            connection.close()
            return {}

    def _write(self) -> None:
        if (now := time.monotonic()) > self._present_at + PRESENCE_SECONDS:
            self._present_at = now
            pulses.bump(pulses.WEB)
        if now > self._written_at + 1:
            self._written_at = now
            if any(now > since + BEHIND_SECONDS for since in list(self.backlogs.values())):
                pulses.bump(pulses.BEHIND)
            heartbeats.write()
            self.cycle, self.pause = pacing.heartbeat_seconds(), pacing.pause_seconds()


watcher = Watcher()


class Hold(NamedTuple):
    key: str
    seen: int
    seconds: float
    node: int  # whose heartbeat it is, or 0
    reply: dict[str, Any]
    repeats: int = 0  # since a view last answered


def with_long_polls(app: App) -> App:
    """In a large fleet most heartbeats only repeat a request that has just run out. Those are held again at once."""
    ran_out: dict[tuple[object, ...], Hold] = {}

    async def held(scope: Any, receive: Receive, send: Send) -> None:
        request = scope["method"], scope["path"], scope["query_string"], dict(scope["headers"]).get(b"authorization")
        hold: Hold | None
        if last := ran_out.pop(request, None):
            heartbeats.unwritten.append(last.node)
            hold = last._replace(seconds=pacing.until_heartbeat(last.node, watcher.cycle), repeats=last.repeats + 1)
        elif not (hold := await _ask(app, scope, receive, send)):
            return
        waiting, grant = watcher.wait(hold.key, hold.seen, hold.seconds), scope.get(GRANT)
        if grant:  # a user whose access has ended is let go, asks again, and is then told why not
            await first_of(waiting, guard.until_ended(grant))
        elif not await waiting and hold.node and hold.repeats < MOST_REPEATS and watcher.cycle >= REPEATED_FROM:
            ran_out[request] = hold
            asyncio.get_running_loop().call_later(REPEAT_WITHIN, ran_out.pop, request, None)
        await send(hold.reply)
        await send({"type": "http.response.body"})

    return held


async def _ask(app: App, scope: Any, receive: Receive, send: Send) -> Hold | None:
    """None if the view's reply has been sent."""
    kept: list[Any] = []

    async def intercept(message: Any) -> None:
        if kept or (message.get("status") == 204 and HOLD in dict(message["headers"])):
            kept.append(message)
        else:
            await send(message)

    await app(scope, receive, intercept)
    if not kept:
        return None
    headers = dict(kept[0]["headers"])
    (key, seen, seconds), node = headers.pop(HOLD).decode().split(), int(headers.pop(NODE, 0))
    return Hold(key, int(seen), float(seconds), node, {**kept[0], "headers": list(headers.items())})
