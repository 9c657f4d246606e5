"""Restores the checkpoint folder, and uploads it as it changes: chunks first, and the list of them last."""

from __future__ import annotations

import contextlib
import itertools
import json
import shutil
import threading
import time
from collections.abc import Callable
from typing import Any

from skyfare import trees
from skyfare.agent import snapshots
from skyfare.agent.chunks import Uploader
from skyfare.agent.link import Superseded
from skyfare.agent.machine import Machine
from skyfare.agent.snapshots import Mark, Moving, Snapshot
from skyfare.agent.writers import Writers
from skyfare.errors import SkyfareError, Unavailable
from skyfare.meter import Meter

LOOK_SECONDS = 0.5
# A script with no hook may pause between the files of one save. The short wait outlasts a tick of the disk's clock.
LONG_SETTLE, SHORT_SETTLE = 0.3, 0.02
STUCK_SECONDS = 600
FULL_BYTES = 16 * 2**20
_sequence = itertools.count(int(time.time()) % 2**30)  # so that it goes on rising if the agent starts again


def read_progress(machine: Machine) -> dict[str, Any]:
    """What the job's hook last wrote, if it has one."""
    with contextlib.suppress(OSError, ValueError):
        progress = json.loads(machine.progress_file.read_text())
        if isinstance(progress, dict):
            return progress
    return {}


class Checkpointer:
    def __init__(self, machine: Machine, writers: Writers) -> None:
        self.machine, self.writers = machine, writers
        self.folder = machine.checkpoint_dir
        self.problem = ""  # why the folder is not committed
        self._uploader = Uploader(machine.link, machine.rank)
        self._restored: dict[str, Mark] = {}
        self._entries: dict[str, tuple[Mark, trees.Entry]] = {}
        self._marks: dict[str, Mark] = {}  # the folder as `_part` has it
        self._part: dict[str, Any] = {"sequence": 0, "hooked": False, "step": None, "round": 0, "final": False}
        self._part.update(files=[], deleted=[], chunks={})
        self._delivered = True
        self._taken_at = self._calm_at = time.monotonic()
        self._misses = 0
        self._copy_all = False
        self._saving = threading.Lock()

    def restore(self, say: Callable[[str], None]) -> None:
        """The server names the checkpoint, and the one before it if we find that damaged."""
        link, damage = self.machine.link, None
        while checkpoint := link.post("restore", damage or {})["checkpoint"]:
            meter = Meter(f"Restoring checkpoint {checkpoint['number']}", checkpoint["size"], say)
            try:
                trees.restore(
                    self.folder, checkpoint["files"], meter.counting(trees.fetcher(checkpoint["urls"], link.download))
                )
                self._uploader.restored = set(checkpoint["urls"])
                break
            except trees.Damaged as error:
                shutil.rmtree(self.folder)
                damage = {"damaged": checkpoint["number"], "why": ascii(str(error))[1:-1][:1000]}
            except BaseException:
                shutil.rmtree(self.folder, ignore_errors=True)  # or a cluster's next job would take it for whole
                raise
        self.folder.mkdir(parents=True, exist_ok=True)
        self._restored = self._marks = snapshots.marks(snapshots.scan(self.folder))

    def keep_saving(self, until: threading.Event) -> None:
        with contextlib.suppress(Superseded):
            while True:
                with self._saving, contextlib.suppress(SkyfareError):
                    if self._delivered:
                        self._uploader.stock(len(self._uploader.keys))
                began = time.thread_time()
                self.save()
                self._report_trouble()
                if until.wait(min(30, max(LOOK_SECONDS, 20 * (time.thread_time() - began)))):  # a large tree, seldom
                    return

    def is_being_written(self) -> bool:
        return bool(snapshots.unfinished(self._open_paths()))

    def save(self, *, final: bool = False, still: bool = False) -> bool:
        """Commit the folder if it has changed and is at rest. Returns whether what is there now is committed.

        `still` says that the job is frozen or gone, and `final` that this node will change nothing more.
        """
        with self._saving:
            try:
                self._update_part(final, still or final)
                self._deliver()
            except Moving:
                self._misses += 1
                return False
            except (OSError, SkyfareError) as error:
                if not self.machine.link.is_passing(error):
                    self.problem = self.problem or f"A checkpoint could not be saved, so the last one stands. {error}"
                    self.machine.link.remark(self.problem)
                return False
            finally:
                self.machine.uploading_file.unlink(missing_ok=True)
            self.problem, self._misses, self._calm_at = "", 0, time.monotonic()
            return True

    def _update_part(self, final: bool, still: bool) -> None:
        facts = {**self._hook_facts(), "round": self.machine.save_round, "final": final or self._part["final"]}
        if final:
            self.folder.mkdir(exist_ok=True)
        listing, part = snapshots.scan(self.folder), self._part
        new_step = facts["step"] != part["step"] and part["sequence"] > 0
        if new_step or snapshots.marks(listing) != self._marks:
            open_paths = self._open_paths()
            if snapshots.unfinished(open_paths):
                raise Moving
            if new_step or snapshots.marks(listing, open_paths) != _without(self._marks, open_paths):
                # With no hook to vouch for them, files written on a full disk may have been cut short.
                if not facts["hooked"] and shutil.disk_usage(self.folder).free < FULL_BYTES:
                    raise OSError(f"The disk of node {self.machine.rank} is full. Raise `resources.disk_size`.")
                part = self._upload(listing, facts, still)
        if part is not self._part or (not self.machine.alone and any(part[name] != facts[name] for name in facts)):
            self._part, self._delivered = {**part, **facts, "posted": False}, False

    def _upload(self, listing: snapshots.Listing, facts: dict[str, Any], still: bool) -> dict[str, Any]:
        settle = SHORT_SETTLE if still or facts["hooked"] or self._misses >= 3 else LONG_SETTLE
        marks, taken_at = snapshots.marks(listing), time.monotonic()
        changed = [path for path in listing if marks[path] != self._restored.get(path)]
        fresh = [path for path in changed if marks[path] != self._entries.get(path, [None])[0]]
        with contextlib.suppress(OSError):
            self.machine.uploading_file.touch()
        with contextlib.closing(Snapshot(self.folder, self.machine.root / "spool", listing)) as snapshot:
            snapshot.hold(fresh, copy_all=self._copy_all, writing=self._open_paths, settle=settle)
            if not still:
                self.writers.require_alive()
            entries = {path: (marks[path], trees.outline(self.folder / path, path, listing[path])) for path in fresh}
            if self._hook_facts()["step"] != facts["step"]:
                raise Moving
            try:
                sizes = {path: (source, listing[path].st_size) for path, source in snapshot.sources.items()}
                for path, chunks in self._uploader.send(sizes).items():
                    entries[path][1]["chunks"] = chunks
                snapshot.verify()
            except Moving:
                self._copy_all = True  # this job writes over its files faster than they upload
                raise
        self._entries = {path: entries.get(path) or self._entries[path] for path in changed}
        files, keys = [entry for _, entry in self._entries.values()], self._uploader.keys
        # The server may prune any chunk of ours that this part does not name.
        self._uploader.keys = {sha: keys[sha] for entry in files for sha in entry.get("chunks", ()) if sha in keys}
        self._marks, self._taken_at = marks, taken_at
        deleted = sorted(self._restored.keys() - marks.keys())
        return {"sequence": next(_sequence), "files": files, "deleted": deleted, "chunks": dict(self._uploader.keys)}

    def _deliver(self) -> None:
        if self._delivered:
            return
        part, link = {**self._part, "age": time.monotonic() - self._taken_at}, self.machine.link
        try:
            link.ask("POST", f"nodes/{self.machine.rank}/checkpoint", part)
        except Unavailable:
            if self._uploader.mailbox and not self._part["posted"]:
                link.upload(self._uploader.mailbox, json.dumps(part).encode())  # the server will look there
                self._part["posted"] = True
            raise
        self._delivered = True

    def _report_trouble(self) -> None:
        link, error = self.machine.link, read_progress(self.machine).get("save_error")
        if error:
            link.remark(f"{error}. The last checkpoint stands.")
        if self._misses > 10 and time.monotonic() > self._calm_at + STUCK_SECONDS:
            held = ", ".join(snapshots.unfinished(self._open_paths())[:3]) or "its folder"
            link.remark(f"No checkpoint for {STUCK_SECONDS // 60} minutes: the job keeps writing {held}.")

    def _hook_facts(self) -> dict[str, Any]:
        progress = read_progress(self.machine)
        step = progress.get("saved_step")
        return {"hooked": "saved_step" in progress, "step": step if type(step) is int and step >= 0 else None}

    def _open_paths(self) -> set[str]:
        return self.writers.open_paths(self.folder)


def _without(marks: dict[str, Mark], paths: set[str]) -> dict[str, Mark]:
    return {path: mark for path, mark in marks.items() if path not in paths}
