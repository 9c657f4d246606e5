"""An HTTP client light enough to run by the thousand in one process."""

import asyncio
import json
import time
from typing import Any
from urllib.parse import urlsplit

from skyfare.errors import Unavailable
from skyfare.transport import Reply, error_of

KEEP_SECONDS = 4  # as skyfare.transport does


class _Stream(asyncio.StreamReaderProtocol):
    def eof_received(self) -> bool:
        """Closes our end too, or a large fleet's idle connections would use up the files that a process may open."""
        super().eof_received()
        return False


class Client:
    """One connection, for one request at a time. It obeys Retry-After, and raises what the real client raises."""

    def __init__(self, url: str, token: str) -> None:
        self.address, self.token = urlsplit(url), token
        self._kept: tuple[asyncio.StreamReader, asyncio.StreamWriter] | None = None
        self._used_at = 0.0

    async def call(self, method: str, path: str, body: Any = None) -> Any:
        answer = await self.send(method, path, b"" if body is None else json.dumps(body).encode())
        return json.loads(answer.body) if answer.body else None

    async def send(self, method: str, path: str, data: bytes = b"") -> Reply:
        while True:
            try:
                answer = await self._once(method, path, data)
            except BaseException as error:
                self.close()
                if isinstance(error, OSError | EOFError):
                    raise Unavailable(f"Cannot reach {self.address.netloc} ({error!r}).") from None
                raise
            if answer.status < 300:
                return answer
            if "retry-after" not in answer.headers:
                raise error_of(answer)
            await asyncio.sleep(int(answer.headers["retry-after"]))

    async def _once(self, method: str, path: str, data: bytes) -> Reply:
        if not self._kept or time.monotonic() > self._used_at + KEEP_SECONDS:
            self.close()
            secure = self.address.scheme == "https"
            port = self.address.port or (443 if secure else 80)
            loop, reader = asyncio.get_running_loop(), asyncio.StreamReader()
            connected = await loop.create_connection(
                lambda: _Stream(reader), self.address.hostname or "", port, ssl=secure
            )
            self._kept = reader, asyncio.StreamWriter(*connected, reader, loop)
        reader, writer = self._kept
        head = f"{method} {path} HTTP/1.1\r\nHost: {self.address.netloc}\r\nAuthorization: Bearer {self.token}\r\n"
        writer.write(f"{head}Content-Type: application/json\r\nContent-Length: {len(data)}\r\n\r\n".encode() + data)
        first, *lines = (await reader.readuntil(b"\r\n\r\n")).decode("latin-1").strip().split("\r\n")
        headers = {name.lower(): value.strip() for name, _, value in (line.partition(":") for line in lines)}
        status, body = int(first.split()[1]), b""
        if headers.get("transfer-encoding") == "chunked":
            while size := int(await reader.readline(), 16):
                body += (await reader.readexactly(size + 2))[:-2]
            await reader.readline()
        elif status != 204:
            body = await reader.readexactly(int(headers.get("content-length", 0)))
        self._used_at = time.monotonic()
        if headers.get("connection") == "close":
            self.close()
        return Reply(status, headers, body)  # type: ignore[arg-type]  # a dict is lighter than HTTPMessage

    def close(self) -> None:
        if self._kept:
            self._kept[1].close()
            self._kept = None
