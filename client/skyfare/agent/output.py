"""A command's output: read from its pipe, masked, and kept on disk until the server has it."""

from __future__ import annotations

import os
import select
import threading
import time
from collections.abc import Callable, Iterable
from pathlib import Path

MASK = b"***"
SHORTEST_SECRET = 4  # masking a shorter one would shred the log and hide nothing
PARTIAL_LINE_SECONDS = 1
LONGEST_LINE = 2**16
CHUNK_BYTES = 2**19


class Masker:
    """Replaces secrets in a stream, also where one is split between two pieces of it."""

    def __init__(self, secrets: Iterable[str]) -> None:
        lines = {line.strip().encode() for secret in secrets for line in secret.splitlines()}
        self.secrets = sorted((line for line in lines if len(line) >= SHORTEST_SECRET), key=len, reverse=True)
        self.held = b""

    def feed(self, data: bytes, last: bool = False) -> bytes:
        data = self.held + data
        cut = len(data)
        if not last:
            # Hold back an ending that could begin a secret, and any whole secret that the cut would go through.
            for secret in self.secrets:
                sizes = range(min(len(secret) - 1, len(data)), 0, -1)
                cut = min(cut, len(data) - next((size for size in sizes if data.endswith(secret[:size])), 0))
            for secret in self.secrets:
                start = data.find(secret, max(0, cut - len(secret) + 1))
                cut = start if 0 <= start < cut else cut
        data, self.held = data[:cut], data[cut:]
        for secret in self.secrets:
            data = data.replace(secret, MASK)
        return data


class Output:
    def __init__(self, spool: Path, offset: int, prefix: str, secrets: Iterable[str]) -> None:
        self._reading, self.pipe = os.pipe()
        self._spool = os.open(spool, os.O_RDWR | os.O_CREAT | os.O_TRUNC | os.O_APPEND, 0o600)
        spool.unlink()  # so its space is freed when it is closed
        self._start = self._end = offset  # of the spool, in the node's whole output
        self._unspooled = b""  # what a full disk would not take
        self._prefix, self._masker = prefix.encode(), Masker(secrets)
        self.listener: Callable[[bytes], None] = lambda _: None  # gets each piece as it comes, masked
        self._at_line_start = True
        self._lock = threading.Lock()
        self._saying = threading.Lock()
        self._closing = False
        self._pump = threading.Thread(target=self._read_pipe, daemon=True)
        self._pump.start()

    def say(self, text: str) -> None:
        with self._saying:
            if not self._closing:
                os.write(self.pipe, f"[skyfare] {text}\n".encode(errors="replace"))

    def masked(self, text: str) -> str:
        """For text that reaches the server by another way than the log."""
        data = text.encode(errors="replace")
        for secret in self._masker.secrets:
            data = data.replace(secret, MASK)
        return data.decode(errors="replace")

    def close(self) -> None:
        """Take what is in the pipe, without waiting for any daemon that still holds it."""
        with self._saying:
            self._closing = True
        self._pump.join()
        os.close(self.pipe)
        threading.Thread(target=self._drain, daemon=True).start()

    def discard(self) -> None:
        """Once the server has all of it."""
        os.close(self._spool)

    def _drain(self) -> None:
        """A daemon would freeze if the pipe filled, and die if it closed. So what it prints is read and dropped."""
        while os.read(self._reading, 2**16):
            pass
        os.close(self._reading)

    @property
    def end(self) -> int:
        with self._lock:
            return self._end + len(self._unspooled)

    def after(self, offset: int) -> bytes:
        """The next piece to send, cut at a line's end. Everything before `offset` has arrived."""
        with self._lock:
            if offset == self._end and self._end - self._start > 2**20:
                os.ftruncate(self._spool, 0)
                self._start = offset
            if offset >= self._end:
                self._unspooled = self._unspooled[offset - self._end :]
                self._start, self._end = (self._start, self._end) if offset == self._end else (offset, offset)
                return self._unspooled[:CHUNK_BYTES]
            data = os.pread(self._spool, min(CHUNK_BYTES, self._end - offset), offset - self._start)
        return data[: data.rfind(b"\n") + 1] or data if len(data) == CHUNK_BYTES else data

    def _read_pipe(self) -> None:
        line, since, drained = b"", 0.0, 0
        while drained < 2**20:
            closing = self._closing
            if select.select([self._reading], [], [], 0 if closing else 0.1)[0]:
                data = os.read(self._reading, 2**16)
                drained += len(data) * closing
                self.listener(data := self._masker.feed(data))
                lines, newline, rest = (line + data).rpartition(b"\n")
                since = time.monotonic() if newline or not line else since
                self._keep(lines + newline)
                line = rest
            elif closing:
                break
            if line and (time.monotonic() - since > PARTIAL_LINE_SECONDS or len(line) > LONGEST_LINE):
                self._keep(line + b"\n" * bool(self._prefix))  # a progress bar; among several nodes, on its own line
                line = b""
        self.listener(data := self._masker.feed(b"", last=True))
        line += data
        self._keep(line + b"\n" if line or not self._at_line_start else b"")

    def _keep(self, data: bytes) -> None:
        if not data:
            return
        if self._prefix:
            data = b"".join(self._prefix + line + b"\n" for line in data.split(b"\n")[:-1])
        self._at_line_start = data.endswith(b"\n")
        with self._lock:
            try:
                if self._unspooled:
                    raise OSError
                if self._start == self._end:
                    os.ftruncate(self._spool, 0)
                written = os.write(self._spool, data)
            except OSError:
                written = 0
            self._end += written
            self._unspooled += data[written:]
