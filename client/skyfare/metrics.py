"""`log_metrics`: appends a line to a file that the node's agent reads. Standard library only, on Python 3.9."""

from __future__ import annotations

import contextlib
import os
import sys
import time
from collections import deque
from collections.abc import Callable, Iterator, Mapping
from typing import Any

from skyfare.points import LAST_STEP, MOST_NAMES

VARIABLE = "SKYFARE_METRICS_FILE"
REOPEN_SECONDS = 1  # the agent replaces the file once it has grown large
MOST_WARNINGS = 10

hooks_step: Callable[[], int | None] = lambda: None  # noqa: E731 (a checkpoint hook puts its own here)
_file: int | None = None
_opened_at = 0.0
_rank = "0"
_unwritten: deque[bytes] = deque(maxlen=10_000)  # while the disk is full
_names: dict[Any, str] = {}
_warned: set[str] = set()


def log_metrics(metrics: Mapping[str, Any], step: int | None = None) -> None:
    """Record numbers, such as {"loss": 0.3}, on the run. It never raises or waits, and outside Skyfare does nothing.

    With no `step`, they are at the checkpoint hook's step, or else at one past each metric's last.
    """
    try:
        now = time.time()
        if not 0 <= now - _opened_at < REOPEN_SECONDS:
            _open(now)
        if _file is None:
            return
        if not (type(step) is int and 0 <= step <= LAST_STEP):
            step = _whole(hooks_step() if step is None else step)
        cells = ""
        for name, value in metrics.items():
            if type(value) is float and name in _names:
                cells += f"{_names[name]}\t{value!r}\t"
            else:
                cells += "".join(f"{each}\t{number!r}\t" for each, number in numbers(name, value, _warn))
        _write(_file, f"\n{int(now * 1000)}\t{_rank}\t{step}\t{cells}\n".encode())
    except Exception as error:
        _warn(f"recorded nothing: {error}. Call it like log_metrics({{'loss': 0.3}}, step=10)")


def numbers(name: Any, value: Any, warn: Callable[[str], None]) -> Iterator[tuple[str, float]]:
    """From Python's, NumPy's or a framework's scalar, or from a mapping of them, whose names are joined with `/`."""
    if hasattr(value, "items"):
        for key, inner in value.items():
            yield from numbers(f"{name}/{key}", inner, warn)
        return
    try:
        number = float(value.item() if hasattr(value, "item") else value)
    except Exception:
        warn(f"left out {name}, which is not one number")
        return
    if (clean := _names.get(name)) is None:
        clean = "".join(char if char.isprintable() else " " for char in str(name)).strip() or "unnamed"
        if len(_names) < 2 * MOST_NAMES:
            _names[name] = clean
    yield clean, number


def _whole(step: Any) -> int | None:
    with contextlib.suppress(Exception):
        if step is None or 0 <= (step := int(step)) <= LAST_STEP:
            return step
    _warn("ignored a step that is not a whole number from 0")
    return None


def _open(now: float) -> None:
    global _file, _opened_at, _rank
    _opened_at, rank = now, os.environ.get("RANK") or os.environ.get("LOCAL_RANK") or ""
    _rank = rank if rank.isdigit() else "0"
    try:
        opened = os.open(os.environ[VARIABLE], os.O_WRONLY | os.O_APPEND)
    except (KeyError, OSError):
        return
    if _file is None:
        _file = opened
    else:  # under the same number, so that a thread that is about to write never finds it closed
        os.dup2(opened, _file, inheritable=False)
        os.close(opened)


def _write(file: int, line: bytes) -> None:
    """One write, which Linux keeps whole among other processes'. One that is cut short lacks its ending."""
    _unwritten.append(line)
    try:
        while _unwritten:
            line = _unwritten.popleft()
            if os.write(file, line) < len(line) - 1:
                raise OSError
    except OSError:
        _unwritten.appendleft(line)
    except IndexError:  # another thread has written it
        pass


def _warn(problem: str) -> None:
    if problem not in _warned and len(_warned) < MOST_WARNINGS:
        _warned.add(problem)
        with contextlib.suppress(Exception):
            print(f"skyfare: log_metrics {problem}.", file=sys.stderr, flush=True)


def _forget_parent() -> None:
    """A forked child may close what it inherited, and then use the number for a file of its own."""
    global _file, _opened_at
    _file, _opened_at = None, 0.0
    _unwritten.clear()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_forget_parent)
