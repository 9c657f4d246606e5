import contextlib
import os
import re
import signal
import socket
from argparse import ArgumentParser, Namespace
from typing import Any

from skyfare import home, local_server
from skyfare.cli import add_command, output
from skyfare.errors import BadInput, Refused

STATES = {
    None: "Skyfare is serving at {url}",
    "low": "Skyfare is serving at {url}, and the disk under {home} is running low.",
    "nearly full": "Skyfare at {url} refuses new work, because the disk under {home} is nearly full. Make room on it.",
    "full": "Skyfare at {url} can only cancel and terminate, because the disk under {home} is full. Make room on it.",
    "database full": "Skyfare at {url} refuses new work, because the disk of its database is full. Make room on it.",
}


def server(parser: ArgumentParser) -> None:
    add_server_commands(parser.add_subparsers(required=True, dest="command"), detach=False)


def add_server_commands(commands: Any, detach: bool) -> None:
    start = add_command(commands, "start", _start, "start web, beat and the two worker pools")
    start.add_argument("--port", type=int, help=f"default: the one used last, or {local_server.DEFAULT_PORT}")
    start.add_argument("--host", default="127.0.0.1", help="the address to listen on")
    start.add_argument("--detach", action="store_true", default=detach, help="return once the server is ready")
    start.add_argument("--deploy", action="store_true", help="serve a team: see docs/deploy.md")
    start.add_argument(
        "--role", action="append", default=[], choices=("web", "beat", "short", "long"), help="only these"
    )
    add_command(commands, "stop", _stop, "stop the server; jobs keep running")
    add_command(commands, "status", lambda args: _show(), "ask it how it is, and list its processes")


def _start(args: Namespace) -> int:
    if not 0 <= (args.port or 0) < 65536:
        raise BadInput("A port is a number up to 65535.")
    if local_server.is_supervised():
        url = local_server.status()["url"]
        if not args.detach or (args.port and not url.endswith(f":{args.port}")):
            raise Refused(f"The server is already running at {url}. `skyfare server stop` stops it.")
        _show()
        return 0
    roles = list(dict.fromkeys(args.role))
    supervisor = local_server.start(args.host, args.port, roles, deploy=args.deploy, detach=args.detach)
    for number in () if args.detach else (signal.SIGINT, signal.SIGTERM):
        signal.signal(number, lambda *_: supervisor.terminate())
    _tell_systemd()
    _show()
    return 0 if args.detach else min(abs(supervisor.wait()), 1)


def _tell_systemd() -> None:
    """So that `systemctl start` returns once the server answers, and fails if it does not start."""
    if address := os.environ.get("NOTIFY_SOCKET"):
        with contextlib.suppress(OSError), socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM) as channel:
            channel.sendto(b"READY=1", re.sub("^@", "\0", address))


def _stop(args: Namespace) -> None:
    local_server.stop_processes()
    output.show(local_server.status(), "The server is stopped. Any job keeps running, and reports when it is back.")


def _show() -> int:
    status = local_server.status()
    if not status["processes"]:
        output.show(status, "The server is not running. Start it with `skyfare server start`.")
        return 1
    rows = [(each["role"], each["pid"]) for each in status["processes"]]
    status |= local_server.health()
    headline = STATES[status["disk"]].format(url=status["url"], home=home.home())
    if status["problem"]:
        headline = f"Skyfare's processes are up, but it is not serving. {status['problem']} See its log."
    elif not status["answers"]:
        headline = "Skyfare is running, with no web process on this host."
    output.show(status, f"{headline}\n{output.table(('ROLE', 'PID'), rows)}")
    return int(bool(status["problem"]) or status["disk"] not in (None, "low"))
