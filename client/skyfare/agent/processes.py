"""A job's processes, as /proc shows them, and which of them hears a notice."""

from __future__ import annotations

import contextlib
import os
import signal
from collections.abc import Iterable
from pathlib import Path
from typing import NamedTuple

SHELLS = {"bash", "sh", "dash", "zsh", "ksh", "fish", "busybox"}
LOADER_WORKER = "pt_data_worker"  # it catches SIGTERM only in order to die quietly


class Process(NamedTuple):
    pid: int
    parent: int
    session: int
    name: str
    catches_term: bool

    @property
    def is_shell(self) -> bool:
        try:
            return os.path.basename(os.readlink(f"/proc/{self.pid}/exe")) in SHELLS
        except OSError:
            return self.name in SHELLS


def _read(pid: str) -> Process | None:
    try:
        name, _, rest = Path(f"/proc/{pid}/stat").read_text(errors="replace").partition("(")[2].rpartition(")")
    except OSError:
        return None
    fields = rest.split()
    if not fields or fields[0] in "ZX":
        return None
    return Process(int(pid), int(fields[1]), int(fields[3]), name, False)


def _catches_term(pid: int) -> bool:
    with contextlib.suppress(OSError):
        for line in Path(f"/proc/{pid}/status").read_text(errors="replace").splitlines():
            if line.startswith("SigCgt:"):
                return bool(int(line.split()[1], 16) >> (signal.SIGTERM - 1) & 1)
    return False


def of_job(leader: int) -> list[Process]:
    """Those in the leader's session and all their descendants, parents first."""
    everyone = [process for pid in os.listdir("/proc") if pid.isdigit() and (process := _read(pid))]
    in_session = {process.pid for process in everyone if process.session == leader}
    found = [process for process in everyone if process.pid in in_session and process.parent not in in_session]
    for parent in found:
        found += [process for process in everyone if process.parent == parent.pid and process not in found]
    return [process._replace(catches_term=_catches_term(process.pid)) for process in found]


def listeners(processes: list[Process]) -> list[Process]:
    """The topmost that are not shells and that catch SIGTERM: a trainer or its launcher, and not `tee` or a loader."""
    chosen, covered = [], set()
    for process in processes:
        if process.parent in covered:
            covered.add(process.pid)
        elif process.catches_term and not process.is_shell and process.name != LOADER_WORKER:
            chosen.append(process)
            covered.add(process.pid)
    return chosen


def send(processes: Iterable[Process], number: int) -> None:
    for process in processes:
        with contextlib.suppress(ProcessLookupError, PermissionError):
            os.kill(process.pid, number)


def being_written(processes: Iterable[Process], folder: Path) -> set[str]:
    """The paths under the folder that one of the processes has open for writing."""
    prefix, found = f"{folder.resolve()}/", set()
    for process in processes:
        with contextlib.suppress(OSError):
            for descriptor in os.listdir(f"/proc/{process.pid}/fd"):
                with contextlib.suppress(OSError):
                    link = f"/proc/{process.pid}/fd/{descriptor}"
                    target = os.readlink(link)
                    if target.startswith(prefix) and _writable(process.pid, descriptor):
                        found.add(target[len(prefix) :])
    return found


def _writable(pid: int, descriptor: str) -> bool:
    lines = Path(f"/proc/{pid}/fdinfo/{descriptor}").read_text().splitlines()
    flags = next(int(line.split()[1], 8) for line in lines if line.startswith("flags:"))
    return bool(flags & (os.O_WRONLY | os.O_RDWR))
