"""What each of the server's processes does."""

import os
import socket
import warnings
from types import FrameType

import uvicorn
from celery.beat import Scheduler
from celery.exceptions import SecurityWarning
from django.utils import timezone

from config.celery import app

ROLES = ("web", "beat", "short", "long")
THREADS = {"short": 2, "long": 16}


def serve(role: str, listener: socket.socket | None) -> None:
    if role == "web" and listener:
        _web(listener)
    elif role == "beat":
        app.Beat(scheduler_cls=_Schedule, max_interval=1, quiet=True, redirect_stdouts=False).run()
    else:
        threads = int(os.environ.get(f"SKYFARE_{role.upper()}_WORKERS", THREADS[role]))
        warnings.simplefilter("ignore", SecurityWarning)  # about pickle as root; our messages are JSON
        quiet = dict.fromkeys(("quiet", "without_gossip", "without_mingle", "without_heartbeat"), True)
        name = f"{role}@{socket.gethostname()}"
        app.Worker(
            hostname=name, queues=[role], pool="threads", concurrency=threads, redirect_stdouts=False, **quiet
        ).start()


class _Schedule(Scheduler):
    """Keeps nothing on disk: every periodic task is due when the server starts."""

    def setup_schedule(self) -> None:
        long_ago = timezone.now().replace(year=2000, day=1)
        for name, task in self.app.tasks.items():
            if every := getattr(task, "every", None):
                self.add(name=name, task=name, schedule=every, last_run_at=long_ago, options={"expires": max(every, 5)})


def _web(listener: socket.socket) -> None:
    from config.asgi import application
    from config.holding import watcher

    class Server(uvicorn.Server):
        def handle_exit(self, sig: int, frame: FrameType | None) -> None:
            watcher.closing = True  # lets go of the long polls
            super().handle_exit(sig, frame)

    config = uvicorn.Config(
        application,
        lifespan="on",
        ws="websockets-sansio",
        ws_max_size=2**20,
        ws_per_message_deflate=False,
        log_config=None,
        access_log=False,
        server_header=False,
        timeout_keep_alive=30,
        timeout_graceful_shutdown=3,
    )
    Server(config).run([listener])
