"""Uploads the checkpoint folder as it changes: chunks first, and the list of them last."""

from __future__ import annotations

import contextlib
import json
import os
import threading
from concurrent.futures import Future, ThreadPoolExecutor
from typing import Any

from skyfare import trees
from skyfare.agent import processes
from skyfare.agent.link import Superseded
from skyfare.agent.machine import Machine
from skyfare.errors import NotFound, SkyfareError

LOOK_SECONDS = 1
UPLOADERS = 4
SLOTS_AHEAD = 64
Marks = dict[str, tuple[int, int, int]]


def _is_draft(path: str, is_folder: bool = False) -> bool:
    return any(part.startswith(".tmp") or part.endswith(".tmp") for part in path.split("/"))


def read_progress(machine: Machine) -> dict[str, Any]:
    """What the job's hook last wrote, if it has one."""
    with contextlib.suppress(OSError, ValueError):
        progress = json.loads(machine.progress_file.read_text())
        if isinstance(progress, dict):
            return progress
    return {}


class Checkpointer:
    def __init__(self, machine: Machine) -> None:
        self.machine = machine
        self.folder = machine.checkpoint_dir
        self.leader: int | None = None  # of the job's processes
        self._restored: Marks = {}
        self._committed: tuple[Marks, int | None] = ({}, None)
        self._entries: dict[str, tuple[tuple[int, int, int], trees.Entry]] = {}
        self._uploaded: dict[str, str] = {}  # sha256: key
        self._slots: list[dict[str, str]] = []
        self._sequence = 0
        self._saving = threading.Lock()

    def restore(self, checkpoint: dict[str, Any] | None) -> None:
        def fetch(sha: str) -> bytes:
            try:
                return self.machine.link.download(checkpoint["urls"][sha] if checkpoint else "")
            except NotFound:
                raise trees.Damaged("a chunk of the checkpoint is missing") from None

        trees.restore(self.folder, checkpoint["files"] if checkpoint else [], fetch)
        self._restored = self._marks(self._scan())
        self._committed = self._restored, None

    def keep_saving(self, until: threading.Event) -> None:
        with contextlib.suppress(Superseded):
            while not until.wait(LOOK_SECONDS):
                self.save()

    def is_being_written(self) -> bool:
        job = processes.of_job(self.leader) if self.leader else []
        return not all(map(_is_draft, processes.being_written(job, self.folder)))

    def save(self) -> bool:
        """Commit the folder if it has changed and is at rest. Returns whether what is there now is committed."""
        with self._saving:
            try:
                return self._save()
            except FileNotFoundError:  # the job is tidying up
                return False
            except (OSError, SkyfareError) as error:
                text = f"A checkpoint could not be uploaded, so the one before it stands: {error}"
                self.machine.link.post("remarks", {"text": text[:1000]})
                return False

    def _save(self) -> bool:
        step, found = self._saved_step(), self._scan()
        marks = self._marks(found)
        if (marks, step) == self._committed:
            return True
        if self.is_being_written():
            return False
        changed = [path for path in marks if marks[path] != self._restored.get(path)]
        with ThreadPoolExecutor(UPLOADERS) as pool:
            sending: dict[str, Future[None]] = {}
            room = threading.Semaphore(UPLOADERS)  # bounds the chunks held in memory

            def take(sha: str, data: bytes, offset: int) -> None:
                if sha not in self._uploaded and sha not in sending:
                    room.acquire()
                    sending[sha] = pool.submit(self._upload, sha, data, self._slot())
                    sending[sha].add_done_callback(lambda _: room.release())

            for path in changed:
                mark, entry = self._entries.get(path, (None, {}))
                if mark != marks[path] or not set(entry.get("chunks", ())) <= self._uploaded.keys():
                    self._entries[path] = marks[path], trees.describe(self.folder / path, path, found[path], take)
            at_rest = self._marks(self._scan()) == marks and self._saved_step() == step
        for upload in sending.values():
            upload.result()
        if not at_rest:
            return False
        self._entries = {path: self._entries[path] for path in changed}
        files = [entry for _, entry in self._entries.values()]
        # The server may prune any chunk that this part does not name.
        self._uploaded = {sha: self._uploaded[sha] for entry in files for sha in entry.get("chunks", ())}
        self._sequence += 1
        part = {"files": files, "deleted": sorted(self._restored.keys() - marks.keys()), "chunks": self._uploaded}
        self.machine.link.post(
            f"nodes/{self.machine.rank}/checkpoint", {"sequence": self._sequence, "step": step, **part}
        )
        self._committed = marks, step
        return True

    def _upload(self, sha: str, data: bytes, slot: dict[str, str]) -> None:
        self.machine.link.upload(slot["url"], data)
        self._uploaded[sha] = slot["key"]

    def _slot(self) -> dict[str, str]:
        if not self._slots:
            self._slots = self.machine.link.get("checkpoint-slots", count=SLOTS_AHEAD)["slots"]
        return self._slots.pop()

    def _saved_step(self) -> int | None:
        step = read_progress(self.machine).get("saved_step")
        return step if isinstance(step, int) else None

    def _scan(self) -> dict[str, os.stat_result]:
        return dict(trees.walk(self.folder, _is_draft))

    @staticmethod
    def _marks(found: dict[str, os.stat_result]) -> Marks:
        return {path: (status.st_size, status.st_mtime_ns, status.st_ino) for path, status in found.items()}
