"""Where points come from: the file that `log_metrics` appends to, and the process that runs the patterns."""

from __future__ import annotations

import contextlib
import json
import os
import queue
import subprocess
import sys
import threading
import time
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import skyfare
from skyfare.agent.metrics.matching import FRAME

REPLACE_BYTES, REPLACE_SECONDS = 2**24, 5  # writers open the new file within a second
READ_BYTES = 2**18
MOST_BEHIND_BYTES = 2**25
MATCH = "import sys; sys.path.insert(0, sys.argv[1]); from skyfare.agent.metrics.matching import main; main()"


class Journal:
    def __init__(self, path: Path) -> None:
        self.path = path
        self._files: list[int] = []  # the newest, after the one that it replaced
        self._rest: dict[int, bytes] = {}
        self._made_at = 0.0
        self._replace()

    def lines(self) -> Iterator[bytes]:
        """What has been written by now. A writer's lines in the old file come before those in the new."""
        ends = {file: os.fstat(file).st_size for file in reversed(self._files)}
        for file in self._files:
            while (left := ends[file] - os.lseek(file, 0, os.SEEK_CUR)) > 0:
                data = os.read(file, min(left, READ_BYTES))
                *lines, self._rest[file] = (self._rest[file] + data).split(b"\n")
                yield from filter(None, lines)
        large = not self._files or ends[self._files[-1]] > REPLACE_BYTES
        if large and time.monotonic() > self._made_at + REPLACE_SECONDS:
            self._replace()

    def close(self) -> None:
        self.path.unlink(missing_ok=True)
        while self._files:
            os.close(self._files.pop())

    def _replace(self) -> None:
        self._made_at, draft = time.monotonic(), self.path.with_suffix(".new")
        with contextlib.suppress(OSError):  # the disk is full
            file = os.open(draft, os.O_RDONLY | os.O_CREAT | os.O_TRUNC, 0o600)
            draft.replace(self.path)
            if len(self._files) == 2:
                os.close(self._files.pop(0))
            self._files.append(file)
            self._rest[file] = b""


class Patterns:
    """Neither the job nor the agent ever waits for the matcher: output that it is too far behind with is skipped."""

    def __init__(self, patterns: dict[str, str], receive: Callable[[Any], None]) -> None:
        command = [sys.executable, "-I", "-S", "-W", "ignore", "-c", MATCH, str(Path(skyfare.__file__).parent.parent)]
        self._process = subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE)
        self._receive = receive
        self._pieces: queue.SimpleQueue[bytes] = queue.SimpleQueue()
        self._pieces.put(first := json.dumps(patterns).encode() + b"\n")
        self._queued, self._written, self._skipping = len(first), 0, False
        self._reader = threading.Thread(target=self._read, daemon=True)
        self._reader.start()
        threading.Thread(target=self._write, daemon=True).start()

    def feed(self, data: bytes) -> None:
        if self._queued - self._written > MOST_BEHIND_BYTES:
            if not self._skipping:
                self._receive("The job printed faster than its patterns could be matched, so some lines were not read.")
            self._skipping = True
            return
        if self._skipping:  # both lines that the gap cuts through are left out
            data, self._skipping = b"\0\n" + data.partition(b"\n")[2], False
        self._queued += FRAME.size + len(data)
        self._pieces.put(FRAME.pack(time.time(), len(data)) + data)

    def close(self, patience: float) -> None:
        self._pieces.put(b"")
        self._reader.join(patience)
        if self._reader.is_alive():
            self._receive("The patterns had not reached the end of the log when the job's machine was let go.")
        self._process.kill()
        self._reader.join()
        self._process.wait()

    def _write(self) -> None:
        assert self._process.stdin
        with contextlib.suppress(OSError), self._process.stdin as pipe:
            while piece := self._pieces.get():
                pipe.write(piece)
                pipe.flush()
                self._written += len(piece)

    def _read(self) -> None:
        assert self._process.stdout
        with self._process.stdout as pipe:
            for line in pipe:
                if line.endswith(b"\n"):
                    self._receive(json.loads(line))
