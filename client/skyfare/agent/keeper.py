"""All that a job writes and that must outlast its node: the checkpoint folder, the synced mounts and the workdir."""

from __future__ import annotations

import os
import threading
import time
from collections.abc import Callable
from typing import Any

from skyfare.agent import files, scratch, settling
from skyfare.agent.checkpoints import Checkpointer
from skyfare.agent.folder_sync import TICK_SECONDS, Say
from skyfare.agent.machine import DATASET, Machine
from skyfare.agent.mounts import Mount
from skyfare.agent.selection import Selection
from skyfare.agent.workdir import Workdir
from skyfare.agent.writers import Writers

RESULT_SECONDS = 3600  # how long a finished job's machine waits for a store that is down
FAILURE_SECONDS = 30
STRAGGLER_SECONDS = 60
GIVE_WAY_SECONDS = 30  # for each chunk of the workdir, while a checkpoint is uploading
NOTHING = {"rules": [], "others": False, "most_bytes": 0, "most_files": 0}


class Keeper:
    def __init__(self, machine: Machine, route: str) -> None:
        self.machine, self.route = machine, route
        self.writers = Writers(machine.home)
        self.checkpointer = Checkpointer(machine, self.writers)
        self._workdir: Workdir | None = None
        self._has_kept_files = False
        self._others: list[Mount | Workdir] = []

    def restore(self, mounts: list[dict[str, Any]], say: Say, stopped: Callable[[], bool]) -> None:
        self._has_kept_files = self.checkpointer.restore(say)
        for order in mounts:
            self._mount(self.route, order, say, stopped)

    def restore_workdir(self, brief: dict[str, Any], say: Say) -> None:
        """After `setup`, so that what it wrote is not taken for the job's work."""
        if brief["keep"]:
            self._begin_workdir(brief, brief["keep"], say, new_code=False)
        self._speak_through(say)

    def watch(self, leader: int, until: threading.Event) -> None:
        self.writers.leader = leader
        for work in (self.writers.watch, *(each.keep_saving for each in [self.checkpointer, *self._others])):
            _in_background(work, until)

    def is_being_written(self) -> bool:
        return self.checkpointer.is_being_written()

    def save_checkpoint(self, *, final: bool) -> bool:
        """While the job is frozen or gone, as is the next."""
        return self.checkpointer.save(final=final, still=True)

    def save_the_rest(self, *, final: bool = True) -> bool:
        return all([each.save(final=final, still=True) for each in self._others])  # noqa: C419 (each must be tried)

    def hand_in(self, succeeded: bool) -> str:
        """The last save, tried for as long as it is worth the machine. Returns what kept it from the store."""
        began, self.writers.ended = time.monotonic(), True
        # After a notice the checkpoint will be resumed from, and status 0 does not show that it is whole.
        self.checkpointer.succeeded = succeeded and self.machine.deadline is None
        if self._workdir:
            self._workdir.succeeded = succeeded
        while not self._save_all():
            if self.is_being_written() and time.monotonic() > began + STRAGGLER_SECONDS and self.save_the_rest():
                self.machine.link.remark("A process outlived the job with a file still open, so the last save stands.")
                return ""
            if time.monotonic() > (self.machine.deadline or 0):  # a notice is not spent on that
                self.machine.link.get(f"nodes/{self.machine.rank}/orders")  # waits for a server that is away
            patience = self.machine.deadline or began + (RESULT_SECONDS if succeeded else FAILURE_SECONDS)
            if time.monotonic() > patience and not self._save_all():
                problems = (each.problem for each in [self.checkpointer, *self._others])
                return next(filter(None, problems), "Its files kept changing.")
            time.sleep(0.5)
        return ""

    def _speak_through(self, say: Say) -> None:
        self.checkpointer.say = say
        if self._workdir:
            self._workdir.say = say

    def _save_all(self) -> bool:
        return all([self.save_checkpoint(final=True), self.save_the_rest()])

    def _mount(self, route: str, order: dict[str, Any], say: Say, stopped: Callable[[], bool]) -> Mount:
        mount = Mount(self.machine, self.writers, route, order)
        if order["destination"].startswith(DATASET) and not (order["synced"] or self.machine.borrowed):
            scratch.place_dataset(self.machine, order["size"], lambda: mount.fetch(say, stopped), say)
        else:
            mount.fetch(say, stopped)
        if order["synced"]:
            self._others.append(mount)
        return mount

    def _begin_workdir(self, brief: dict[str, Any], keep: dict[str, Any], say: Say, *, new_code: bool) -> Workdir:
        workdir = Workdir(self.machine, self.writers, keep, lambda: self.checkpointer.idle.wait(GIVE_WAY_SECONDS))
        workdir.selection.mounted = self._mounted(brief)
        code = files.fingerprints(self.machine, brief["upload"], bool(brief["git"]))
        workdir.restore(say, code, stored=self._has_kept_files, new_code=new_code)
        self._workdir = workdir
        self._others.append(workdir)
        return workdir

    def _mounted(self, brief: dict[str, Any]) -> set[str]:
        """The buckets that are mounted inside the workdir."""
        places = (files.in_workdir(self.machine, self.machine.place(each["destination"])) for each in brief["mounts"])
        return {place.rstrip("/") for place in places if place}


class LastingKeeper(Keeper):
    """A cluster's: restored once, and kept for as long as the node lives, whichever job or shell is writing."""

    def __init__(self, machine: Machine) -> None:
        super().__init__(machine, "")
        self._preparing = threading.Lock()
        self._forever = threading.Event()
        self._exits: list[threading.Event] = []  # one for each job
        self._alone_since = 0.0  # when a job last began or ended

    def prepare(self, route: str, mounts: list[dict[str, Any]], say: Say) -> None:
        with self._preparing:
            if not self.writers.leader:
                self.writers.lasting = True
                self._has_kept_files = self.checkpointer.restore(say)
                super().watch(os.getsid(0), self._forever)
            synced = {each.order["destination"] for each in self._others if isinstance(each, Mount)}
            for order in (order for order in mounts if order["destination"] not in synced):
                mount = self._mount(route, order, say, lambda: self.machine.deadline is not None)
                if order["synced"]:
                    _in_background(mount.keep_saving, self._forever)

    def restore_workdir(self, brief: dict[str, Any], say: Say) -> None:
        """After the node's first `setup`. Later launches may change what is kept."""
        with self._preparing:
            keep = brief["keep"] or NOTHING
            if not self._workdir:
                workdir = self._begin_workdir(brief, keep, say, new_code=not brief["rerun"])
                _in_background(workdir.keep_saving, self._forever)
            elif brief["sets_keep"]:
                selection = Selection(self.machine.workdir, keep)
                selection.mounted = self._workdir.selection.mounted | self._mounted(brief)
                self._workdir.selection = selection
            self._speak_through(say)
            self._alone_since = time.time() - TICK_SECONDS

    def restored_paths(self) -> set[str]:
        return self._workdir.restored if self._workdir else set()

    def watch(self, leader: int, until: threading.Event) -> None:
        """It is always watching, and only keeps count of the jobs."""
        self._exits.append(until)

    def record_end(self, checkpoints: str, succeeded: bool) -> None:
        """What a job that succeeded wrote is whole, even on a full disk. Another job's files may not be, so of the
        workdir that is only what was written while it ran alone."""
        first, last = self._alone_since, time.time()
        self._alone_since = last
        if not succeeded:
            return
        self.checkpointer.finished.append(lambda path, _: path.partition("/")[0] == checkpoints)
        if self._workdir and all(each.is_set() for each in self._exits):
            self._workdir.finished.append(lambda _, mark: mark is not None and first <= mark.mtime_ns / 1e9 <= last)

    def hand_in(self, succeeded: bool) -> str:
        """Other jobs may still be writing, so this is a short try, and the saving goes on after it."""
        final, until = self.machine.deadline is not None, time.monotonic() + settling.CHURN_SECONDS
        self.save_checkpoint(final=final)
        while not self.save_the_rest(final=final) and time.monotonic() < until:
            time.sleep(0.1)
        return ""


def _in_background(work: Callable[[threading.Event], None], until: threading.Event) -> None:
    threading.Thread(target=work, args=(until,), daemon=True).start()
