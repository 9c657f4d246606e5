"""What this host has, and how much of it is free."""

from __future__ import annotations

import os
import pwd
import re
import shutil
import subprocess
import sys
from functools import cache
from pathlib import Path
from typing import Any

from providers.ssh.remote import claims, folders

ENGINES = ("docker", "podman")
DESKTOP_MIB = 1024  # a desktop draws with less. More is someone's work, even if the driver hides their process
NO_FIGURE = ("[N/A]", "N/A", "[Not Supported]")  # other words, such as [GPU requires reset], name a fault
LOGIND = ["org.freedesktop.login1", "/org/freedesktop/login1", "org.freedesktop.login1.Manager"]


class Failed(Exception):
    pass


def output_of(*command: str, seconds: float = 20) -> str:
    try:
        process = subprocess.Popen(
            command, stdin=subprocess.DEVNULL, stdout=subprocess.PIPE, stderr=subprocess.PIPE, errors="replace"
        )
        printed, complaint = process.communicate(timeout=seconds)
    except subprocess.TimeoutExpired:
        process.kill()  # and no waiting: a process that is stuck in a driver never ends
        raise Failed(f"{Path(command[0]).name} does not answer") from None
    except OSError as error:
        raise Failed(f"{Path(command[0]).name} cannot be run ({error.strerror})") from None
    if process.returncode:
        said = " ".join((complaint or printed).split())[-200:].rstrip(".")
        raise Failed(f"{Path(command[0]).name} failed ({said or f'status {process.returncode}'})")
    return printed


def survey(base: str, installation: str) -> dict[str, Any]:
    held, nodes = claims.held(), folders.nodes(base)
    # One of our own nodes keeps its GPUs until the server has ended it. Nobody may come to end another's.
    holding = [
        node
        for node in nodes
        if not node.record.get("ended")
        and (node.record.get("installation") == installation or node.is_running or node.processes())
    ]
    cores = {node.name: float(node.record.get("cpus", 0)) for node in holding}
    cores.update({found[1]: float(found[2]) for name in held if (found := re.fullmatch(r"cpus/(.+)/(\d+\.\d+)", name))})
    taken = {name[4:] for name in held if name.startswith("gpu/")}
    taken.update(uuid for node in holding for uuid in node.record.get("gpus", ()))
    try:
        gpus, gpu_problem = _gpus(taken), ""
    except Failed as failure:
        gpus, gpu_problem = [], str(failure)
    place = folders.own_folder(base)
    existing = next(each for each in (place, *place.parents) if os.path.exists(each))
    return {
        "cpus": len(os.sched_getaffinity(0)),
        "cpus_taken": sum(cores.values()),
        "memory_gb": round(os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE") / 2**30, 1),
        "disk_gb": (disk_gb := shutil.disk_usage(existing).free // 2**30),
        "python": sys.version.split()[0],
        "gpus": gpus,
        "gpu_problem": gpu_problem,
        "engines": [name for name in ENGINES if shutil.which(name)],
        "nodes": [_described(node) for node in nodes],
        "unfit": _why_unfit(existing, disk_gb),
    }


@cache
def is_killed_at_logout() -> bool:
    """Whether logind ends this account's processes when the SSH session that started them closes."""
    if "XDG_SESSION_ID" not in os.environ:
        return False
    try:
        asked = output_of("busctl", "get-property", *LOGIND, "KillUserProcesses", "KillOnlyUsers", "KillExcludeUsers")
        everyone, only, spared = asked.splitlines()
    except (Failed, ValueError):
        return False
    user = f'"{_user()}"'
    if user in spared or (spared == "as 0" and not os.getuid()):
        return False
    return everyone == "b true" if only == "as 0" else user in only


def _user() -> str:
    return pwd.getpwuid(os.getuid()).pw_name


def _why_unfit(folder: Path, disk_gb: int) -> str:
    elsewhere = "or name another place in the account's `folder` setting."
    if not shutil.which("bash"):
        return "It has no bash, which runs a task's scripts. Install it."
    if not os.access(folder, os.W_OK | os.X_OK):
        return f"{_user()} may not write to {folder}. Allow that, {elsewhere}"
    if disk_gb < 1:
        return f"{folder} has under 1 GB free. Make room, {elsewhere}"
    if is_killed_at_logout() and not os.path.exists(f"/var/lib/systemd/linger/{_user()}"):
        fix = f"Run `loginctl enable-linger {_user()}` there."
        return f"It ends a user's processes at logout (KillUserProcesses), so no job would last. {fix}"
    if is_killed_at_logout() and not os.path.exists(f"/run/user/{os.getuid()}/bus"):
        return "It ends a user's processes at logout, and has no user bus to keep jobs by. Install dbus-user-session."
    return ""


def _described(node: folders.Node) -> dict[str, Any]:
    return {
        "name": node.name,
        "installation": str(node.record.get("installation", "")),
        "gone": "" if node.is_running else node.why_gone(),
        "gpus": node.record.get("gpus", []),
        "ended": bool(node.record.get("ended")),
        "leftover": str(node.record.get("leftover", "")),
    }


@cache  # with persistence mode off, each takes seconds
def _rows(program: str, query: str) -> list[list[str]]:
    lines = output_of(program, query, "--format=csv,noheader,nounits").splitlines()
    return [[cell.strip() for cell in line.split(",")] for line in lines]


def _has_mig(program: str) -> bool:
    try:
        return ["Enabled"] in _rows(program, "--query-gpu=mig.mode.current")
    except Failed:  # the driver is older than MIG
        return False


def _gpus(taken: set[str]) -> list[dict[str, Any]]:
    if not (program := shutil.which("nvidia-smi")):
        return []

    found = [row for row in _rows(program, "--query-gpu=index,uuid,name,memory.total,memory.used") if len(row) == 5]
    # CUDA leaves out a GPU that has failed or is split, and so gives the rest other numbers than nvidia-smi does.
    found = [row for row in found if row[0].isdigit()]
    if missing := set(range(len(found))) - {int(row[0]) for row in found}:
        raise Failed(f"nvidia-smi cannot see GPU {min(missing)}")
    if any("GeForce" not in row[2] for row in found) and _has_mig(program):
        raise Failed("MIG is enabled on one of them")
    computing = {row[0] for row in _rows(program, "--query-compute-apps=gpu_uuid,pid")}
    gpus = []
    for index, uuid, name, total, used in found:
        busy = uuid in computing or (int(used) > DESKTOP_MIB if used.isdigit() else used not in NO_FIGURE)
        use = "job" if uuid in taken else "other" if busy else "free"
        memory = int(total) if total.isdigit() else None
        gpus.append({"index": int(index), "uuid": uuid, "name": name, "memory_mib": memory, "use": use})
    return gpus
