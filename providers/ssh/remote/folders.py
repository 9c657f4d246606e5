"""Each node's folder on this host, and the processes that are its own."""

from __future__ import annotations

import contextlib
import hashlib
import json
import os
import re
from pathlib import Path
from typing import Any

MARK = "SKYFARE_NODE_NAME"  # every process of a node inherits it
RECORD = "node.json"
NAME = re.compile(r"[a-z0-9-]+-\d+")


def text_of(path: str | Path) -> str:
    try:
        return Path(path).read_text(errors="replace").strip()
    except OSError:
        return ""


def boot_id() -> str:
    return text_of("/proc/sys/kernel/random/boot_id")


def own_folder(base: str) -> Path:
    """Hosts may share a home over NFS, and accounts a scratch disk, so each has a folder of its own there."""
    machine = hashlib.sha256(f"{text_of('/etc/machine-id')} {os.getuid()}".encode()).hexdigest()[:6]
    return Path(base).expanduser() / f"{os.uname().nodename.partition('.')[0]}-{machine}"


def nodes(base: str, key: str | None = None) -> list[Node]:
    """With a key, also those from before this host was renamed."""
    folders = Path(base).expanduser().glob("*/*") if key else own_folder(base).glob("*")
    found = [Node(each) for each in sorted(folders) if NAME.fullmatch(each.name) and not each.is_symlink()]
    return [each for each in found if key in (None, each.key) and each.is_ours(base)]


def stat_of(pid: int) -> list[str]:
    """From its state on. One that has exited has none."""
    fields = text_of(f"/proc/{pid}/stat").rpartition(")")[2].split()
    return fields if fields and fields[0] not in "ZX" else []


def identity(pid: int) -> list[Any]:
    """What tells a process from a later one with its pid."""
    return [pid, stat_of(pid)[19:20], boot_id()]


def is_alive(process: list[Any] | None) -> bool:
    return bool(process and process[1] and identity(process[0]) == process)


class Node:
    def __init__(self, folder: Path) -> None:
        self.folder, self.name = folder, folder.name
        self.key = self.name.rpartition("-")[0]
        self.short_tmp = Path(f"/tmp/skyfare-{hashlib.sha256(os.fsencode(folder)).hexdigest()[:8]}")
        self.record: dict[str, Any] = {}
        with contextlib.suppress(ValueError, TypeError):
            self.record = dict(json.loads(text_of(folder / RECORD)))

    def is_ours(self, base: str) -> bool:
        return self.folder.parent == own_folder(base) or self.record.get("boot") == boot_id()

    def note(self, **changes: Any) -> None:
        self.record.update(changes)
        draft = self.folder / f"{RECORD}.{os.getpid()}"
        draft.write_text(json.dumps(self.record))
        draft.rename(self.folder / RECORD)

    @property
    def is_running(self) -> bool:
        return is_alive(self.record.get("warden"))

    def processes(self) -> list[int]:
        """Those beneath its warden, which adopts any that detach, and those elsewhere that carry its mark."""
        parents = {int(name): stat_of(int(name))[1:2] for name in os.listdir("/proc") if name.isdigit()}
        warden = self.record["warden"][0] if self.is_running else None
        found = [pid for pid, parent in parents.items() if parent and (pid == warden or self._marks(pid))]
        for pid in found:
            found += [child for child, parent in parents.items() if parent == [str(pid)] and child not in found]
        return [pid for pid in found if pid not in (warden, os.getpid())]

    def why_gone(self) -> str:
        if self.record.get("boot") not in (None, boot_id()):
            return "the host restarted"
        last = text_of(self.folder / "agent.log").splitlines()[-1:]
        return f"its agent ended: {last[0][:200]}" if last else "its agent was killed"

    def _marks(self, pid: int) -> bool:
        return f"{MARK}={self.name}" in text_of(f"/proc/{pid}/environ").split("\0")
