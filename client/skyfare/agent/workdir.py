"""What `run` changes in its workdir. Unlike the checkpoint folder it may never be at rest, so it goes in pieces."""

from __future__ import annotations

import contextlib
import os
import shutil
import stat
import threading
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

from skyfare import filetypes, trees
from skyfare.agent import files, settling, snapshots
from skyfare.agent.folder_sync import TICK_SECONDS, FolderSync, Say
from skyfare.agent.link import Superseded
from skyfare.agent.machine import Machine
from skyfare.agent.selection import Batch, Selection
from skyfare.agent.snapshots import Changed, Listing, without
from skyfare.agent.writers import Writers
from skyfare.meter import size_text

LOOK_SECONDS, RETRY_SECONDS = 1, 0.2
CPU_SHARE = 0.01  # of one core, for looking at a workdir in which nothing changes
LONGEST_PAUSE = 30  # between saves, which is reached after ten minutes
LOG_SECONDS = 60  # between saves of nothing but open logs
STAGING = ".tmp-skyfare-restore"


class Workdir(FolderSync):
    name = "workdir"
    failure = "The workdir could not be saved, so its last save stands."

    def __init__(
        self, machine: Machine, writers: Writers, keep: dict[str, Any], give_way: Callable[[], object]
    ) -> None:
        super().__init__(machine, writers, machine.workdir)
        self.selection = Selection(self.folder, keep)
        self.restored: set[str] = set()  # the paths in the restored checkpoint
        self._give_way = give_way
        self._settler = settling.Settler(self.folder, writers)
        self._given: set[str] = set()  # by the upload and `setup`
        self._code: dict[str, str] = {}  # a fingerprint of each uploaded or cloned file
        self._dropped: set[str] = set()  # in the restored checkpoint, and not wanted here
        self._seen: Listing | None = None  # at a look that left nothing to do
        self._first_pause = float(LOOK_SECONDS)
        self._began_ns = time.time_ns()
        self._reported: set[str] = set()

    def restore(self, say: Say, code: dict[str, str], *, stored: bool, new_code: bool) -> None:
        """Lay the kept files over what the upload and `setup` have made. With `new_code`, edits since then win."""
        if memory := self._recall():
            self._given, self._code, self.restored = set(memory["given"]), memory["code"], set(memory["restored"])
            return
        started = time.thread_time()
        self._start, self._code = self._scan(self.selection.never), code
        self._first_pause = _idle_pause(time.thread_time() - started)
        self._given = set(self._start)
        if stored:
            self._lay_over(say, new_code)
            self._start = self._scan(self.selection.never)
        self._saved = self._chosen() if self.selection.narrows else self._start
        self._began_ns = time.time_ns()
        self._remember(given=list(self._given), code=code, restored=list(self.restored))
        time.sleep(TICK_SECONDS)

    def _lay_over(self, say: Say, new_code: bool) -> None:
        edited: list[str] = []
        chosen: list[trees.Entry] = []

        def wanted(checkpoint: dict[str, Any]) -> list[trees.Entry]:
            found = [entry for entry in checkpoint["files"] if self.selection.allows(_as_matched(entry))]
            changed = [each["path"] for each in found if self._code.get(each["path"]) not in (None, each.get("over"))]
            edited[:] = changed if new_code or checkpoint["inherited"] else []
            chosen[:] = without({entry["path"]: entry for entry in found}, set(edited)).values()
            return chosen

        staging = self.folder / STAGING  # so that a damaged checkpoint leaves no trace
        checkpoint = self._download(staging, say, "Restoring the workdir", wanted)["checkpoint"]
        if not checkpoint:
            return
        self.restored = {entry["path"] for entry in chosen}
        self._dropped = {entry["path"] for entry in checkpoint["files"]} - self.restored
        for entry in (each for each in chosen if each.get("gone") and each["path"] in self._given):
            files.remove(self.folder, entry["path"])
        _merge(staging, self.folder)
        if chosen:
            size = size_text(sum(entry.get("size", 0) for entry in chosen))
            say(f"Restored what `run` had changed in the workdir: {len(chosen):,} file(s), {size}.")
        if edited:
            say(f"Your newer version is used in place of the kept one: {settling.some_of(sorted(edited))}.")

    def keep_saving(self, until: threading.Event) -> None:
        began, pause = time.monotonic(), self._first_pause
        with contextlib.suppress(Superseded):
            while self._rest(pause, until):
                sequence, started = self._part["sequence"], time.thread_time()
                complete = self.save()
                cpu_seconds = time.thread_time() - started
                if self._part["sequence"]:
                    self._stock_slots()
                if self._part["sequence"] != sequence:
                    pause = max(
                        LOOK_SECONDS, min(LONGEST_PAUSE, max(20 * cpu_seconds, (time.monotonic() - began) / 20))
                    )
                elif complete:
                    pause = _idle_pause(cpu_seconds)
                else:
                    pause = max(LOOK_SECONDS if self.problem else RETRY_SECONDS, min(LONGEST_PAUSE, 20 * cpu_seconds))

    def _rest(self, seconds: float, until: threading.Event) -> bool:
        """A notice, or a call for every node's part, cuts it short. Returns False once the job has exited."""
        end, deadline = time.monotonic() + seconds, self.machine.deadline
        while not until.wait(RETRY_SECONDS):
            asked = self.machine.save_rounds.get(self.name, 0) != self._part["round"] and not self.machine.alone
            if asked or self.machine.deadline != deadline or time.monotonic() >= end:
                return True
        return False

    def _update_part(self, final: bool, still: bool) -> bool:
        save_round = self.machine.save_rounds.get(self.name, 0)
        self.folder.mkdir(exist_ok=True)
        listing, changes, complete = self._chosen(), dict[str, Any](), True
        if final or listing != self._seen:
            changes, complete = self._take(listing, final, still)
        # Until this node's save is whole, the other nodes' halves of it must not be committed.
        answer = {"round": save_round, "final": final or self._part["final"]} if complete else {}
        self._set_part(changes, answer)
        return complete

    def _take(self, found: Listing, final: bool, still: bool) -> tuple[dict[str, Any], bool]:
        time.sleep(TICK_SECONDS)
        listing = self._within_limits(found)
        open_paths, unsaved = self.writers.open_paths(self.folder, still=still), self._unsaved(listing)
        waiting = self._settler.waiting(unsaved, listing, open_paths)
        cut = self.writers.cut_short(self.folder, without(unsaved, waiting.union(open_paths)), self._saved)
        still_open = {path for path in unsaved.keys() & open_paths if not _is_running_log(path, open_paths, still)}
        held = waiting | cut | still_open
        view = self._view(listing, held, waiting | (cut if settling.last_save_failed(cut, listing) else set()))
        only_logs = without(view, open_paths) == without(self._saved, open_paths)
        changes, self._seen = dict[str, Any](), None
        if view != self._saved and (final or not only_logs or time.monotonic() > self._taken_at + LOG_SECONDS):
            changes, missed = self._commit(view, listing, still)
            waiting |= missed
        if final:
            settling.report(self.machine.link, "the workdir", cut, still_open - waiting)
        if not held and self._saved == listing:
            self._seen = found
        return changes, not waiting

    def _view(self, listing: Listing, held: set[str], unfinished: set[str]) -> Listing:
        """What a script deletes beside an unfinished save may be the save before it, so that stays for now."""
        tops = {_top(path) for path in unfinished}
        deleted = {path for path in self._saved.keys() - listing.keys() if _top(path) in tops} if tops else set()
        return self._holding_back(listing, held | deleted)

    def _commit(self, view: Listing, listing: Listing, still: bool) -> tuple[dict[str, Any], set[str]]:
        view = self._without_doubtful(view)
        with self._snapshot(view, listing) as snapshot:
            if not still:
                self.writers.require_alive()
            if snapshot.missed and self._misses < 2:  # after that, a file that never rests holds no other up
                raise Changed
            for path in snapshot.unreadable:
                self._report(path, "The agent may not read it.")
            view = self._view(view, snapshot.missed | snapshot.unreadable, snapshot.missed)
            part = self._upload(snapshot, view, self._give_way)
        gone = [path for path in part["deleted"] if path in self._given and self.selection.allows(path)]
        part["files"] += [{"path": path, "gone": True} for path in gone if not self._exists(path)]
        for entry in (each for each in part["files"] if each["path"] in self._code):
            entry["over"] = self._code[entry["path"]]
        part["deleted"] = sorted(self.restored.intersection(part["deleted"]) | self._dropped)
        return part, snapshot.missed

    def _exists(self, path: str) -> bool:
        """A file that became a folder does not."""
        try:
            return stat.S_ISDIR((self.folder / path).lstat().st_mode) == stat.S_ISDIR(self._start[path].mode)
        except OSError:
            return False

    def _within_limits(self, listing: Listing) -> Listing:
        kept = {path: mark for path, mark in listing.items() if mark != self._start.get(path) or path in self.restored}
        left_out = self.selection.too_much(kept, self._began_ns)
        for top in {_top(batch.name) or batch.name for batch in left_out} - self._reported:
            self._report_limit(top, [batch for batch in left_out if (_top(batch.name) or batch.name) == top])
        return without(listing, {path for batch in left_out for path in batch.paths})

    def _report_limit(self, top: str, batches: list[Batch]) -> None:
        most, count = self.selection.most_bytes, sum(len(batch.paths) for batch in batches)
        limit = f"{size_text(most)} or " * (most < 2**60) + f"{self.selection.most_files:,} files"
        self._report(
            top,
            f"The workdir has changed by more than {limit}. The newest saves are still kept. To choose, list what to "
            f"keep in the task, as in `keep: [checkpoints/]` or `keep: ['!{top}']`.",
            f"{settling.some_of(sorted({batch.name for batch in batches}))} "
            f"({size_text(sum(batch.size for batch in batches))} in {count:,} file(s) so far)",
        )

    def _chosen(self) -> Listing:
        listing = self._scan(self.selection.skips)
        folders = [path for path, mark in listing.items() if stat.S_ISDIR(mark.mode)] if self.selection.narrows else []
        return without(listing, {path for path in folders if not self.selection.wants(f"{path}/")})

    def _scan(self, skip: Callable[[str, bool], bool]) -> Listing:
        def on_error(error: OSError) -> None:
            if isinstance(error, PermissionError):
                self._report(os.path.relpath(error.filename, self.folder), "The agent may not read it.")
            elif not isinstance(error, (FileNotFoundError, NotADirectoryError)):
                raise error

        listing = snapshots.scan(self.folder, skip, on_error)
        for path in [path for path in listing if not path.isascii() and path != path.encode(errors="replace").decode()]:
            self._report(ascii(path), "Its name is not UTF-8.")
            del listing[path]
        return listing

    def _report(self, key: str, why: str, what: str = "") -> None:
        if key not in self._reported and len(self._reported) < 20:
            self._reported.add(key)
            self.machine.link.remark(f"Left out of the kept workdir: {what or key}. {why}")


def _idle_pause(look_seconds: float) -> float:
    return max(LOOK_SECONDS, look_seconds / CPU_SHARE)


def _is_running_log(path: str, open_paths: dict[str, float], still: bool) -> bool:
    """A table that was just opened is more likely being written out than added to."""
    return filetypes.is_log(path) and (open_paths[path] > settling.OPEN_SECONDS or (still and path.endswith(".log")))


def _as_matched(entry: trees.Entry) -> str:
    return entry["path"] + "/" * bool(entry.get("folder"))


def _top(path: str) -> str:
    return path.partition("/")[0] if "/" in path else ""


def _merge(source: Path, target: Path) -> None:
    """Move all that is in one folder into another, in place of what is in its way."""
    for item in list(source.iterdir()):
        there = target / item.name
        if there.is_dir() and not there.is_symlink():
            if item.is_dir() and not item.is_symlink():
                _merge(item, there)
                continue
            shutil.rmtree(there)
        there.unlink(missing_ok=True)
        item.rename(there)
    source.rmdir()
