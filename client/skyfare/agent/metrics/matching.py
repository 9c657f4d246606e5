"""Runs a task's patterns over its output. It is a process of its own, because nothing can interrupt `re` in a thread.

It reads framed pieces of output, and writes a JSON list for each line with numbers, and a string for each remark.
"""

from __future__ import annotations

import itertools
import json
import re
import signal
import struct
import sys
from collections.abc import Callable, Iterator
from typing import Any

from skyfare.agent.metrics.terminal import Lines
from skyfare.points import LAST_STEP

FRAME = struct.Struct("<dI")  # when the piece was printed, and its length
WHOLE = r"(?:\d{1,3}(?:,\d{3})+(?!\d)|\d+)"
NUMBER = re.compile(
    r"(?:[A-Za-z_][\w.]{0,30}\(|[\s\[('\"]){0,20}"  # as in tensor(0.3), np.float32(0.3) and '0.3'
    rf"([-+]?(?:(?:{WHOLE}(?:\.\d*)?|\.\d+)(?:[eE][-+]?\d+)?|(?i:nan|inf|infinity)\b))([kKMG]\b)?"
)
SUFFIXES = {None: 1, "k": 1e3, "K": 1e3, "M": 1e6, "G": 1e9}
STEP = re.compile(
    rf"(?<![\w/])(?<!per )(?:global_step|step|iter|iteration)\b[\s:=#\['\"]{{1,12}}({WHOLE})(?![.,]?\d|[a-z])"
    rf"(?:\s{{0,12}}(?:/|of)\s{{0,12}}({WHOLE}))?",
    re.IGNORECASE,
)
COUNTERS = ("step", "total_steps")
TICK_SECONDS = 0.05
CREDIT_SECONDS, SECONDS_A_LINE, MOST_STRIKES = 0.5, 0.001, 3  # of CPU time, for each pattern
REPEAT_SECONDS = 1


class TooSlow(Exception):
    pass


def number_in(text: str | None) -> float | None:
    """The number that the text begins with. `(\\S+)` also takes whatever follows it, such as a comma."""
    found = NUMBER.match(text or "")
    return float(found[1].replace(",", "")) * SUFFIXES[found[2]] if found else None


class Matcher:
    def __init__(self, patterns: dict[str, str], remark: Callable[[str], None]) -> None:
        self._remark = remark
        self._patterns: dict[str, re.Pattern[str]] = {}
        for name, pattern in patterns.items():
            try:
                self._patterns[name] = re.compile(pattern)
            except re.error as error:
                remark(f"The node's Python {sys.version.split()[0]} cannot read the pattern for {name}: {error}.")
        self._lines = Lines()
        self._counters: dict[str, int] = {}
        self._previous: dict[str, tuple[str, str, float]] = {}
        self._read, self._running = 0, ""
        self._credit = dict.fromkeys(patterns, (CREDIT_SECONDS, 0))  # and how many lines had been read by then
        self._strikes = dict.fromkeys(patterns, 0)
        self.unmatched = set(self._patterns)

    def feed(self, data: bytes, at: float) -> Iterator[list[Any]]:
        """Each is the time, the step, the total of steps and the values by name."""
        for line, redrawn in self._lines.feed(data):
            if line.startswith("[skyfare] ") or line.endswith("\0") or not (values := self._values(line)):
                continue
            self.unmatched -= values.keys()
            for name in COUNTERS:
                if 0 <= (count := values.pop(name, -1)) <= LAST_STEP:
                    self._counters[name] = int(count)
            step, total = map(self._counters.get, COUNTERS)
            if "step" not in self._credit and (said := STEP.search(line)) and len(said[1]) < 16:
                step = int(said[1].replace(",", ""))
                if not total and said[2] and len(said[2]) < 16 and "epoch" not in line.lower():  # not an epoch's total
                    total = int(said[2].replace(",", ""))
            if step is None:
                values = {name: each for name, each in values.items() if self._is_new(name, each, line, redrawn, at)}
            yield [at, step, total, values]

    def tick(self, *_: Any) -> None:
        """A timer calls this. Whichever pattern is running pays for the time."""
        if name := self._running:
            credit, read = self._credit[name]
            credit = min(CREDIT_SECONDS, credit + (self._read - read) * SECONDS_A_LINE) - TICK_SECONDS
            self._credit[name] = (credit if credit > 0 else CREDIT_SECONDS, self._read)
            if credit <= 0:
                self._running = ""
                raise TooSlow

    def _values(self, line: str) -> dict[str, float]:
        """`loss=` is also in `val_loss=`. A match inside a word counts only for want of a better one."""
        self._read += 1
        found = [(name, match) for name in list(self._patterns) for match in self._search(name, line)]
        whole = [(name, match) for name, match in found if not _inside_word(line, match.start())]
        claimed = {match.start(1) for _, match in whole}
        values: dict[str, float] = {}
        for name, match in whole + [(name, match) for name, match in found if match.start(1) not in claimed]:
            if name not in values and (number := number_in(match[1])) is not None:
                values[name] = number
        return values

    def _search(self, name: str, line: str) -> list[re.Match[str]]:
        try:
            self._running = name
            matches = list(itertools.islice(self._patterns[name].finditer(line), 10))
            self._running = ""
            return matches
        except TooSlow:
            self._strikes[name] += 1
            if self._strikes[name] == MOST_STRIKES:
                del self._patterns[name]
                self.unmatched.discard(name)
                self._remark(f"The pattern for {name} is too slow, and is no longer used. Avoid nested repeats in it.")
            return []

    def _is_new(self, name: str, value: float, line: str, redrawn: bool, at: float) -> bool:
        """Not a bar that is drawn again with the same value, nor a line that each rank prints."""
        old_value, old_line, old_at = self._previous.get(name, ("", "", 0))
        line = re.sub(r"^\W*(rank|default)\W?\d+\W*", "", line)
        self._previous[name] = repr(value), line, at
        return repr(value) != old_value or not (redrawn or (line == old_line and at - old_at < REPEAT_SECONDS))


def _inside_word(line: str, index: int) -> bool:
    return index > 0 and bool(re.match(r"[\w/]\w", line[index - 1 : index + 1]))


def main() -> None:
    def write(message: Any) -> None:
        sys.stdout.write(json.dumps(message) + "\n")

    source = sys.stdin.buffer
    matcher, at = Matcher(json.loads(source.readline()), write), 0.0
    signal.signal(signal.SIGVTALRM, matcher.tick)
    signal.setitimer(signal.ITIMER_VIRTUAL, TICK_SECONDS, TICK_SECONDS)
    while len(header := source.read(FRAME.size)) == FRAME.size:
        at, size = FRAME.unpack(header)
        for message in matcher.feed(source.read(size), at):
            write(message)
        sys.stdout.flush()
    for message in matcher.feed(b"\n", at):
        write(message)
    write({"unmatched": sorted(matcher.unmatched)})
    signal.setitimer(signal.ITIMER_VIRTUAL, 0)
