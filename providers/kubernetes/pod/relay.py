"""Carries many connections over one stream. The server has one end, and this file, run in a pod, is the other.

Each connection has a window of its own, so one whose reader has paused never holds up the agent's heartbeat.
"""

from __future__ import annotations

import asyncio
import contextlib
import itertools
import os
import signal
import struct
import sys
from collections.abc import Awaitable, Callable
from pathlib import Path

HEADER = struct.Struct("!BII")  # the kind, the connection's number, and the length of what follows
HELLO, OPEN, DATA, TAKEN, END, CLOSE = range(6)
CHUNK, WINDOW = 2**16, 32  # bytes, and chunks
HELLO_SECONDS, SILENCE_SECONDS = 15, 90
Socket = tuple[asyncio.StreamReader, asyncio.StreamWriter]


class Relay:
    def __init__(self, frames: asyncio.StreamReader, send: Callable[[bytes], Awaitable[None]]) -> None:
        self.frames, self._send = frames, send
        self.heard = asyncio.Event()
        self._inboxes: dict[int, asyncio.Queue[bytes]] = {}
        self._windows: dict[int, asyncio.Semaphore] = {}
        self._tasks: dict[int, asyncio.Task[None]] = {}

    async def send(self, kind: int, number: int = 0, data: bytes = b"") -> None:
        await self._send(HEADER.pack(kind, number, len(data)) + data)

    def carry(self, number: int, connect: Callable[[], Awaitable[Socket]]) -> None:
        self._inboxes[number], self._windows[number] = asyncio.Queue(WINDOW + 1), asyncio.Semaphore(WINDOW)
        self._tasks[number] = asyncio.ensure_future(self._carry(number, connect))

    async def run(self, connect: Callable[[], Awaitable[Socket]] | None = None) -> None:
        """Until the stream ends or falls silent. Only an end that has `connect` takes new connections."""
        greeting = asyncio.ensure_future(self._greet())
        try:
            while True:
                header = await asyncio.wait_for(self.frames.readexactly(HEADER.size), SILENCE_SECONDS)
                kind, number, size = HEADER.unpack(header)
                if size > CHUNK or kind > CLOSE:
                    return
                data = await asyncio.wait_for(self.frames.readexactly(size), SILENCE_SECONDS) if size else b""
                self.heard.set()
                if number in self._tasks:
                    self._take(kind, number, data)
                elif kind == OPEN and connect:
                    self.carry(number, connect)
        except (asyncio.IncompleteReadError, asyncio.TimeoutError, asyncio.QueueFull):
            return
        finally:
            for task in [greeting, *self._tasks.values()]:
                task.cancel()

    def _take(self, kind: int, number: int, data: bytes) -> None:
        if kind in (DATA, END):
            self._inboxes[number].put_nowait(data)
        elif kind == TAKEN:
            self._windows[number].release()
        elif kind == CLOSE:
            self._tasks[number].cancel()

    async def _greet(self) -> None:
        with contextlib.suppress(OSError):
            while True:
                await self.send(HELLO)
                await asyncio.sleep(HELLO_SECONDS)

    async def _carry(self, number: int, connect: Callable[[], Awaitable[Socket]]) -> None:
        writer, halves = None, []
        try:
            reader, writer = await connect()
            halves = [asyncio.ensure_future(each) for each in (self._out(number, reader), self._in(number, writer))]
            await asyncio.gather(*halves)
        except OSError:
            with contextlib.suppress(OSError):
                await self.send(CLOSE, number)
        finally:
            for half in halves:
                half.cancel()
            if writer:
                writer.close()
            del self._inboxes[number], self._windows[number], self._tasks[number]

    async def _out(self, number: int, reader: asyncio.StreamReader) -> None:
        # After a reset too, what was read before it must arrive, since it may be a whole reply.
        while True:
            try:
                data = await reader.read(CHUNK)
            except OSError:
                data = b""
            if not data:
                return await self.send(END, number)
            await self._windows[number].acquire()
            await self.send(DATA, number, data)

    async def _in(self, number: int, writer: asyncio.StreamWriter) -> None:
        while data := await self._inboxes[number].get():
            writer.write(data)
            await writer.drain()
            await self.send(TAKEN, number)
        with contextlib.suppress(OSError):
            writer.write_eof()


async def listen(port: int) -> None:
    loop, frames, numbers = asyncio.get_running_loop(), asyncio.StreamReader(), itertools.count(1)
    await loop.connect_read_pipe(lambda: asyncio.StreamReaderProtocol(frames), sys.stdin)
    stdout, _ = await loop.connect_write_pipe(asyncio.Protocol, sys.stdout)

    async def send(data: bytes) -> None:
        stdout.write(data)  # the windows bound what waits here

    relay = Relay(frames, send)

    def accept(reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        async def announce() -> Socket:
            await relay.send(OPEN, number)
            return reader, writer

        relay.carry(number := next(numbers), announce)

    for tries_left in reversed(range(50)):
        try:
            await asyncio.start_server(accept, "127.0.0.1", port)
            break
        except OSError:
            if not tries_left:
                raise
            await asyncio.sleep(0.1)
    await relay.run()


def take_over(pid_file: Path) -> None:
    """After the server's laptop has slept, the relay of the dead stream still holds the port."""
    with contextlib.suppress(OSError, ValueError):
        old = int(pid_file.read_text())
        if b"relay.py" in Path(f"/proc/{old}/cmdline").read_bytes():
            os.kill(old, signal.SIGKILL)
    with contextlib.suppress(OSError):
        pid_file.write_text(str(os.getpid()))


if __name__ == "__main__":
    take_over(Path(os.environ["SKYFARE_NODE_ROOT"], "relay.pid"))
    asyncio.run(listen(int(sys.argv[1])))
