"""The agent's calls to the server. The server's absence kills nothing, so every call waits for it to come back."""

from __future__ import annotations

import sys
import time
from collections.abc import Callable
from typing import Any, TypeVar

from skyfare.errors import BadInput, NotFound, SkyfareError
from skyfare.transport import Transport

PREFIX = "/agent/v1/"
STORE_PATIENCE = 20
T = TypeVar("T")


class Superseded(Exception):
    """The server has given this attempt up. Nothing that it does counts any more."""


class Link:
    def __init__(self, url: str, token: str) -> None:
        self.transport = Transport(url, token)
        self.store = Transport(url, token, patience=STORE_PATIENCE)

    def get(self, path: str, **query: Any) -> Any:
        return _insist(lambda: self.transport.call("GET", PREFIX + path, **query))

    def post(self, path: str, body: Any) -> Any:
        return _insist(lambda: self.transport.call("POST", PREFIX + path, body))

    def post_bytes(self, path: str, data: bytes, **query: Any) -> bytes:
        return _insist(lambda: self.transport.send("POST", PREFIX + path, data, **query).body)

    def download(self, url: str) -> bytes:
        return _insist(lambda: self.transport.send("GET", url).body, url.startswith("/"))

    def upload(self, url: str, data: bytes) -> None:
        self.store.send("PUT", url, data, {"x-ms-blob-type": "BlockBlob"})


def _insist(call: Callable[[], T], forever: bool = True) -> T:
    pause, started = 0.2, time.monotonic()
    while True:
        try:
            return call()
        except (BadInput, NotFound):
            raise
        except SkyfareError as error:
            if error.code == "superseded":
                raise Superseded from None
            if not forever and time.monotonic() - started > 300:
                raise
            if pause == 0.2:
                print(f"Waiting for the server: {error}", file=sys.stderr, flush=True)
        time.sleep(pause)
        pause = min(pause * 1.5, 2 if time.monotonic() - started < 120 else 10)
