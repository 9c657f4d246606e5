"""What each of the server's processes does."""

import contextlib
import os
import signal
import socket
import threading
import warnings
from collections.abc import Sequence
from types import FrameType

import setproctitle
import uvicorn
from celery import current_app, signals
from celery.exceptions import SecurityWarning
from django.db import DatabaseError, connection

from jobs import extensions, pulses
from operations import beat, status
from operations.long_polls import watcher
from operations.pools import Sizes
from operations.workers import Workers, celery_pool

ROLES = ("web", "beat", "short", "long")


def processes_for(roles: Sequence[str]) -> list[str]:
    """Beside the short pool, beat is a thread of it. A process would cost 13 MB."""
    return [role for role in roles if role != "beat" or "short" not in roles]


def serve(role: str, listener: socket.socket | None, sizes: Sizes, with_beat: bool) -> None:
    def take_title(**_: object) -> None:
        setproctitle.setproctitle(f"skyfare {role}")

    take_title()
    signals.worker_ready.connect(take_title)  # by then Celery has set one of its own
    if role == "web" and listener:
        _web(listener)
    elif role == "beat":
        beat.run()
    else:
        if role == "short" and with_beat:
            beating = threading.Thread(target=beat.run, name="beat", daemon=True)
            signals.worker_ready.connect(lambda **_: beating.start(), weak=False)
        extensions.launch_obstacles.append(status.why_nodes_are_unserved)
        most = getattr(sizes, role)
        _work(Workers(role, most if sizes.resident else 1, most))


def _work(workers: Workers) -> None:
    def finish() -> None:
        workers.close()
        os._exit(0)

    @signals.worker_ready.connect(weak=False)
    def stop_promptly(**_: object) -> None:
        """Celery's own handler would wait out a poll of the queue, which takes seconds."""
        signal.signal(signal.SIGTERM, lambda *_: threading.Thread(target=finish).start())

    warnings.simplefilter("ignore", SecurityWarning)  # about pickle as root; our messages are JSON
    quiet = dict.fromkeys(("quiet", "without_gossip", "without_mingle", "without_heartbeat"), True)
    name, pool = f"{workers.name}@{socket.gethostname()}", celery_pool(workers)
    options = {"queues": [workers.name], "pool": pool, "concurrency": workers.most, "redirect_stdouts": False}
    current_app.Worker(hostname=name, **options, **quiet).start()


def _web(listener: socket.socket) -> None:
    class Server(uvicorn.Server):
        def handle_exit(self, sig: int, frame: FrameType | None) -> None:
            watcher.closing = True  # lets go of the long polls
            super().handle_exit(sig, frame)

    config = uvicorn.Config(
        "config.asgi:application",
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
    with contextlib.suppress(DatabaseError):  # now, so that the first run that it takes need not wait for its machine
        pulses.bump(pulses.WEB)
    connection.close()
    Server(config).run([listener])
