"""The agent's main loop: register, take orders, and pass on any notice."""

from __future__ import annotations

import contextlib
import os
import pwd
import socket
import subprocess
import threading
import time
import uuid
from pathlib import Path
from urllib.parse import urlsplit

from skyfare.agent import container, dead_man, readying
from skyfare.agent.command import Command
from skyfare.agent.keeper import LastingKeeper
from skyfare.agent.lines import Lines
from skyfare.agent.link import Link, Superseded
from skyfare.agent.machine import Machine
from skyfare.clouds import notices


def main() -> None:
    # Taken out of the environment, which the job inherits.
    names = [name for name in os.environ if name.startswith("SKYFARE_AGENT_")]
    settings = {name[len("SKYFARE_AGENT_") :]: os.environ.pop(name) for name in names}
    root = Path(os.environ.pop("SKYFARE_NODE_ROOT"))
    link = Link(settings["URL"], settings["TOKEN"], readying.network_of(root, settings))
    machine = Machine(root, settings["CLOUD"], link, borrowed=not settings.keys() & {"DEAD_MAN", "OWN_SYSTEM"})
    metadata_url = os.environ.pop("SKYFARE_METADATA_URL", None)
    try:
        readying.ready(machine, settings)
    except Superseded:
        _leave(settings)
    if "CONTAINER" in settings and not machine.trouble:
        with contextlib.suppress(Superseded):
            machine.trouble = container.run_agent(machine, settings, metadata_url)
        if not machine.trouble:
            _leave(settings)
    threading.Thread(target=_watch_cloud, args=(machine, metadata_url), daemon=True).start()
    commands: dict[int, Command] = {}
    if "DEAD_MAN" in settings:
        dead_man.arm(machine, commands)
    with contextlib.suppress(Superseded):
        if machine.gpu_fault:  # only now, since this waits for the server and the dead-man switch must not
            link.post("unfit", {"text": machine.gpu_fault})
        _register(machine, settings["URL"])
        _take_orders(machine, commands)
    for command in commands.values():
        command.kill()
    _leave(settings)


def _leave(settings: dict[str, str]) -> None:
    if "DEAD_MAN" in settings:
        dead_man.power_off()
    os._exit(0)  # other threads may be waiting on the server


def _register(machine: Machine, url: str) -> None:
    identity = machine.root / "agent-id"
    if not identity.exists():
        identity.write_text(uuid.uuid4().hex)
    hint = os.environ.pop("SKYFARE_NODE_RANK", None)
    address = os.environ.get("SKYFARE_NODE_ADDRESS") or _own_address(url)
    login, rank = _login(), hint and int(hint)
    asked = {"agent_id": identity.read_text(), "address": address, "login": login, "rank": rank}
    machine.rank = machine.link.post("nodes", asked)["rank"]


def _login() -> str:
    try:
        return pwd.getpwuid(os.getuid()).pw_name
    except KeyError:  # a container may run as a user that its image does not list
        return str(os.getuid())


def _own_address(url: str) -> str:
    """The address that the other nodes can reach, which on a cloud's machine is the first that `hostname` gives."""
    with contextlib.suppress(OSError, IndexError):
        return subprocess.run(["hostname", "-I"], capture_output=True, text=True).stdout.split()[0]
    with socket.socket(socket.AF_INET, socket.SOCK_DGRAM) as probe:
        probe.connect((urlsplit(url).hostname, 9))  # picks a route and sends nothing
        return probe.getsockname()[0]


def _take_orders(machine: Machine, commands: dict[int, Command]) -> None:
    version, lines, lasting = "", Lines(machine), LastingKeeper(machine)
    while True:
        orders = machine.link.get(f"nodes/{machine.rank}/orders", version=version)
        if orders is None:
            continue
        version = orders["version"]
        machine.save_rounds = {"checkpoint": orders["round"], "workdir": orders["workdir_round"]}
        if orders["notice"] is not None:
            machine.give_notice(orders["notice"])
        lines.answer(orders["calls"])
        for order in orders["commands"]:
            if order["number"] not in commands:
                commands[order["number"]] = Command(machine, order["number"], lasting)
                commands[order["number"]].start()
            if order["go"]:
                commands[order["number"]].go.set()
            if order["stop"]:
                commands[order["number"]].cancelled = True


def _watch_cloud(machine: Machine, metadata_url: str | None) -> None:
    with contextlib.suppress(Superseded):
        for notice in notices.watch(machine.cloud, metadata_url):
            if notice.seconds is None:
                with contextlib.suppress(OSError):  # a full disk must not end the watch
                    machine.save_request_file.touch()
                continue
            with machine.reporting_notice:
                machine.give_notice(notice.seconds)
                time.sleep(notice.report_after)
                machine.link.post("notice", {"seconds": max(0, notice.seconds - notice.report_after)})
            return
