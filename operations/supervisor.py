"""`skyfare server start`: prepares the database, then forks the server's processes and keeps them alive.

They are forked after Django is loaded, so they share most of their memory. The kernel ends them with the
supervisor, however that dies, so no worker buys machines on its own.
"""

import argparse
import atexit
import contextlib
import errno
import gc
import json
import os
import resource
import signal
import socket
import sys
import time
import traceback
from collections import Counter
from pathlib import Path
from typing import Any, NoReturn

import django
import setproctitle

from operations import pools
from operations.reserves import Reserves, libc
from skyfare import home, local_server
from skyfare.errors import SkyfareError

STOP_SECONDS = 8
RESTART_SECONDS = 1
MAX_FILES = 2**16
TEND_SECONDS = 1
PR_SET_PDEATHSIG = 1


def main() -> None:
    parser = argparse.ArgumentParser()
    parser.add_argument("--host", required=True)
    parser.add_argument("--port", type=int, required=True)
    parser.add_argument("--role", action="append")
    parser.add_argument("--ready-fd", type=int, required=True)
    asked = parser.parse_args()
    os.umask(0o077)
    with open(asked.ready_fd, "w") as ready:
        try:
            supervisor = Supervisor(asked.host, asked.port, asked.role)
        except SkyfareError as error:
            json.dump(error.as_json(), ready)
            sys.exit(1)
        except OSError as error:
            if error.errno not in (errno.ENOSPC, errno.EDQUOT):
                raise
            json.dump(SkyfareError(f"The disk under {home.home()} is full. Make room on it.").as_json(), ready)
            sys.exit(1)
        json.dump({}, ready)
    supervisor.run()


class Supervisor:
    def __init__(self, host: str, port: int, roles: list[str] | None) -> None:
        setproctitle.setproctitle("skyfare supervisor")
        self.pid, self.lock = os.getpid(), local_server.take_lock()
        local_server.stop_processes()  # any that an earlier supervisor left
        os.environ["DJANGO_SETTINGS_MODULE"] = "config.settings"
        self.reserves = Reserves()
        atexit.register(self.reserves.close)  # for a start that fails
        self.reserves.tend()
        _prepare_host(self.reserves.counts)
        # SQLite takes one writer at a time, and with no public address, one web process holds the nodes' tunnels.
        several_webs = bool(os.environ.get("DATABASE_URL") and os.environ.get("SKYFARE_PUBLIC_URL"))
        self.sizes = pools.sizes(deployed=os.environ.get("SKYFARE_DEPLOY") == "1", several_webs=several_webs)
        # DRF imports this if it can, for fields that we do not use, and it would load psycopg on SQLite too.
        sys.modules["django.contrib.postgres"] = None  # type: ignore[assignment]
        django.setup()
        from operations import startup
        from operations.roles import ROLES, processes_for

        self.roles, self.with_beat = processes_for(roles or ROLES), "beat" in (roles or ROLES)
        self.listener = _listen(host, port) if "web" in self.roles else None
        port = self.listener.getsockname()[1] if self.listener else port
        self.url = f"http://{'127.0.0.1' if host in ('0.0.0.0', '::') else host}:{port}"
        self.children: dict[int, str] = {}
        self.stopping = False
        self._recorded: set[int] | None = None
        startup.prepare(self.url)
        startup.preload()
        self._record()

    def run(self) -> None:
        for number in (signal.SIGTERM, signal.SIGINT, signal.SIGHUP):
            signal.signal(number, self._ask_to_stop)
        gc.collect()
        gc.freeze()  # or a collection in any child would copy every shared page
        gc.set_threshold(10_000)  # a fleet's open requests make each collection long, and leave it little to find
        started: dict[str, float] = {}
        tended_at = 0.0
        wanted = Counter({role: self.sizes.web if role == "web" else 1 for role in self.roles})
        while not self.stopping:
            for role, lacking in (wanted - Counter(self.children.values())).items():
                if time.monotonic() > started.get(role, 0) + RESTART_SECONDS:
                    started[role] = time.monotonic()
                    for _ in range(lacking):
                        self.children[os.fork() or self._run_child(role)] = role
            if time.monotonic() > tended_at + TEND_SECONDS:
                tended_at = time.monotonic()
                self.reserves.tend()
            with contextlib.suppress(OSError):  # until the disk has room again
                self._record()
            time.sleep(0.1)
            for role, status in self._reap():
                if not self.stopping:
                    with contextlib.suppress(OSError):  # the log is on that disk too
                        os.write(2, f"The {role} process ended with status {status}. Starting another.\n".encode())
        self._stop()

    def _run_child(self, role: str) -> NoReturn:
        from operations.roles import serve

        status = 1
        try:
            libc.prctl(PR_SET_PDEATHSIG, int(signal.SIGKILL), 0, 0, 0)
            if os.getppid() != self.pid:  # it died before we could ask
                sys.exit(1)
            os.setpgid(0, 0)  # Ctrl-C is the supervisor's to pass on
            for number in (signal.SIGTERM, signal.SIGINT, signal.SIGHUP):
                signal.signal(number, signal.SIG_DFL)
            self.lock.close()
            if self.listener and role != "web":
                self.listener.close()
            serve(role, self.listener, self.sizes, self.with_beat)
            status = 0
        except SystemExit as ending:
            status = 1 if ending.code else 0
        except Exception:
            traceback.print_exc()
        finally:
            os._exit(status)

    def _ask_to_stop(self, *_: Any) -> None:
        self.stopping = True

    def _reap(self) -> list[tuple[str, int]]:
        from prometheus_client.multiprocess import mark_process_dead

        ended = []
        while self.children and (found := os.waitpid(-1, os.WNOHANG))[0]:
            if found[0] in self.children:
                mark_process_dead(found[0])
                ended.append((self.children.pop(found[0]), os.waitstatus_to_exitcode(found[1])))
        return ended

    def _stop(self) -> None:
        for number in (signal.SIGTERM, signal.SIGKILL):
            for pid in self.children:
                os.kill(pid, number)
            until = time.monotonic() + STOP_SECONDS
            while self.children and time.monotonic() < until:
                self._reap()
                time.sleep(0.02)
        atexit.unregister(self.reserves.close)
        self.reserves.close()
        with contextlib.suppress(OSError):  # those that it lists are known to be dead
            home.write("server.json", {"url": self.url, "processes": []})

    def _record(self) -> None:
        if self._recorded == self.children.keys():
            return
        pids = {self.pid: "supervisor", **self.children}
        processes = [{"role": role, "pid": pid, "born": local_server.birth(pid)} for pid, role in pids.items()]
        home.write("server.json", {"url": self.url, "roles": self.roles, "processes": processes})
        self._recorded = set(self.children)


def _prepare_host(counts: Path) -> None:
    """For a socket from every node, and for the counts that the processes share. Before Prometheus is imported."""
    most = resource.getrlimit(resource.RLIMIT_NOFILE)[1]
    resource.setrlimit(resource.RLIMIT_NOFILE, (min(most, MAX_FILES), most))
    os.environ["PROMETHEUS_MULTIPROC_DIR"] = str(counts)


def _listen(host: str, port: int) -> socket.socket:
    try:
        listener = socket.create_server((host, port), backlog=4096)
    except OSError as error:
        if error.errno == errno.EADDRINUSE:
            message = f"Port {port} is in use. Stop what is using it, or pick another: `skyfare server start --port N`."
            raise SkyfareError(message, code="port_in_use") from None
        raise SkyfareError(
            f"Cannot listen on {host}:{port}: {error.strerror}. Pick another --host or --port."
        ) from None
    listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    return listener


if __name__ == "__main__":
    main()
