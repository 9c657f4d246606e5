"""What all hooks share: when to save, agreeing on it across ranks, and telling the agent."""

from __future__ import annotations

import contextlib
import json
import math
import os
import random
import signal
import sys
import threading
import time
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any, NamedTuple

from skyfare.hooks import _folder

INTERRUPTED = 128 + signal.SIGTERM  # not 0, so that `train && publish` stops here
FAULTS_PER_HOUR = 0.01  # machines also break without being reclaimed
SHORTEST_INTERVAL, LONGEST_INTERVAL = 10.0, 3600.0


class Team(NamedTuple):
    """The processes that train together. `any` returns each flag's OR over all ranks, and so is also a barrier."""

    rank: int = 0
    size: int = 1
    leads_node: bool = True
    any: Callable[[list[bool]], list[bool]] = list


def interval(save_seconds: float, reclaims_per_hour: float) -> float:
    """Young's rule: the period that makes saving plus expected rework cheapest. Saves take a tenth of it at most."""
    best = math.sqrt(2 * save_seconds * 3600 / max(reclaims_per_hour, FAULTS_PER_HOUR))
    return max(min(best, LONGEST_INTERVAL), 10 * save_seconds, SHORTEST_INTERVAL)


class Session:
    def __init__(
        self,
        directory: str | os.PathLike[str] | None = None,
        every_seconds: float | None = None,
        every_steps: int | None = None,
    ) -> None:
        # Under Skyfare only its own folder survives a move, so `directory` is for runs elsewhere.
        root = os.environ.get("SKYFARE_CHECKPOINT_DIR") or directory
        self.active = bool(root)
        self.root = Path(root or ".").absolute()
        if every_seconds is None and every_steps is None:
            every_seconds = _number("SKYFARE_SAVE_SECONDS")
        for name, value in (("every_seconds", every_seconds), ("every_steps", every_steps)):
            if value is not None and not value > 0:
                raise ValueError(f"{name} must be above 0, not {value!r}. Leave it out to have the interval chosen.")
        self.every_seconds, self.every_steps = every_seconds, every_steps
        self.team = Team()
        self.total_steps: int | None = None
        self.saved_step: int | None = None
        if self.active:
            self.root.mkdir(parents=True, exist_ok=True)
            self.saved_step = _folder.newest(self.root)
        self.step = self.saved_step or 0
        self.stopping = False
        self.signalled = False
        self._earlier_handler: Any = None
        self._save_seconds = 0.0
        self._save_error = ""
        self._last_save = self._last_report = time.monotonic()
        self._request = _mtime("SKYFARE_SAVE_REQUEST_FILE")

    @property
    def latest(self) -> Path | None:
        return None if self.saved_step is None else _folder.path(self.root, self.saved_step)

    def note(self, rank: int | None = None) -> dict[str, Any]:
        return _folder.read_note(self.latest, self.team.rank if rank is None else rank) if self.latest else {}

    def start(self, total_steps: int | None) -> None:
        """Training begins: from here on SIGTERM means save and stop."""
        self.total_steps = total_steps
        if not self.active:
            return
        if threading.current_thread() is threading.main_thread() and self._earlier_handler is None:
            self._earlier_handler = signal.signal(signal.SIGTERM, self._on_sigterm) or signal.SIG_DFL
            os.register_at_fork(after_in_child=self.close)  # or a forked pool could never be terminated
        if self.team.leads_node:
            _folder.keep_only(self.root, self.saved_step)
        self.team.any([False])
        if self.saved_step is not None:
            self._say(f"resumed after {self.saved_step} steps")
        self._last_save = time.monotonic()
        self._report()

    def due(self, step: int) -> bool:
        """Whether to save now that `step` steps are done. Every rank must ask at the same steps."""
        self.step = step
        if not self.active:
            return False
        if time.monotonic() - self._last_report >= 1:
            self._report()
        request, self._request = self._request, _mtime("SKYFARE_SAVE_REQUEST_FILE")
        notice = self.signalled or _mtime("SKYFARE_NOTICE_FILE") is not None
        # A timed save waits for the last one's upload, or nodes might never upload the same step.
        votes = [
            self._on_count() or request != self._request,
            self._on_time(),
            _mtime("SKYFARE_UPLOADING_FILE"),
            notice,
        ]
        asked, timed, uploading, self.stopping = self.team.any([bool(vote) for vote in votes])
        if step == self.saved_step:
            self.exit_if_stopping()
            return False
        return asked or (timed and not uploading) or self.stopping

    def save(self, write: Callable[[Path], dict[str, Any]], began: float | None = None) -> None:
        """Have `write` fill a folder and return this rank's note. A save that fails leaves the last one in place."""
        began = began or time.monotonic()
        folder = _folder.staging(self.root, self.step)
        error = ""
        try:
            folder.mkdir(exist_ok=True)
            _folder.write_note(folder, self.team.rank, self.team.size, write(folder))
        except Exception as problem:
            if not _is_disk_trouble(problem):
                raise
            error = (str(problem).strip() or repr(problem)).splitlines()[-1]
        if self.team.any([bool(error)])[0]:
            self._save_error = f"The save after {self.step} steps failed: {error or 'on another rank'}"
            self._say(f"{self._save_error}. The previous checkpoint is kept.")
        else:
            if self.team.leads_node:
                _folder.publish(self.root, self.step)
            self.saved_step, self._save_error = self.step, ""
            self._save_seconds = time.monotonic() - began
        self._report()  # before the old save goes, so the step that the agent reads is always on disk
        self.team.any([False])
        if self.team.leads_node:
            _folder.keep_only(self.root, self.saved_step)
        self.team.any([False])
        self._last_save = time.monotonic()

    def exit_if_stopping(self) -> None:
        if self.stopping:
            self._say(f"stopping for a reclaim with {self.saved_step or 0} steps saved")
            raise SystemExit(INTERRUPTED)

    def after_step(self, step: int, write: Callable[[Path], dict[str, Any]]) -> None:
        if self.due(step):
            self.save(write)
            self.exit_if_stopping()

    def finish(self, step: int, write: Callable[[Path], dict[str, Any]] | None) -> None:
        """Training is complete. The last save is its result, and spares a later move from training again."""
        self.step = step
        if self.active:
            if write and step != self.saved_step:
                self.save(write)
            self._report(complete=True)
        self.close()

    def steps(self, total: int, write: Callable[[Path], dict[str, Any]]) -> Iterator[int]:
        self.start(total)
        with contextlib.closing(self):
            for step in range(self.step, total):
                yield step
                if step + 1 < total:
                    self.after_step(step + 1, write)
            self.finish(max(total, self.step), write)

    def close(self) -> None:
        """Give SIGTERM back, unless we are already on the way out: a second one must not cut that short."""
        if self._earlier_handler is not None and not self.stopping:
            with contextlib.suppress(ValueError):  # collected in another thread
                signal.signal(signal.SIGTERM, self._earlier_handler)
            self._earlier_handler = None

    def _on_sigterm(self, *_: Any) -> None:
        self.signalled = True

    def _on_count(self) -> bool:
        every = self.every_steps
        if not every or (self._save_error and self.step % every):
            return False
        return self.step // every > (self.saved_step or 0) // every

    def _on_time(self) -> bool:
        if self.every_steps and not self.every_seconds:
            return False
        period = self.every_seconds or interval(self._save_seconds, _number("SKYFARE_RECLAIMS_PER_HOUR") or 0)
        return time.monotonic() - self._last_save >= period

    def _report(self, complete: bool = False) -> None:
        self._last_report = time.monotonic()
        target = os.environ.get("SKYFARE_PROGRESS_FILE")
        if not target or not self.team.leads_node:
            return
        progress = {
            "step": self.step,
            "total_steps": self.total_steps,
            "complete": complete,
            "saved_step": self.saved_step,
            "save_seconds": self._save_seconds,
            "save_error": self._save_error,
        }
        with contextlib.suppress(OSError):  # a full disk must not end the training
            Path(f"{target}.tmp").write_text(json.dumps(progress))
            os.replace(f"{target}.tmp", target)

    def _say(self, message: str) -> None:
        if self.team.rank == 0:
            print(f"skyfare: {message}", file=sys.stderr, flush=True)


def host_random() -> dict[str, Any]:
    """Python's and NumPy's global generators, as JSON."""
    state: dict[str, Any] = {"python": random.getstate()}
    if numpy := sys.modules.get("numpy"):
        name, keys, *rest = numpy.random.get_state()
        state["numpy"] = [name, keys.tolist(), *rest]
    return state


def set_host_random(state: dict[str, Any]) -> None:
    version, keys, gauss = state["python"]
    random.setstate((version, tuple(keys), gauss))
    if "numpy" in state and (numpy := sys.modules.get("numpy")):
        numpy.random.set_state(tuple(state["numpy"]))


def _is_disk_trouble(problem: BaseException | None) -> bool:
    """Frameworks wrap the system's error in their own, or keep only its words."""
    while problem:
        words = ("No space left", "Disk quota", "File too large", "file write failed", "unexpected pos")
        if isinstance(problem, OSError) or any(word in str(problem) for word in words):
            return True
        problem = problem.__cause__ or problem.__context__
    return False


def _mtime(variable: str) -> int | None:
    try:
        return os.stat(os.environ[variable]).st_mtime_ns
    except (KeyError, OSError):
        return None


def _number(variable: str) -> float | None:
    text = os.environ.get(variable)
    try:
        return float(text) if text else None
    except ValueError:
        raise ValueError(f"{variable} must be a number, not {text!r}.") from None
