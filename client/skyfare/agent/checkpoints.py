"""$SKYFARE_CHECKPOINT_DIR, which is committed whole, and only while it is at rest."""

from __future__ import annotations

import contextlib
import json
import threading
import time
from typing import Any

from skyfare.agent import settling, snapshots
from skyfare.agent.folder_sync import TICK_SECONDS, FolderSync, Say
from skyfare.agent.link import Superseded
from skyfare.agent.machine import Machine
from skyfare.agent.snapshots import Changed, Listing, without
from skyfare.agent.writers import Writers

LOOK_SECONDS = 0.5


def read_progress(machine: Machine) -> dict[str, Any]:
    """What the job's hook last wrote, if it has one."""
    with contextlib.suppress(OSError, ValueError):
        progress = json.loads(machine.progress_file.read_text())
        if isinstance(progress, dict):
            return progress
    return {}


class Checkpointer(FolderSync):
    name = "checkpoint"
    failure = "A checkpoint could not be saved, so the last one stands."

    def __init__(self, machine: Machine, writers: Writers) -> None:
        super().__init__(machine, writers, machine.checkpoint_dir)
        self.idle = threading.Event()  # it is not uploading, so others may
        self.idle.set()

    def restore(self, say: Say) -> bool:
        """Returns whether the run also has a kept workdir."""
        if self._recall():
            return False
        reply = self._download(self.folder, say, "Restoring checkpoint {number}", lambda found: found["files"])
        self.folder.mkdir(parents=True, exist_ok=True)
        self._start = self._saved = snapshots.scan(self.folder)
        self._remember()
        return reply["has_workdir"]

    def keep_saving(self, until: threading.Event) -> None:
        with contextlib.suppress(Superseded):
            while True:
                self._stock_slots()
                began = time.thread_time()
                self.save()
                self._report_trouble()
                if until.wait(min(30, max(LOOK_SECONDS, 20 * (time.thread_time() - began)))):  # a large tree, seldom
                    return

    def is_being_written(self) -> bool:
        return bool(_holding_up(self.writers.open_paths(self.folder)))

    def _update_part(self, final: bool, still: bool) -> bool:
        facts = {**self._hook_facts(), "round": self.machine.save_rounds.get(self.name, 0)}
        facts["final"] = final or self._part["final"]
        if final:
            self.folder.mkdir(exist_ok=True)
        listing, changes = snapshots.scan(self.folder), {}
        listed_at = time.monotonic()
        new_step = facts["step"] != self._part["step"] and self._part["sequence"] > 0
        if new_step or listing != self._saved:
            open_paths = self.writers.open_paths(self.folder, still=still)
            if _holding_up(open_paths):
                raise Changed
            cut = self.writers.cut_short(self.folder, without(self._unsaved(listing), open_paths), self._saved)
            held = cut.union(snapshots.unfinished(open_paths))
            if settling.last_save_failed(cut, listing):
                held |= self._saved.keys() - listing.keys()
            view = self._holding_back(listing, held)
            # An open log is no reason for a checkpoint. It goes along with the next change.
            if new_step or without(view, open_paths) != without(self._saved, open_paths):
                if not facts["hooked"]:
                    view = self._without_doubtful(view)
                # A script with no hook may pause between the files of one save.
                settle = TICK_SECONDS if still or facts["hooked"] or self._misses >= 3 else settling.GAP_SECONDS
                changes = self._commit(view, listing, listed_at + settle, facts["step"], still)
            if final or held:
                settling.report(self.machine.link, "$SKYFARE_CHECKPOINT_DIR", cut if final else (), open_paths)
        self._set_part(changes, facts)
        return True

    def _commit(self, view: Listing, listing: Listing, at: float, step: int | None, still: bool) -> dict[str, Any]:
        """Raises Changed unless the whole folder stays as listed until `at`, with no file open."""
        self.idle.clear()
        with contextlib.suppress(OSError):
            self.machine.uploading_file.touch()
        try:
            with self._snapshot(view, listing) as snapshot:
                if snapshot.unreadable:
                    raise PermissionError(f"The agent may not read {min(snapshot.unreadable)}.")
                time.sleep(max(0, at - time.monotonic()))
                open_paths = self.writers.open_paths(self.folder, still=still)
                if snapshot.missed or _holding_up(open_paths):
                    raise Changed
                if without(snapshots.scan(self.folder), open_paths) != without(listing, open_paths):
                    raise Changed
                if not still:
                    self.writers.require_alive()
                if self._hook_facts()["step"] != step:
                    raise Changed
                return {**self._upload(snapshot, view), "logs_only": False}
        finally:
            self.machine.uploading_file.unlink(missing_ok=True)
            self.idle.set()

    def _report_trouble(self) -> None:
        link, error = self.machine.link, read_progress(self.machine).get("save_error")
        if error:
            link.remark(f"{error}. The last checkpoint stands.")
        if self._misses > 10 and time.monotonic() > self._calm_at + settling.LONGEST_SECONDS + 60:
            link.remark(f"No checkpoint for {settling.LONGEST_SECONDS // 60} minutes: its folder is never at rest.")

    def _hook_facts(self) -> dict[str, Any]:
        progress = read_progress(self.machine)
        step = progress.get("saved_step")
        return {"hooked": "saved_step" in progress, "step": step if type(step) is int and step >= 0 else None}


def _holding_up(open_paths: dict[str, float]) -> list[str]:
    """The open files that are part of a save. One that stays open longer is left out of the checkpoints."""
    return [path for path in snapshots.unfinished(open_paths) if open_paths[path] < settling.LONGEST_SECONDS]
