"""What all hooks share: when to save, agreeing on it across ranks, and telling the agent."""

from __future__ import annotations

import contextlib
import json
import math
import os
import random
import re
import signal
import sys
import threading
import time
from collections.abc import Callable, Iterator, Mapping
from pathlib import Path
from typing import Any, NamedTuple

from skyfare import metrics
from skyfare.hooks import _folder, _loops
from skyfare.hooks._ownership import Ownership

INTERRUPTED = 128 + signal.SIGTERM  # not 0, so that `train && publish` stops here
FAULTS_PER_HOUR = 0.01  # machines also break without being reclaimed
SHORTEST_INTERVAL, LONGEST_INTERVAL = 10.0, 3600.0
ONE_EACH = 'For a second training, make a second checkpointer with a name of its own: Checkpointer(name="finetune").'


class Ranks(NamedTuple):
    """The processes that train together. `any` returns each flag's OR over all ranks, and so is also a barrier."""

    rank: int = 0
    size: int = 1
    first_on_node: bool = True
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
        name: str | None = None,
    ) -> None:
        if name is not None and not (isinstance(name, str) and re.fullmatch(r"(?!step-\d)\w[\w.=+-]*(?<!\.tmp)", name)):
            raise ValueError(f"name becomes a folder's name, such as 'finetune' or 'fold-1', so it cannot be {name!r}.")
        # Under Skyfare only its own folder survives a move, so `directory` is for runs elsewhere.
        root = os.environ.get("SKYFARE_CHECKPOINT_DIR") or directory
        self.active = bool(root)
        self.root = Path(root or ".", name or "").absolute()
        script = sys._getframe(1).f_back or sys._getframe(1)  # the line that made the Checkpointer
        self._name, self._ownership = name, Ownership(self.root, name, f"{script.f_code.co_filename}:{script.f_lineno}")
        self._has_loop = self._finished = False
        if every_seconds is None and every_steps is None:
            every_seconds = _number("SKYFARE_SAVE_SECONDS")
        for option, value in (("every_seconds", every_seconds), ("every_steps", every_steps)):
            if value is not None and not value > 0:
                raise ValueError(f"{option} must be above 0, not {value!r}. Leave it out to have the interval chosen.")
        self.every_seconds, self.every_steps = every_seconds, every_steps
        self.ranks = Ranks()
        self.total_steps: int | None = None
        self.saved_step: int | None = None
        if self.active:
            self.root.mkdir(parents=True, exist_ok=True)
            self.saved_step = _folder.newest(self.root)
        self.step = self.saved_step or 0
        self._stopped_early = self.metadata(rank=0).get("stopped_early")
        self.stopping = False
        self.signalled = False
        self._previous_handler: Any = None
        self._save_seconds = 0.0
        self._save_error = ""
        self._last_save = self._last_report = time.monotonic()
        self._request = _mtime("SKYFARE_SAVE_REQUEST_FILE")

    @property
    def latest(self) -> Path | None:
        return None if self.saved_step is None else _folder.path(self.root, self.saved_step)

    def metadata(self, rank: int | None = None) -> dict[str, Any]:
        return _folder.read_metadata(self.latest, self.ranks.rank if rank is None else rank) if self.latest else {}

    def stopped_early(self, limit: Any) -> bool:
        """Whether the saved training chose to end before this limit. With another limit, it goes on."""
        return self._stopped_early is not None and self._stopped_early == limit

    def begin_loop(self, advice: str) -> None:
        """For the hooks that hand the script its loop."""
        if self._has_loop:
            raise RuntimeError(
                f"A checkpointer counts the steps of one loop, and this one already has its loop. {advice}\n{ONE_EACH}"
            )
        self._has_loop = True

    def leave_loop(self, on_purpose: bool) -> None:
        if on_purpose and self.active:
            self._ownership.end(finished=False)

    def require_unused(self, call: str) -> None:
        """For the hooks that are callbacks."""
        if self.active and self._finished:
            raise RuntimeError(
                f"This checkpointer has been through {call} already, and would mix the two up after a move. "
                f"Train all epochs in one call. {ONE_EACH}"
            )

    def start(self, total_steps: int | None) -> None:
        """Training begins: from here on SIGTERM means save and stop."""
        self.total_steps = total_steps
        if not self.active:
            return
        metrics.hooks_step = lambda: self.step
        if self.ranks.size == 1 and not self._name and (launched := _launched_processes()) > 1:
            raise RuntimeError(
                f"This is one of {launched} processes, but its checkpointer knows of no other. Make it after "
                "init_process_group(), or inside `with strategy.scope():`. The Keras callback works in one process "
                'only. If each process trains by itself, give each a name: Checkpointer(name=f"rank-{rank}").'
            )
        taken, notice = self.ranks.any([self.ranks.rank == 0 and not self._ownership.take(), _on_notice()])
        # The script's next command may start on a notice, from the half-trained results of the one that it stopped.
        self.stopping = notice
        self.exit_if_stopping()
        if taken:
            raise RuntimeError(
                f"Another training of this job saves in {self.root}, and this one would resume it. {ONE_EACH}"
            )
        if threading.current_thread() is threading.main_thread() and self._previous_handler is None:
            self._previous_handler = signal.signal(signal.SIGTERM, self._on_sigterm) or signal.SIG_DFL
            os.register_at_fork(after_in_child=self.close)  # or a forked pool could never be terminated
        if self.ranks.first_on_node:
            _folder.keep_only(self.root, self.saved_step)
        self.ranks.any([False])
        if self.saved_step is not None:
            early = ", where training had stopped early" if self._stopped_early is not None else ""
            self._say(f"resumed after {self.saved_step} steps{early}")
        self._last_save = time.monotonic()
        self._report()

    def log(self, logged: Mapping[str, Any] | None, step: int) -> None:
        """Pass on the numbers among what a framework logs. A named training's go under its name."""
        if logged and self.ranks.rank == 0 and metrics.VARIABLE in os.environ:
            start = f"{self._name}/" if self._name else ""
            found = (metrics.numbers(f"{start}{name}", value, lambda _: None) for name, value in logged.items())
            metrics.log_metrics({name: number for each in found for name, number in each}, step)

    def due(self, step: int, ready: bool = True) -> bool:
        """Whether to save now that `step` steps are done. Every rank must ask at the same steps, and be `ready`."""
        self.step = step
        if not self.active:
            return False
        if time.monotonic() - self._last_report >= 1:
            self._report()
        request = _mtime("SKYFARE_SAVE_REQUEST_FILE")
        # A timed save waits for the last one's upload, or nodes might never upload the same step.
        votes = [
            self._on_count() or request != self._request,
            self._on_time(),
            _mtime("SKYFARE_UPLOADING_FILE"),
            self.signalled or _on_notice(),
            not ready,
        ]
        asked, timed, uploading, notice, wait = self.ranks.any([bool(vote) for vote in votes])
        if wait:
            return False
        self._request, self.stopping = request, notice
        if step == self.saved_step:
            self.exit_if_stopping()
            return False
        return asked or (timed and not uploading) or self.stopping

    def save(self, write: Callable[[Path], dict[str, Any]], began: float | None = None) -> None:
        """Have `write` fill a folder and return this rank's metadata. A failed save leaves the last one in place."""
        began = began or time.monotonic()
        folder = _folder.staging(self.root, self.step)
        error = ""
        try:
            folder.mkdir(exist_ok=True)
            _folder.write_metadata(folder, self.ranks.rank, self.ranks.size, write(folder))
        except Exception as problem:
            if not _is_disk_error(problem):
                raise
            error = (str(problem).strip() or repr(problem)).splitlines()[-1]
        if self.ranks.any([bool(error)])[0]:
            self._save_error = f"The save after {self.step} steps failed: {error or 'on another rank'}"
            self._say(f"{self._save_error}. The previous checkpoint is kept.")
        else:
            if self.ranks.first_on_node:
                _folder.publish(self.root, self.step)
            self.saved_step, self._save_error = self.step, ""
            self._save_seconds = time.monotonic() - began
        self._report()  # before the old save goes, so the step that the agent reads is always on disk
        self.ranks.any([False])
        if self.ranks.first_on_node:
            _folder.keep_only(self.root, self.saved_step)
        self.ranks.any([False])
        self._last_save = time.monotonic()

    def exit_if_stopping(self) -> None:
        if self.stopping:
            self._say(f"stopping for a reclaim with {self.saved_step or 0} steps saved")
            raise SystemExit(INTERRUPTED)

    def after_step(self, step: int, write: Callable[[Path], dict[str, Any]], ready: bool = True) -> None:
        if self.due(step, ready):
            self.save(write)
            self.exit_if_stopping()

    def finish(self, step: int, write: Callable[[Path], dict[str, Any]] | None) -> None:
        """Training is complete. The last save is its result, so a later move does not train again."""
        self.step = step
        if self.active:
            if write and step != self.saved_step:
                self.save(write)
            self._report(complete=True)
            self._ownership.end(finished=True)
        self._finished = True
        self.close()

    def steps(
        self, total: int, write: Callable[[Path], dict[str, Any]], ready: Callable[[], bool] = lambda: True
    ) -> Iterator[int]:
        self.start(total)
        with contextlib.closing(self):
            for step in range(self.step, total):
                try:
                    yield step
                except GeneratorExit:
                    self.leave_loop(_loops.left_by_break())
                    raise
                if step + 1 < total:
                    self.after_step(step + 1, write, ready())
            self.finish(max(total, self.step), write)

    def close(self) -> None:
        """Restore the previous SIGTERM handler, unless we are exiting: a second signal must not cut that short."""
        if self._previous_handler is not None and not self.stopping:
            with contextlib.suppress(ValueError):  # collected in another thread
                signal.signal(signal.SIGTERM, self._previous_handler)
            self._previous_handler = None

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
        if not target or not self.ranks.first_on_node:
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
        if self.ranks.rank == 0:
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


def _is_disk_error(problem: BaseException | None) -> bool:
    """Frameworks wrap the system's error in their own, or keep only its words."""
    while problem:
        words = ("No space left", "Disk quota", "File too large", "file write failed", "unexpected pos")
        if isinstance(problem, OSError) or any(word in str(problem) for word in words):
            return True
        problem = problem.__cause__ or problem.__context__
    return False


def _launched_processes() -> int:
    """How many torchrun started, or TF_CONFIG lists as training in step."""
    if "LOCAL_RANK" in os.environ:
        return int(_number("WORLD_SIZE") or 1)
    tasks = json.loads(os.environ.get("TF_CONFIG") or "{}").get("cluster", {})
    return 1 if "ps" in tasks else len(tasks.get("chief", ())) + len(tasks.get("worker", ()))


def _on_notice() -> bool:
    return _mtime("SKYFARE_NOTICE_FILE") is not None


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
