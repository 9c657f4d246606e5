"""All that a job writes and that must outlast its node: the checkpoint folder, and the synced mounts."""

from __future__ import annotations

import os
import threading
import time
from collections.abc import Callable
from typing import Any

from skyfare.agent.checkpoints import Checkpointer
from skyfare.agent.machine import Machine
from skyfare.agent.mounts import Mount
from skyfare.agent.writers import Writers

RESULT_SECONDS = 3600  # how long a finished job's machine waits for a store that is down
FAILURE_SECONDS = 30
STRAGGLER_SECONDS = 60


class Keeper:
    def __init__(self, machine: Machine, route: str) -> None:
        self.machine, self.route = machine, route
        self.writers = Writers()
        self._checkpointer = Checkpointer(machine, self.writers)
        self._kept: list[Checkpointer | Mount] = [self._checkpointer]

    def restore(self, mounts: list[dict[str, Any]], say: Callable[[str], None], stopped: Callable[[], bool]) -> None:
        self._checkpointer.restore(say)
        for order in mounts:
            mount = Mount(self.machine, self.writers, self.route, order)
            mount.fetch(say, stopped)
            if order["synced"]:
                self._kept.append(mount)

    def watch(self, leader: int, until: threading.Event) -> None:
        self.writers.leader = leader
        for each in self._kept:
            threading.Thread(target=each.keep_saving, args=(until,), daemon=True).start()

    def is_being_written(self) -> bool:
        return any(each.is_being_written() for each in self._kept)

    def save(self, *, final: bool = False) -> bool:
        """While the job is frozen or gone."""
        return all([each.save(final=final, still=True) for each in self._kept])  # noqa: C419 (each must be tried)

    def hand_in(self, succeeded: bool) -> str:
        """The last save, tried for as long as it is worth the machine. Returns what kept it from the store."""
        began = time.monotonic()
        while not self.save(final=True):
            if self.is_being_written() and time.monotonic() > began + STRAGGLER_SECONDS:
                self.machine.link.remark("A process outlived the job with a file still open, so the last save stands.")
                return ""
            self.machine.link.get(f"nodes/{self.machine.rank}/orders")  # waits for a server that is away
            patience = self.machine.deadline or began + (RESULT_SECONDS if succeeded else FAILURE_SECONDS)
            if time.monotonic() > patience and not self.save(final=True):
                return next((each.problem for each in self._kept if each.problem), "Its files kept changing.")
            time.sleep(0.5)
        return ""


class LastingKeeper(Keeper):
    """A cluster's: restored once, and kept for as long as the node lives, whichever job or shell is writing."""

    def __init__(self, machine: Machine) -> None:
        super().__init__(machine, "")
        self._preparing = threading.Lock()
        self._begun = False

    def prepare(self, route: str, mounts: list[dict[str, Any]], say: Callable[[str], None]) -> None:
        with self._preparing:
            added: list[Checkpointer | Mount] = []
            if not self._begun:
                self.writers.leader, self.writers.lasting = os.getsid(0), True
                if not self.machine.checkpoint_dir.exists():  # after a stop, the disk is newer than the store
                    self._checkpointer.restore(say)
                added, self._begun = [self._checkpointer], True
            synced = {each.order["destination"] for each in self._kept if isinstance(each, Mount)}
            for order in (order for order in mounts if order["destination"] not in synced):
                mount = Mount(self.machine, self.writers, route, order)
                mount.fetch(say, lambda: self.machine.deadline is not None)
                if order["synced"]:
                    self._kept.append(mount)
                    added.append(mount)
            for each in added:
                threading.Thread(target=each.keep_saving, args=(threading.Event(),), daemon=True).start()

    def watch(self, leader: int, until: threading.Event) -> None:
        """It is always watching."""

    def hand_in(self, succeeded: bool) -> str:
        """Other jobs may still be writing, so this is one try, and the saving goes on after it."""
        self.save(final=self.machine.deadline is not None)
        return ""
