"""Tells the server how long a cluster's node has been idle, whoever's processes they are: a daemon's count too."""

from __future__ import annotations

import contextlib
import os
import threading
import time
from pathlib import Path
from typing import NamedTuple

from skyfare.agent import activity
from skyfare.agent.link import Superseded
from skyfare.agent.machine import Machine
from skyfare.agent.sharing import Share
from skyfare.errors import SkyfareError

BUSY_CORES = 0.1  # above what a cloud image's own services should use
BUSY_BYTES_PER_SECOND = 100_000  # a slow download takes almost no CPU
FIRST_INTERVAL = 5
_watching = threading.Lock()
Key = tuple[str, str]  # a process's pid and start time


class Usage(NamedTuple):
    cpu_seconds: float
    active: bool  # running, or waiting for a CPU or a disk


def start(machine: Machine) -> None:
    """Once, for as long as the agent lives."""
    if _watching.acquire(blocking=False):
        threading.Thread(target=_watch, args=(machine,), daemon=True).start()


def _watch(machine: Machine) -> None:
    program, interval, known = activity.program_for(machine), FIRST_INTERVAL, True
    busy_at = time.monotonic()
    with contextlib.suppress(Superseded):
        while True:
            began, before, traffic = time.monotonic(), _processes(machine), _network_bytes(machine)
            with contextlib.suppress(SkyfareError):
                report = {"idle_seconds": began - busy_at if known else None}
                interval = machine.link.ask("POST", f"nodes/{machine.rank}/idleness", report)["again_in"]
            percent = _highest_gpu_use(program, interval, machine.share)
            seconds, known = time.monotonic() - began, percent is not None
            if (
                percent is None
                or percent >= activity.BUSY_PERCENT
                or _worked(before, _processes(machine), seconds)
                or _network_bytes(machine) - traffic >= BUSY_BYTES_PER_SECOND * seconds
            ):
                busy_at = time.monotonic()


def _highest_gpu_use(program: str | None, seconds: float, share: Share | None = None) -> int | None:
    """Watches for that long. None if the driver will not say, as under MIG."""
    until, seen = time.monotonic() + seconds, [0]
    while True:
        if program:
            seen += [gpu["utilization"] for gpu in activity.sample(program, share)] or [-1]
        if (left := until - time.monotonic()) <= 0:
            return None if None in seen or -1 in seen else max(seen)
        time.sleep(min(left, activity.SAMPLE_SECONDS))


def _worked(before: dict[Key, Usage], after: dict[Key, Usage], seconds: float) -> bool:
    """A process that has ended counts through its parent, which is given the time of its children."""
    pairs = [(before.get(key, Usage(0, False)), now) for key, now in after.items()]
    used = sum(now.cpu_seconds - then.cpu_seconds for then, now in pairs)
    return used >= BUSY_CORES * seconds or any(then.active and now.active for then, now in pairs)


def _processes(machine: Machine) -> dict[Key, Usage]:
    """All but the agent and the kernel's threads."""
    found, ticks = {}, os.sysconf("SC_CLK_TCK")
    home = b"HOME=" + os.fsencode(machine.home)
    for pid in (name for name in os.listdir("/proc") if name.isdigit() and int(name) != os.getpid()):
        with contextlib.suppress(OSError, IndexError):
            # Where nodes share a host, only their home tells their processes apart.
            if machine.shares_host and home not in Path(f"/proc/{pid}/environ").read_bytes().split(b"\0"):
                continue
            fields = Path(f"/proc/{pid}/stat").read_bytes().rpartition(b")")[2].decode().split()
            if not int(fields[6]) & 0x200000:  # PF_KTHREAD
                found[pid, fields[19]] = Usage(sum(map(int, fields[11:15])) / ticks, fields[0] in "RD")
    return found


def _network_bytes(machine: Machine) -> int:
    if machine.shares_host:
        return 0
    with contextlib.suppress(OSError):
        rows = [line.replace(":", " ").split() for line in Path("/proc/net/dev").read_text().splitlines()[2:]]
        return sum(int(row[1]) + int(row[9]) for row in rows if row[0] != "lo")
    return 0
