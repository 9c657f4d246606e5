"""A PostgreSQL and a Redis on loopback that last as long as one benchmark."""

import glob
import os
import shutil
import signal
import socket
import subprocess
import tempfile
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from typing import Any

from bench.kit.work import until
from skyfare.errors import SkyfareError


def free_port() -> int:
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        return probe.getsockname()[1]


def _program(name: str) -> str:
    folders = [os.environ["PATH"], *sorted(glob.glob("/usr/lib/postgresql/*/bin"), reverse=True)]
    if path := shutil.which(name, path=os.pathsep.join(folders)):
        return path
    raise SkyfareError(f"This needs {name}. Install postgresql and redis-server, or pass --sqlite.")


@contextmanager
def _serving(*command: str, **options: Any) -> Iterator[None]:
    quiet = subprocess.DEVNULL
    with subprocess.Popen(command, stdout=quiet, stderr=quiet, process_group=0, **options) as process:
        try:
            yield
        finally:
            process.send_signal(signal.SIGINT)


@contextmanager
def postgres_and_redis() -> Iterator[dict[str, str]]:
    """Yields their settings. PostgreSQL commits to disk, as a real one does."""
    with ExitStack() as stack:
        folder = stack.enter_context(tempfile.TemporaryDirectory(prefix="skyfare-postgres-"))
        who: dict[str, Any] = {"user": "nobody", "cwd": "/"} if os.geteuid() == 0 else {}  # it will not run as root
        if who:
            shutil.chown(folder, "nobody")
        create = [_program("initdb"), "-D", folder, "-U", "skyfare", "-A", "trust", "-E", "UTF8", "--no-sync"]
        subprocess.run(create, check=True, capture_output=True, **who)
        database, queue = str(free_port()), str(free_port())
        stack.enter_context(
            _serving(_program("postgres"), "-D", folder, "-h", "127.0.0.1", "-p", database, "-k", "", **who)
        )
        stack.enter_context(_serving(_program("redis-server"), "--bind", "127.0.0.1", "--port", queue, "--save", ""))
        ask = [_program("pg_isready"), "-q", "-h", "127.0.0.1", "-p", database]
        until(lambda: subprocess.call(ask) == 0, "PostgreSQL", 60)
        yield {
            "DATABASE_URL": f"postgres://skyfare@127.0.0.1:{database}/postgres",
            "REDIS_URL": f"redis://127.0.0.1:{queue}",
        }
