"""Starts, finds and stops the server of this home folder."""

import contextlib
import http.client
import importlib.util
import json
import os
import signal
import subprocess
import sys
import time
from pathlib import Path
from typing import IO, Any

from skyfare import home
from skyfare.errors import BY_HTTP_STATUS, Refused, SkyfareError, Unavailable
from skyfare.transport import Transport

DEFAULT_PORT = 8642
ANSWER_SECONDS = 20


def root() -> Path:
    """The folder of the Django apps. Only the server's processes have it on their path."""
    checkout = Path(__file__).resolve().parents[2]
    if (checkout / "operations" / "supervisor.py").is_file() and importlib.util.find_spec("django"):
        return checkout
    spec = importlib.util.find_spec("skyfare_server")
    for folder in map(Path, (spec and spec.submodule_search_locations) or ()):
        if (folder / "config").is_dir():
            return folder
    raise SkyfareError("Only Skyfare's client is installed. Install the whole package, or set SKYFARE_URL.")


def python(module: str, *arguments: str) -> tuple[list[str], dict[str, str]]:
    """The command line and environment that run one of the server's modules, wherever the caller is."""
    paths = [str(root()), *([str(root() / "client")] if (root() / "client").is_dir() else [])]
    code = f"import runpy, sys; sys.path[:0] = {paths!r}; runpy.run_module({module!r}, run_name='__main__')"
    # Threads would each get a malloc arena of their own, which they seldom give back.
    environment = {"MALLOC_ARENA_MAX": "2", **os.environ, "SKYFARE_HOME": str(home.home())}
    return [sys.executable, "-P", "-c", code, *arguments], environment


def answer(doing: str, module: str, *arguments: object) -> Any:
    """Run one of the server's modules, and return the JSON that it prints. An error there is raised here."""
    command, environment = python(module, *map(str, arguments))
    done = subprocess.run(command, env=environment, stdout=subprocess.PIPE, text=True)
    if done.returncode:
        raise SkyfareError(f"The {doing} failed with status {done.returncode}.")
    said = json.loads(done.stdout)
    if "error" in said:
        raise BY_HTTP_STATUS.get(said.get("status", 400), SkyfareError)(**said["error"])
    return said


def usual_port() -> int:
    """The one used last, where nodes are still calling."""
    return int(home.read("server.json").get("url", f":{DEFAULT_PORT}").rpartition(":")[2])


def birth(pid: int) -> str | None:
    """Tells a living process from a later one with the same id."""
    try:
        fields = Path(f"/proc/{pid}/stat").read_text().rpartition(")")[2].split()
    except OSError:
        return None
    return None if fields[0] in "ZX" else fields[19]


def status() -> dict[str, Any]:
    recorded = home.read("server.json")
    alive = [each for each in recorded.get("processes", []) if each["born"] and birth(each["pid"]) == each["born"]]
    processes = [{"role": each["role"], "pid": each["pid"]} for each in alive]
    return {"url": recorded["url"] if alive else None, "processes": processes}


def health() -> dict[str, Any]:
    """Asks the server itself. `answers` is None where this host has no web process to ask."""
    recorded = home.read("server.json")
    if "web" not in recorded.get("roles", ["web"]):
        return {"answers": None, "problem": None, "disk": None}
    briefly = Transport(
        recorded["url"], "", connect=lambda url, _: http.client.HTTPConnection(url.netloc, timeout=ANSWER_SECONDS)
    )
    try:
        return {"answers": True, "problem": None, "disk": briefly.call("GET", "/healthz").get("disk")}
    except SkyfareError as error:
        problem = "It cannot use its database." if '"ok": false' in error.message else error.message
        return {"answers": False, "problem": problem, "disk": None}


def is_supervised() -> bool:
    return any(each["role"] == "supervisor" for each in status()["processes"])


def take_lock() -> IO[str]:
    """Held by the one supervisor of this home."""
    import fcntl  # which Windows lacks, where the CLI still loads this module

    home.home().mkdir(mode=0o700, parents=True, exist_ok=True)
    lock = (home.home() / "server.lock").open("w")
    try:
        fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
    except BlockingIOError:
        raise Refused("The server is running or starting. `skyfare server stop` stops it.") from None
    return lock


def start(host: str, port: int | None, roles: list[str], *, deploy: bool, detach: bool) -> subprocess.Popen[bytes]:
    """Returns the supervisor once the server answers."""
    if sys.platform != "linux":
        raise SkyfareError("The server needs Linux. Start it there, or in WSL, and set SKYFARE_URL here.")
    port = usual_port() if port is None else port
    reading, writing = os.pipe()
    options = [f"--host={host}", f"--port={port}", f"--ready-fd={writing}", *(f"--role={role}" for role in roles)]
    command, environment = python("operations.supervisor", *options)
    environment |= {"SKYFARE_DEPLOY": "1"} if deploy else {}
    log_path = home.home() / "server.log"
    try:
        home.home().mkdir(mode=0o700, parents=True, exist_ok=True)
        log = os.open(log_path, os.O_WRONLY | os.O_CREAT | os.O_APPEND, 0o600) if detach else os.dup(2)
    except OSError as error:
        raise SkyfareError(f"Cannot write to {home.home()}: {error.strerror}. Set SKYFARE_HOME.") from None
    supervisor = subprocess.Popen(
        command,
        env=environment,
        cwd=home.home(),
        stdin=subprocess.DEVNULL,
        stdout=log,
        stderr=log,
        pass_fds=[writing],
        start_new_session=detach,
    )
    os.close(writing)
    os.close(log)
    with open(reading) as ready:
        word = ready.read()
    if not word:
        raise SkyfareError(f"The server did not start. See {log_path if detach else 'the error above'}.")
    if error_json := json.loads(word).get("error"):
        supervisor.wait()
        raise SkyfareError(error_json["message"], code=error_json["code"])
    awaited = set(home.read("server.json").get("roles", ()))
    while supervisor.poll() is None and awaited - {each["role"] for each in status()["processes"]}:
        time.sleep(0.05)
    if not roles or "web" in roles:
        Transport(home.read("server.json")["url"], "", patience=60).call("GET", "/healthz")
    return supervisor


def stop_processes() -> None:
    """Machines are not touched: their jobs go on, and report when a server is back."""
    for number, seconds in ((signal.SIGTERM, 20), (signal.SIGKILL, 10)):
        processes = status()["processes"]
        leader = [each for each in processes if each["role"] == "supervisor" and number == signal.SIGTERM]
        for each in leader or processes:
            with contextlib.suppress(ProcessLookupError):
                os.kill(each["pid"], number)
        until = time.monotonic() + seconds
        while time.monotonic() < until:
            if not any(birth(each["pid"]) for each in processes) and not status()["processes"]:
                return
            time.sleep(0.05)
    raise Unavailable("The server's processes would not stop. `skyfare server status` lists them.")
