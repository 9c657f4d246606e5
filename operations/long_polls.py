"""Keeps long polls open with no thread and no database connection of their own. See jobs.pulses."""

import asyncio
import contextlib
import json
import logging
import time
from collections.abc import Awaitable, Callable
from concurrent.futures import ThreadPoolExecutor
from datetime import datetime, timedelta
from typing import Any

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
HOLD = pulses.HOLD_HEADER.lower().encode()
GRANT = "skyfare.grant"  # in the scope of a user's long poll
App = Callable[[Any, Receive, Send], Awaitable[None]]
log = logging.getLogger(__name__)


class Watcher:
    """Listens on Redis, or else makes one query ten times a second, for everyone who waits in this process."""

    def __init__(self) -> None:
        self.waiting: dict[str, dict[asyncio.Event, int]] = {}
        self.backlogs: dict[str, float] = {}  # since when nodes' calls have been queueing, by lane
        self.pause = 0.0  # see operations.pauses
        self.closing = self.listening = False
        self._announced: tuple[dict[str, int], dict[str, int]] = {}, {}  # since the last look, and the one before
        self._thread = ThreadPoolExecutor(1, "pulses")
        self._looked_at = timezone.now()
        self._present_at = self._written_at = float("-inf")

    async def wait(self, key: str, seen: int, seconds: float) -> None:
        """Until the pulse has passed `seen`, or for `seconds`."""
        if any(announced.get(key, 0) > seen for announced in self._announced):  # while its view was finishing
            return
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

    async def run(self) -> None:
        await asyncio.gather(self._keep_looking(), self._listen())

    def _heard(self, serials: dict[str, int]) -> None:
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
                            self._announced[0].update(serials := json.loads(message["data"]))
                            self._heard(serials)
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
            self.pause = pacing.pause_seconds()


watcher = Watcher()


def with_long_polls(app: App) -> App:
    async def held(scope: Any, receive: Receive, send: Send) -> None:
        kept: list[Any] = []

        async def intercept(message: Any) -> None:
            if kept or (message.get("status") == 204 and HOLD in dict(message["headers"])):
                kept.append(message)
            else:
                await send(message)

        await app(scope, receive, intercept)
        if kept:
            headers = dict(kept[0]["headers"])
            key, seen, seconds = headers.pop(HOLD).decode().split()
            waiting, grant = watcher.wait(key, int(seen), float(seconds)), scope.get(GRANT)
            # A user whose access has ended is let go, asks again, and is then told why not.
            await (first_of(waiting, guard.until_ended(grant)) if grant else waiting)
            await send({**kept[0], "headers": list(headers.items())})
            await send({"type": "http.response.body"})

    return held
