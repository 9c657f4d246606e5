"""Launch and follow runs from Python. Every function raises SkyfareError, or one of its kinds in skyfare.errors."""

from __future__ import annotations

import codecs
import itertools
import os
import time
from collections.abc import Callable, Iterator
from typing import TYPE_CHECKING, Any
from urllib.parse import quote as escape

from skyfare import connection

if TYPE_CHECKING:
    from skyfare.spec import Task

ENDED = ("succeeded", "failed", "cancelled")
_PATIENCE = 300  # a server that restarts does not end a wait
_SETTLE_SECONDS = 15


class Run:
    """A handle on a run. `state`, `cost` and `attempts` ask the server each time; `json` is its last answer."""

    def __init__(self, json: dict[str, Any]) -> None:
        self.json = json
        self.name: str = json["name"]
        self._path = f"runs/{escape(self.name, safe='')}/"

    def __repr__(self) -> str:
        return f"<Run {self.name}>"

    def refresh(self) -> Run:
        self.json = connection.get(self._path)
        return self

    @property
    def state(self) -> str:
        return self.refresh().json["state"]

    @property
    def cost(self) -> dict[str, Any]:
        return self.refresh().json["cost"]

    @property
    def attempts(self) -> list[dict[str, Any]]:
        return self.refresh().json["attempts"]

    def wait(self, timeout: float | None = None) -> Run:
        """Until the run has ended, and briefly for its machines to go. Raises TimeoutError if it has not ended."""
        give_up = float("inf") if timeout is None else time.monotonic() + timeout
        settle, pause = float("inf"), 0.05
        while True:
            server = connection.server(min(_PATIENCE, max(0, round(give_up - time.monotonic(), 0))))
            self.json = server.call("GET", connection.API + self._path)
            ended, now = self.json["state"] in ENDED, time.monotonic()
            settle = min(settle, now + _SETTLE_SECONDS) if ended else float("inf")
            if ended and (now >= min(settle, give_up) or all(each["ended_at"] for each in self.json["attempts"])):
                return self
            if now >= give_up:
                raise TimeoutError(f"{self.name} is still {self.json['state']}")
            pause = min(pause * 1.1, 0.1 if ended else 2)
            time.sleep(min(pause, give_up - now))

    def logs(self, command: int | None = None) -> str:
        """The log so far."""
        return "".join(self._read(False, command, 0))

    def follow(self, command: int | None = None) -> Iterator[str]:
        """The log, piece by piece as it is written, until the run ends."""
        return self._read(True, command, 0)

    def _read(self, follow: bool, command: int | None, offset: int) -> Iterator[str]:
        decoder = codecs.getincrementaldecoder("utf-8")("replace")
        server, path = connection.server(_PATIENCE * follow), f"{connection.API}{self._path}logs/"
        while True:
            reply = server.send("GET", path, offset=offset, wait=30 * follow, command=command)
            if reply.status == 200:
                offset = int(reply.headers["Log-Offset"])
                done = reply.headers["Log-Complete"] == "1" if follow else offset >= int(reply.headers["Log-Size"])
                if text := decoder.decode(reply.body, done):
                    yield text
                if done:
                    return

    def quote(self) -> dict[str, Any]:
        """The offers at the router's latest decision, best first, with its reasons."""
        return connection.get(f"{self._path}quote/")

    def cancel(self) -> Run:
        self.json = connection.post(f"{self._path}cancel/")
        return self

    def retry(self) -> Run:
        """Take an ended run on from its last checkpoint."""
        self.json = connection.post(f"{self._path}retry/")
        return self

    def download(
        self, folder: str | os.PathLike[str] | None = None, *, say: Callable[[str], None] = print
    ) -> dict[str, Any]:
        """Fetch the last checkpoint and the outputs into a new folder. `say` gets lines of progress."""
        from pathlib import Path

        from skyfare.results import download

        return download(f"{self._path}results/", Path(folder or self.name).expanduser(), say)


def quote(task: Task, *, cloud: str | None = None, sandbox: bool = False) -> dict[str, Any]:
    """What `launch` would do now. `cloud` is "cheapest" or a cloud's name."""
    return connection.post("quotes/", {"task": task.to_document(), "cloud": cloud, "sandbox": sandbox})


def launch(task: Task, *, cloud: str | None = None, sandbox: bool = False) -> Run:
    """Submit a task, and return at once."""
    from skyfare.spec import review
    from skyfare.uploads import upload

    for problem in review.missing_paths(task):
        raise problem
    body: dict[str, Any] = {"task": task.to_document(), "cloud": cloud, "sandbox": sandbox}
    if any(review.local_sources(task)):
        quote(task, cloud=cloud, sandbox=sandbox)  # so that nothing is uploaded for a task that will be refused
        body["upload"] = upload(task)
    return Run(connection.post("runs/", body, **{"Idempotency-Key": os.urandom(16).hex()}))


def get(name: str) -> Run:
    return Run({"name": name or " "}).refresh()


def runs(*, limit: int | None = 100, **filters: str | list[str] | None) -> list[Run]:
    """Newest first. Filter by `state`, `team`, `experiment` or `model_family`."""
    found = connection.pages("runs/", limit=min(limit or 500, 500), **filters)
    return [Run(json) for json in itertools.islice(found, limit)]


def offers(gpus: str | None = None, *, cloud: str | None = None, sandbox: bool = False) -> list[dict[str, Any]]:
    """Current offers, cheapest first."""
    return connection.get("offers/", gpus=gpus, cloud=cloud, sandbox=sandbox)


def costs(by: str = "run", **filters: str) -> list[dict[str, Any]]:
    """The rows of a cost report."""
    return connection.get("costs/", by=by, **filters)["rows"]
