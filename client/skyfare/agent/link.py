"""The agent's calls to the server. The server's absence kills nothing, so every call waits for it to come back."""

from __future__ import annotations

import contextlib
import sys
import threading
import time
from collections.abc import Callable, Mapping
from concurrent import futures
from typing import Any, TypeVar

from skyfare import signed
from skyfare.agent.network import Network
from skyfare.errors import BadInput, NotFound, Refused, SkyfareError, Unavailable
from skyfare.transport import Reply, Transport
from skyfare.trees import PUT_HEADERS

PREFIX = "/agent/v1/"
STORE_PATIENCE = 20
DOWNLOAD_PATIENCE = 300
BRIEF_SECONDS = 3
T = TypeVar("T")


class Superseded(Exception):
    """The server has given this attempt up. Nothing that it does counts any more."""


class Link:
    def __init__(self, url: str, token: str, network: Network | None = None) -> None:
        self.network = network or Network()
        self.transport = Transport(url, token, connect=self.network.connect)
        self.store = Transport(url, token, patience=STORE_PATIENCE, connect=self.network.connect)
        self.deadline: float | None = None  # on the monotonic clock, once there is a notice
        self.crowded, self.paused_until = False, float("-inf")  # see skyfare.agent.pace
        self._remarked: set[str] = set()

    def ask(self, method: str, path: str, body: Any = None, **query: Any) -> Any:
        """One try, for a caller that has other things to do while the server is away."""
        try:
            return self.transport.call(method, PREFIX + path, body, **query)
        except SkyfareError as error:
            if error.code == "superseded":
                raise Superseded from None
            raise

    def ask_briefly(self, method: str, path: str, body: Any = None, **query: Any) -> Any:
        """As `ask`, for a call that a save may be waiting behind. On notice, a slow one is left to go on by itself."""
        answer: futures.Future[Any] = futures.Future()

        def call() -> None:
            try:
                answer.set_result(self.ask(method, path, body, **query))
            except Exception as error:
                answer.set_exception(error)

        began = time.monotonic()
        threading.Thread(target=call, daemon=True).start()
        while not futures.wait([answer], 0.1).done:
            now = time.monotonic()
            if self.deadline is not None and now - began > self._brief_seconds(self.deadline - now):
                raise Unavailable("The server is slow to answer.", code="unanswered")
        return answer.result()

    @staticmethod
    def _brief_seconds(left: float) -> float:
        """A tenth of the notice that is left, at most. A machine that has outlived its notice is in less of a hurry."""
        return min(BRIEF_SECONDS, left / 10) if left > 0 else BRIEF_SECONDS

    def is_passing(self, error: Exception) -> bool:
        """Whether it only says that the server is away, busy, or not ready yet."""
        passing = ("bucket_pending", "overloaded", "unanswered")
        return f"Cannot reach {self.transport.url} " in str(error) or getattr(error, "code", "") in passing

    def remark(self, text: str) -> None:
        """Add a line to the run's history, once."""
        if text not in self._remarked:
            line = text.encode(errors="replace").decode().replace("\0", "")[:1000]
            try:
                self.ask_briefly("POST", "remarks", {"text": line})
            except SkyfareError as error:
                if error.code != "unanswered":
                    return
            self._remarked.add(text)

    def get(self, path: str, **query: Any) -> Any:
        return _insist(lambda: self.transport.call("GET", PREFIX + path, **query))

    def post(self, path: str, body: Any) -> Any:
        return _insist(lambda: self.transport.call("POST", PREFIX + path, body))

    def post_bytes(self, path: str, data: bytes, **query: Any) -> bytes:
        final = (BadInput, NotFound, Refused)
        return _insist(lambda: self.transport.send("POST", PREFIX + path, data, **query).body, final=final)

    def download(self, url: str, headers: dict[str, str] | None = None) -> bytes:
        final = (NotFound, *signed.REFUSED)
        return _insist(lambda: self.transport.send("GET", url, None, headers).body, url.startswith("/"), final)

    def downloader(self, urls: Mapping[str, str], renew: Callable[[], Mapping[str, str]]) -> Callable[..., bytes]:
        """`download` for these URLs, which goes on once they have expired."""
        return signed.renewing(self.download, urls, renew, DOWNLOAD_PATIENCE)

    def upload(self, url: str, data: Any) -> Reply:
        """`data` is bytes, or an iterable of them that has their total as its length."""
        return self.store.send("PUT", url, data, {**PUT_HEADERS, "Content-Length": str(len(data))})


def _insist(call: Callable[[], T], forever: bool = True, final: tuple[type, ...] = (BadInput, NotFound)) -> T:
    pause, started = 0.2, time.monotonic()
    while True:
        try:
            return call()
        except SkyfareError as error:
            if error.code == "superseded":
                raise Superseded from None
            if isinstance(error, final):
                raise
            if (not forever or error.code == "store_trouble") and time.monotonic() - started > DOWNLOAD_PATIENCE:
                raise
            if pause == 0.2:
                with contextlib.suppress(OSError):  # the console is a file, and the disk may be full
                    print(f"Waiting for the server: {error}", file=sys.stderr, flush=True)
        time.sleep(pause)
        pause = min(pause * 1.5, 2 if time.monotonic() - started < 120 else 10)
