"""Sends the periodic tasks. Any number of hosts may run it, and one at a time acts."""

import logging
import socket
import time
import zlib
from datetime import timedelta
from typing import Any, NoReturn

from celery import current_app
from celery.beat import Scheduler
from django.conf import settings
from django.db import Error, connection
from django.db.models import Q
from django.db.models.functions import Now
from django.utils import timezone

from jobs.models import Pulse
from operations import meters

KEY = "beat"
TERM = timedelta(seconds=10)
RENEW_SECONDS = 2
APART_SECONDS = 0.03  # tasks that came all at once would each get a thread, with its connection
log = logging.getLogger(__name__)


def leads() -> bool:
    """Takes or renews the lead, by the database's clock. A host's new beat takes over from its last at once."""
    if connection.vendor == "sqlite":  # one home, which has one supervisor
        return True
    host = zlib.crc32(f"{socket.gethostname()} {settings.HOME}".encode())
    try:
        if Pulse.objects.filter(Q(serial=host) | Q(at__lt=Now() - TERM), key=KEY).update(serial=host, at=Now()):
            return True
        return Pulse.objects.get_or_create(key=KEY, defaults={"serial": host, "at": Now()})[1]
    except Error as error:
        log.debug("Could not renew the lead: %s", error)
        connection.close()
        return False


class Schedule(Scheduler):
    """Keeps nothing on disk: every periodic task is due when a beat takes the lead."""

    _renew_at = float("-inf")

    def setup_schedule(self) -> None:
        long_ago = timezone.now().replace(year=2000, day=1)
        for name, task in self.app.tasks.items():
            if every := getattr(task, "every", None):
                self.add(name=name, task=name, schedule=every, last_run_at=long_ago, options={"expires": max(every, 5)})

    def tick(self, *args: Any, **kwargs: Any) -> float:
        if (now := time.monotonic()) >= self._renew_at:
            meters.LEADING.set(leading := leads())
            if not leading:
                return 1
            self._renew_at = now + RENEW_SECONDS
        return super().tick(*args, **kwargs)


def run() -> NoReturn:
    """It may be a thread, whose end the supervisor would not see, so it starts itself again."""
    while True:
        try:
            schedule = Schedule(current_app, max_interval=1)
            while True:
                time.sleep(max(APART_SECONDS, schedule.tick()))
        except Exception:
            log.exception("Beat failed, and starts again")
            time.sleep(1)
