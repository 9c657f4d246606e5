"""Throwaway PostgreSQL and Redis servers, where their programs are installed."""

import time

from bench.kit import services
from bench.kit.services import free_port as free_port
from tests.needs import program


def eventually(check, seconds=90, every=0.1):
    """The first true value that `check` gives. It asks less often as the wait grows, since asking takes CPU too."""
    began = time.monotonic()
    while not (value := check()):
        waited = time.monotonic() - began
        assert waited < seconds, f"still not so after {seconds} s: {check.__code__}"
        time.sleep(max(every, min(waited / 5, 5 * every)))
    return value


def new_postgres():
    program("initdb", *services.POSTGRES_FOLDERS)
    return services.Postgres("fsync=off", "max_connections=300")


def new_redis():
    program("redis-server")
    return services.Redis()
