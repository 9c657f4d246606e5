"""Gathers one command's points and tracker links, for its reports to carry."""

from __future__ import annotations

import contextlib
import os
import threading
import time
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

from skyfare import filetypes
from skyfare.agent.metrics.sources import Journal, Patterns
from skyfare.agent.metrics.terminal import LONGEST_LINE, plain, tracker_links
from skyfare.agent.metrics.tracks import Tracks
from skyfare.points import LAST_STEP, LONGEST_NAME, MOST_LINKS, MOST_NAMES

LOOK_SECONDS = 0.5
BEFORE_SAVE_SECONDS = 2


class Collector:
    def __init__(self, path: Path, patterns: dict[str, str], mask: Callable[[str], str], folder: str) -> None:
        """`folder` is the job's checkpoint folder, as it was restored."""
        self._journal, self._tracks, self._mask = Journal(path), Tracks(lambda text: self._remarks.append(text)), mask
        self._saved_at = _newest_time(folder)
        self._names: dict[bytes, str] = {}
        self._links: dict[str, str] = {}
        self._links_sent = self._sequence = 0
        self._total: int | None = None
        self._line = b""
        self._remarks: list[str] = []
        self._unmatched: list[str] = []
        self._lock, self._reading = threading.Lock(), threading.Lock()
        self._closed, self._all_sent = threading.Event(), threading.Event()
        self._all_sent.set()
        self.urgent = False  # the next report should not wait for its turn
        self._patterns = Patterns(patterns, self._matched) if patterns else None
        threading.Thread(target=self._keep_reading, daemon=True).start()

    def feed(self, data: bytes) -> None:
        """A piece of the job's output, with its secrets masked."""
        if self._patterns and data:
            self._patterns.feed(data)
        lines, _, rest = (self._line + data).rpartition(b"\n")
        self._line = rest[-LONGEST_LINE:]
        if b"://" in lines and len(self._links) < MOST_LINKS:
            for line in lines.split(b"\n"):
                if b"/runs/" in line or b"comet" in line:
                    with self._lock:
                        self._links.update(tracker_links(plain(line[-2000:])))

    @property
    def has_news(self) -> bool:
        links = self._links_sent < min(len(self._links), MOST_LINKS)
        return bool(self.urgent or self._tracks.waiting or links or self._remarks)

    @contextlib.contextmanager
    def sending(self) -> Iterator[dict[str, Any] | None]:
        """All that waits, which the block must deliver."""
        with self._lock:
            self.urgent, leading = False, self._tracks.leading()
            series, links = self._tracks.take(), dict(list(self._links.items())[self._links_sent : MOST_LINKS])
            self._links_sent, self._sequence = self._links_sent + len(links), self._sequence + 1
            batch = {"sequence": self._sequence, "series": series, "links": links, "saved_at": self._saved_at}
            if leading:
                batch.update(step=leading.step, total_steps=None if leading.shift else self._total)
            if series:
                self._all_sent.clear()
        yield batch if series or links else None
        with self._lock:
            if not self.urgent:
                self._all_sent.set()

    def before_save(self, on_notice: Callable[[], bool]) -> None:
        """The steps that a checkpoint holds are never run again, so their points go to the server ahead of it.

        A save on notice may be queued behind this one, so a notice ends the wait.
        """
        sender = threading.Thread(target=self._send_now, daemon=True)
        sender.start()
        until = time.monotonic() + BEFORE_SAVE_SECONDS
        while sender.is_alive() and not on_notice() and time.monotonic() < until:
            sender.join(0.02)

    def remarks(self) -> list[str]:
        """Those for the run's history that have not been taken before."""
        with self._lock:
            new, self._remarks = self._remarks, []
        return new

    def close(self, patience: float, *, whole_log: bool) -> None:
        """Once the output has ended. `whole_log` says that a pattern that has found nothing is worth a remark."""
        self.feed(b"\n")
        if self._patterns:
            self._patterns.close(patience)
        self._read()
        with self._reading:
            self._closed.set()
            self._journal.close()
        if whole_log and self._unmatched:
            self._matched(f"No line of the log had a number for the pattern of {', '.join(self._unmatched)}.")

    def _send_now(self) -> None:
        self._read()
        with self._lock:
            if self._tracks.waiting:
                self.urgent = True
                self._all_sent.clear()
        self._all_sent.wait(BEFORE_SAVE_SECONDS)

    def _matched(self, message: Any) -> None:
        with self._lock:
            if isinstance(message, str):
                self._remarks.append(message)
            elif isinstance(message, dict):
                self._unmatched = message["unmatched"]
            else:
                at, step, total, values = message
                self._total = total or self._total
                for name, value in values.items():
                    self._tracks.add(name, 0, step, at, value)

    def _keep_reading(self) -> None:
        while not self._closed.wait(LOOK_SECONDS):
            self._read()

    def _read(self) -> None:
        with self._reading:
            for line in () if self._closed.is_set() else self._journal.lines():
                with contextlib.suppress(ValueError, OverflowError), self._lock:  # a full disk cut it short
                    self._logged(line)

    def _logged(self, line: bytes) -> None:
        milliseconds, rank, written, *cells, ending = line.split(b"\t")
        step = None if written == b"None" else min(max(0, int(written)), LAST_STEP)
        for name, value in () if ending or len(cells) % 2 else zip(cells[::2], cells[1::2]):
            if name not in self._names and len(self._names) < 2 * MOST_NAMES:
                self._names[name] = _shortened(self._mask(name.decode().replace("\0", "")))
            if self._names.get(name):
                self._tracks.add(self._names[name], int(rank), step, int(milliseconds) / 1000, float(value))


def _shortened(name: str) -> str:
    """Only once it is masked, or part of a secret would stay. A layer's name differs from the next near its end."""
    return f"{name[:29]}…{name[30 - LONGEST_NAME :]}" if len(name) > LONGEST_NAME else name


def _newest_time(folder: str) -> float | None:
    """Logs are left out, because they go on after the save that the job resumes from."""
    paths = (os.path.join(parent, name) for parent, _, names in os.walk(folder) for name in names)
    saves = (path for path in paths if not filetypes.is_log(os.path.relpath(path, folder)))
    try:
        return max((os.lstat(path).st_mtime for path in saves), default=None)
    except OSError:
        return None
