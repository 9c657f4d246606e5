"""A still picture of a folder that a job goes on writing to."""

from __future__ import annotations

import os
import re
import shutil
import stat
import time
from collections.abc import Callable, Iterable
from pathlib import Path

from skyfare import trees

# A log is whole at any length and may never be closed, so an open one holds nothing up.
LOG = re.compile(r"\.(log|out|err|jsonl|csv|tsv|wandb)$|tfevents|(^|[/._-])logs?[/._-]")
COPIED_BYTES = 32 * 2**20
Mark = tuple[int, int, int]
Listing = dict[str, os.stat_result]


class Moving(Exception):
    """The job changed something while we looked. Look again."""


def is_draft(path: str, is_folder: bool = False) -> bool:
    return any(part.startswith(".tmp") or part.endswith(".tmp") for part in path.split("/"))


def scan(folder: Path) -> Listing:
    try:
        return dict(trees.walk(folder, is_draft))
    except (FileNotFoundError, NotADirectoryError):
        raise Moving from None


def mark(status: os.stat_result) -> Mark:
    return status.st_size, status.st_mtime_ns, status.st_ino


def marks(listing: Listing, without: Iterable[str] = ()) -> dict[str, Mark]:
    return {path: mark(listing[path]) for path in listing.keys() - set(without)}


def unfinished(open_paths: Iterable[str]) -> list[str]:
    return sorted(path for path in open_paths if not is_draft(path) and not LOG.search(path))


class Snapshot:
    """Small files are copied, and large ones hard-linked, so the job may replace or delete them during the upload."""

    def __init__(self, folder: Path, spool: Path, listing: Listing) -> None:
        self.folder, self.spool, self.listing = folder, spool, listing
        self.sources: dict[str, Path] = {}
        self._shared: list[str] = []  # not copies: the job could still write into these

    def hold(self, paths: Iterable[str], *, copy_all: bool, writing: Callable[[], set[str]], settle: float) -> None:
        """Raises Moving unless the whole folder stayed as listed for `settle` seconds, with no file open."""
        began, room = time.monotonic(), COPIED_BYTES
        shutil.rmtree(self.spool, ignore_errors=True)
        self.spool.mkdir(parents=True, exist_ok=True)
        logs = {path for path in writing() if LOG.search(path)}
        for number, path in enumerate(sorted(paths, key=lambda path: self.listing[path].st_size)):
            room -= self.listing[path].st_size
            if stat.S_ISREG(self.listing[path].st_mode):
                self._hold(path, self.spool / str(number), copy_all or room > 0, path in logs)
        time.sleep(max(0, began + settle - time.monotonic()))
        if unfinished(writing()) or marks(scan(self.folder), logs) != marks(self.listing, logs):
            raise Moving

    def verify(self) -> None:
        try:
            if any(mark(self.sources[path].stat()) != mark(self.listing[path]) for path in self._shared):
                raise Moving
        except FileNotFoundError:
            raise Moving from None

    def close(self) -> None:
        shutil.rmtree(self.spool, ignore_errors=True)

    def _hold(self, path: str, held: Path, copy: bool, is_log: bool) -> None:
        self.sources[path] = held
        try:
            if copy and self.listing[path].st_size < shutil.disk_usage(self.spool).free / 2:
                shutil.copyfile(self.folder / path, held)
                return
            os.link(self.folder / path, held)
        except FileNotFoundError:
            raise Moving from None
        except OSError:  # the disk is full, or has no links
            self.sources[path] = self.folder / path
        if not is_log:
            self._shared.append(path)
