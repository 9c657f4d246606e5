"""Starts a node under a warden: a process that holds its claims, and that none of its processes can get away from."""

from __future__ import annotations

import contextlib
import ipaddress
import os
import socket
import subprocess
import time
from pathlib import Path
from typing import Any

from providers.ssh.remote import claims, ending, folders, surroundings, survey
from providers.ssh.remote.claims import Refused
from providers.ssh.remote.folders import Node

PR_SET_NAME, PR_SET_CHILD_SUBREAPER = 15, 36
SYSTEMD = ["org.freedesktop.systemd1", "/org/freedesktop/systemd1", "org.freedesktop.systemd1.Manager"]


def start(base: str, installation: str, order: dict[str, Any]) -> dict[str, int]:
    """Returns the ports that the node was given. Asked again, it starts nothing."""
    with claims.turn() as turn:
        node = Node(folders.own_folder(base) / order["name"])
        if node.record:
            return dict(node.record["ports"])
        found, held = survey.survey(base, installation), list[socket.socket]()
        try:
            if found["unfit"]:
                raise Refused(found["unfit"])
            variables = {"SKYFARE_AGENT_ENGINE": _working_engine(found)} if order["container"] else {}
            gpus, ports = _claim_hardware(found, order, held), _claim_ports(order, held)
            variables.update(_variables(order, gpus, ports))
            _make_folder(node)
            uuids = [gpu["uuid"] for gpu in gpus]
            node.note(installation=installation, boot=folders.boot_id(), gpus=uuids, cpus=order["cpus"], ports=ports)
            node.note(owns_base=order["owns_base"])
            _start_warden(node, order["boot_script"], {**surroundings.prepare(node), **variables}, turn)
        except (OSError, survey.Failed) as error:
            if node.folder.exists():
                ending.end(node)
            raise Refused(f"the job could not be started there ({error})") from None
        finally:
            for claim in held:
                claim.close()
    return ports


def _claim_hardware(found: dict[str, Any], order: dict[str, Any], held: list[socket.socket]) -> list[dict[str, Any]]:
    gpus: list[dict[str, Any]] = []
    for gpu in found["gpus"]:
        wanted = len(gpus) < order["count"] and gpu["use"] == "free" and gpu["uuid"] in order["among"]
        if wanted and (claim := claims.take(f"gpu/{gpu['uuid']}")):
            held.append(claim)
            gpus.append(gpu)
    if len(gpus) < order["count"]:
        raise Refused(found["gpu_problem"] or "its GPUs are in use")
    if not gpus and found["cpus_taken"] + order["cpus"] > found["cpus"] + 0.001:
        raise Refused("its CPUs are in use")
    held += filter(None, [claims.take(f"cpus/{order['name']}/{order['cpus']:.3f}")])
    return gpus


def _claim_ports(order: dict[str, Any], held: list[socket.socket]) -> dict[str, int]:
    for port in order["fixed_ports"]:
        if not (claim := claims.take_port(port)):
            raise Refused(f"port {port}, which the task names, is {'in use' if port > 1023 else 'for root alone'}")
        held.append(claim)
    return {name: port or claims.spare_port(held) for name, port in order["ports"].items()}


def _working_engine(found: dict[str, Any]) -> str:
    why = "it has neither Docker nor podman"
    for engine in found["engines"]:
        try:
            survey.output_of(engine, "info")
            return str(engine)
        except survey.Failed as failure:
            why = f"{failure}. Let the account use it"
    raise Refused(f"the task needs a container, and {why}")


def _variables(order: dict[str, Any], gpus: list[dict[str, Any]], ports: dict[str, int]) -> dict[str, str]:
    variables = {
        "SKYFARE_AGENT_DEVICES": ",".join(str(gpu["index"]) for gpu in gpus),
        "SKYFARE_NODE_RANK": order["name"].rpartition("-")[2],
        **{f"SKYFARE_AGENT_{name.upper()}_PORT": str(port) for name, port in ports.items()},
    }
    # The address that we were reached at is more likely to reach the others than the first, which may be Docker's.
    with contextlib.suppress(LookupError, ValueError):
        address = ipaddress.IPv4Address(os.environ["SSH_CONNECTION"].split()[2])
        if not address.is_loopback:
            variables["SKYFARE_NODE_ADDRESS"] = str(address)
    return variables


def _make_folder(node: Node) -> None:
    for tries_left in (2, 1, 0):
        try:
            node.folder.parent.mkdir(0o700, parents=True, exist_ok=True)
            node.folder.mkdir(0o700)
            return
        except FileNotFoundError:  # a node that was ending has just removed the empty parent
            if not tries_left:
                raise


def _start_warden(node: Node, boot_script: str, environment: dict[str, str], turn: socket.socket) -> None:
    ours, theirs = socket.socketpair()
    if not (warden := os.fork()):
        try:
            turn.close()
            ours.close()
            ending.detach()
            if theirs.recv(1):  # only once its pid is on record, by which it can be ended
                _ward(Node(node.folder), boot_script, environment)
        finally:
            os._exit(0)
    with ours, theirs:
        node.note(warden=folders.identity(warden))
        if survey.is_killed_at_logout():  # out of this session's scope, into one of the account's own
            scope = [f"skyfare-{node.name}.scope", "fail", "1", "PIDs", "au", "1", str(warden), "0"]
            survey.output_of("busctl", "--user", "call", *SYSTEMD, "StartTransientUnit", "ssa(sv)a(sa(sv))", *scope)
            _wait_until_moved(warden, scope[0])
        ours.send(b"+")


def _wait_until_moved(pid: int, scope: str) -> None:
    until = time.monotonic() + 10
    while scope not in folders.text_of(f"/proc/{pid}/cgroup"):
        if time.monotonic() > until:
            raise survey.Failed("the account's systemd did not take it")
        time.sleep(0.02)


def _ward(node: Node, boot_script: str, environment: dict[str, str]) -> None:
    with contextlib.suppress(ImportError):  # without ctypes, a daemon is found by its mark alone
        import ctypes

        prctl = ctypes.CDLL(None).prctl
        prctl(PR_SET_CHILD_SUBREAPER, 1, 0, 0, 0)
        prctl(PR_SET_NAME, b"skyfare-warden", 0, 0, 0)
    with Path(node.folder, "agent.log").open("wb") as log:
        # The script holds the node's token, so it goes into no file and no command line.
        agent = subprocess.Popen(
            ["bash", "-s"], cwd=environment["HOME"], env=environment, stdin=subprocess.PIPE, stdout=log, stderr=log,
            start_new_session=True,
        )  # fmt: skip
    assert agent.stdin
    with contextlib.suppress(BrokenPipeError), agent.stdin:
        agent.stdin.write(boot_script.encode())
    while os.wait()[0] != agent.pid:
        pass
    ending.stop(node)
