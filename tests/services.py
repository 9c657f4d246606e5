"""Throwaway PostgreSQL and Redis servers on loopback."""

import glob
import itertools
import os
import shutil
import socket
import subprocess
import tempfile
import time

import psycopg
import redis

from tests.needs import program


def free_port():
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        return probe.getsockname()[1]


def eventually(check, seconds=90, every=0.1):
    """The first true value that `check` gives. It asks less often as the wait grows, since asking takes CPU too."""
    began = time.monotonic()
    while not (value := check()):
        waited = time.monotonic() - began
        assert waited < seconds, f"still not so after {seconds} s: {check.__code__}"
        time.sleep(max(every, min(waited / 5, 5 * every)))
    return value


class Postgres:
    def __init__(self):
        folders = sorted(glob.glob("/usr/lib/postgresql/*/bin"), reverse=True)
        initdb, self._program = program("initdb", *folders), program("postgres", *folders)
        self._folder, self.port, self._numbers = (
            tempfile.mkdtemp(prefix="skyfare-postgres-"),
            free_port(),
            itertools.count(),
        )
        self._as = {"user": "nobody", "cwd": "/"} if os.geteuid() == 0 else {}  # it refuses to run as root
        if self._as:
            shutil.chown(self._folder, "nobody")
        command = [initdb, "-D", self._folder, "-U", "skyfare", "-A", "trust", "-E", "UTF8", "--no-sync"]
        subprocess.run(command, check=True, capture_output=True, **self._as)
        self.start()

    def start(self):
        settings = ["listen_addresses=127.0.0.1", "unix_socket_directories=", "fsync=off", "max_connections=300"]
        command = [self._program, "-D", self._folder, "-p", str(self.port), *(f"-c{each}" for each in settings)]
        self._process = subprocess.Popen(command, stderr=subprocess.DEVNULL, **self._as)
        eventually(self._answers)

    def _answers(self):
        try:
            psycopg.connect(self._url("postgres")).close()
        except psycopg.OperationalError:
            return False
        return True

    def _url(self, name):
        return f"postgres://skyfare@127.0.0.1:{self.port}/{name}"

    def new_database(self):
        name = f"skyfare{next(self._numbers)}"
        with psycopg.connect(self._url("postgres"), autocommit=True) as connection:
            connection.execute(f"CREATE DATABASE {name}")
        return self._url(name)

    def stop(self):
        self._process.send_signal(2)  # a fast shutdown, which drops its clients
        self._process.wait()

    def close(self):
        self.stop()
        shutil.rmtree(self._folder)


class Redis:
    """Keeps nothing on disk, so a restart empties it."""

    def __init__(self):
        self._program, self.port, self._numbers = program("redis-server"), free_port(), itertools.count()
        self.start()

    def start(self):
        command = [self._program, "--bind", "127.0.0.1", "--port", str(self.port), "--save", "", "--databases", "256"]
        self._process = subprocess.Popen(command, stdout=subprocess.DEVNULL)
        eventually(self._answers)

    def _answers(self):
        try:
            with redis.from_url(f"redis://127.0.0.1:{self.port}") as client:
                return client.ping()
        except redis.ConnectionError:
            return False

    def new_database(self):
        return f"redis://127.0.0.1:{self.port}/{next(self._numbers)}"

    def stop(self):
        self._process.kill()
        self._process.wait()

    close = stop
