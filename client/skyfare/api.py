"""Launch and follow runs from Python. What `skyfare` itself exports is public; the other names here serve the CLI."""

from __future__ import annotations

import codecs
import itertools
import os
import time
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import TYPE_CHECKING, Any

from skyfare import connection
from skyfare.errors import BadInput, Refused

if TYPE_CHECKING:
    from decimal import Decimal

    from skyfare.spec import Task

    Amount = Decimal | float | str | None

ENDED = ("succeeded", "failed", "cancelled")
UNDER_WAY = ["queued", "waiting", "provisioning", "starting", "running", "migrating", "idle", "stopping", "stopped"]
_PATIENCE = 300  # a server that restarts does not end a wait
_SETTLE_SECONDS = 15


class Run:
    """A handle on a run. `state`, `cost` and `attempts` ask the server each time; `json` is its last answer."""

    def __init__(self, json: dict[str, Any]) -> None:
        self.json = json
        self.name: str = json["name"]
        # Once a cluster is down, its name passes to the next one.
        self.ref = f"id:{json['id']}" if json.get("kind") == "cluster" else self.name
        self._path = f"runs/{connection.segment(self.ref)}/"
        self._cancelled: dict[str, Any] | None = None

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

    def wait(self, timeout: float | None = None, on_change: Callable[[str], None] | None = None) -> Run:
        """Until the run has ended, and briefly for its machines to go. Raises TimeoutError if it has not ended.

        `on_change` is told each new reason for the run's state. Once it has seen an end, or straight after `cancel`, it
        does not wait for someone's retry.
        """
        give_up = float("inf") if timeout is None else time.monotonic() + timeout
        settle, pause, reason = float("inf"), 0.05, ""
        ending = self.json if self.json is self._cancelled and self.json["ended_at"] else None
        while True:
            server = connection.server(min(_PATIENCE, max(0, round(give_up - time.monotonic(), 0))))
            self.json = server.call("GET", connection.API + self._path)
            ending = ending or (self.json if self.json["state"] in ENDED else None)
            if ending and ending["ended_at"] != self.json["ended_at"]:
                self.json = _before_retry(self.json, ending)
            ended, now = ending is not None, time.monotonic()
            if on_change and not ended and reason != self.json["reason"]:
                on_change(reason := self.json["reason"])
            settle = min(settle, now + _SETTLE_SECONDS) if ended else float("inf")
            gone = all(each["ended_at"] or each["kept_until"] for each in self.json["attempts"])
            if ended and (gone or now >= min(settle, give_up)):
                return self
            if now >= give_up:
                raise TimeoutError(f"{self.name} is still {self.json['state']}")
            pause = min(pause * 1.1, 0.1 if ended else 2)
            time.sleep(min(pause, give_up - now))

    def logs(self, command: int | None = None, *, tail: int = 0) -> str:
        """The log so far, or its last `tail` lines. `command` is one of a cluster's jobs."""
        return "".join(self._read(False, command, tail))

    def follow(self, command: int | None = None, *, tail: int = 0) -> Iterator[str]:
        """The log, piece by piece as it is written, until the run ends."""
        return self._read(True, command, tail)

    def _read(self, follow: bool, command: int | None, tail: int) -> Iterator[str]:
        if "stages" in self.json:
            for stage in self.json["stages"]:
                yield from Run(stage)._read(follow, command, tail)
            return
        decoder = codecs.getincrementaldecoder("utf-8")("replace")
        server, path = connection.server(_PATIENCE * follow), f"{connection.API}{self._path}logs/"
        offset = -(2**20) if tail > 0 else 0
        while True:
            reply = server.send("GET", path, offset=offset, wait=30 * follow, command=command)
            if reply.status == 200:
                body = b"".join(reply.body.splitlines(keepends=True)[-tail:]) if offset < 0 else reply.body
                offset = int(reply.headers["Log-Offset"])
                done = reply.headers["Log-Complete"] == "1" if follow else offset >= int(reply.headers["Log-Size"])
                if text := decoder.decode(body, done):
                    yield text
                if done:
                    return

    def quote(self) -> dict[str, Any]:
        """The offers at the router's latest decision, best first, with its reasons."""
        return connection.get(f"{self._path}quote/")

    def metrics(self, *names: str) -> dict[str, dict[str, Any]]:
        """These metrics, or all. Each has its `last`, `min`, `max` and `step`, and its curve's `points`."""
        return connection.get(f"{self._path}metrics/", name=names)["metrics"]

    def history(self) -> list[dict[str, Any]]:
        """Each change of state, with its reason."""
        return list(connection.pages(f"{self._path}events/"))

    def exec(self, task: Task) -> Run:
        """Queue a task on a cluster. `json["job"]["id"]` is then the `command` to give `logs` and `follow`."""
        task = task.overridden(file_mounts=None)
        body = with_files(asked(task), task)
        self.json = connection.post(f"clusters/{connection.segment(self.ref)}/jobs/", body, **_once())
        return self

    def cancel(self) -> Run:
        self.json = self._cancelled = connection.post(f"{self._path}cancel/")
        return self

    def retry(
        self, *, max_cost: Amount = None, max_duration: str | None = None, max_price_per_hour: Amount = None
    ) -> Run:
        """Take an ended run on from its last checkpoint. Limits that are given replace the task's."""
        limits = {"max_cost": max_cost, "max_duration": max_duration, "max_price_per_hour": max_price_per_hour}
        given = {name: str(value) for name, value in limits.items() if value is not None}
        self.json = connection.post(f"{self._path}retry/", given)
        return self

    def resume(self) -> Run:
        """Continue a run that its sweep stopped early. It is not stopped again."""
        self.json = connection.post(f"{self._path}continue/")
        return self

    def download(
        self, folder: str | os.PathLike[str] | None = None, *, say: Callable[[str], None] = print
    ) -> dict[str, Any]:
        """Fetch the last checkpoint, the kept workdir and the outputs into a new folder. `say` is told the progress."""
        from pathlib import Path

        from skyfare.results import download

        return download(f"{self._path}results/", Path(os.path.expanduser(folder or self.name)), say)


def _before_retry(now: dict[str, Any], ending: dict[str, Any]) -> dict[str, Any]:
    """The try that ended, with the latest news of its machines."""
    current = {(each["number"], each["started_at"]): each for each in now["attempts"]}
    attempts = [current.get((each["number"], each["started_at"]), each) for each in ending["attempts"]]
    reason = f"{ending['reason']} It has been retried since, and is {now['state']}."
    return {**ending, "attempts": attempts, "reason": reason}


def quote(
    task: Task | Sequence[Task],
    *,
    cloud: str | None = None,
    sandbox: bool = False,
    cluster: str | None = None,
    resume_from: Run | str | None = None,
) -> dict[str, Any]:
    """What `launch` would do now, or for a list of tasks, `pipeline`. `cloud` is "cheapest" or a cloud's name."""
    if not isinstance(task, Sequence):
        return _quote(asked(task, cloud, sandbox, resume_from), cluster)
    if cluster:
        raise BadInput("A pipeline cannot run on a cluster. Leave out `cluster`.", field="cluster")
    return connection.post("pipelines/quotes/", {"stages": [asked(each, cloud, sandbox, resume_from) for each in task]})


def _quote(body: dict[str, Any], cluster: str | None) -> dict[str, Any]:
    return connection.post("quotes/", {**body, "kind": "cluster", "name": cluster} if cluster else body)


def launch(
    task: Task,
    *,
    cloud: str | None = None,
    sandbox: bool = False,
    cluster: str | None = None,
    resume_from: Run | str | None = None,
    quote: dict[str, Any] | None = None,
) -> Run:
    """Submit a task, and return at once. With `cluster`, its machines stay under that name until it is cancelled.

    With `resume_from`, it starts from that run's checkpoint and kept files. With `quote`, it raises `Refused` unless
    it gets what that showed.
    """
    body = asked(task, cloud, sandbox, resume_from, quote)
    if _has_files(task):
        _quote(body, cluster)  # so that nothing is uploaded for a task that will be refused
    body = with_files(body, task)
    if cluster:
        return once_stopped(cluster, lambda: connection.post("clusters/", {**body, "name": cluster}, **_once()))
    return Run(connection.post("runs/", body, **_once()))


def once_stopped(cluster: str, start: Callable[[], dict[str, Any]]) -> Run:
    """Makes a request that starts a cluster. One that is stopping cannot be started until its cloud has finished."""
    while True:
        try:
            return Run(start())
        except Refused as refused:
            if refused.code != "stopping":
                raise
        run, pause = get(cluster), 0.1
        while run.json["state"] == "stopping":
            time.sleep(pause := min(pause * 1.1, 2))
            run.json = connection.server(_PATIENCE).call("GET", connection.API + run._path)
        if run.json["ended_at"]:  # asking again would buy a new one, whose price nobody has seen
            raise Refused(f"{run.name} ended while it was stopping, so it was not started. {run.json['reason']}")


def pipeline(
    tasks: Sequence[Task],
    *,
    name: str | None = None,
    cloud: str | None = None,
    sandbox: bool = False,
    quote: dict[str, Any] | None = None,
) -> Run:
    """Submit tasks to run in order. The handle stands for all of them, and `json["stages"]` has each."""
    quotes = quote.get("stages", ()) if quote else [None] * len(tasks)
    if len(quotes) != len(tasks):
        raise BadInput("This is not the quote of these tasks. Get one with `quote(tasks)`.", field="quote")
    stages = [asked(task, cloud, sandbox, quote=each) for task, each in zip(tasks, quotes, strict=True)]
    if any(_has_files(task) for task in tasks):
        connection.post("pipelines/quotes/", {"stages": stages})
    stages = [with_files(stage, task) for stage, task in zip(stages, tasks, strict=True)]
    return Run(connection.post("pipelines/", {"name": name, "stages": stages}, **_once()))


def asked(
    task: Task,
    cloud: str | None = None,
    sandbox: bool = False,
    resume_from: Run | str | None = None,
    quote: dict[str, Any] | None = None,
) -> dict[str, Any]:
    """The body of every request that quotes or submits a task."""
    source = resume_from.name if isinstance(resume_from, Run) else resume_from
    body = {"task": task.to_document(), "cloud": cloud, "sandbox": sandbox, "resume_from": source}
    return {**body, "confirmation": quote.get("confirmation")} if quote else body


def with_files(body: dict[str, Any], task: Task) -> dict[str, Any]:
    """Uploads the task's local files, if it has any."""
    from skyfare.uploads import upload

    return {**body, "upload": upload(task)} if _has_files(task) else body


def _has_files(task: Task) -> bool:
    """Raises if one is missing."""
    from skyfare.spec import review

    for problem in review.missing_paths(task):
        raise problem
    return any(review.local_sources(task))


def _once() -> dict[str, str]:
    return {"Idempotency-Key": os.urandom(16).hex()}


def get(name: str) -> Run:
    return Run(connection.get(f"runs/{connection.segment(name or ' ')}/"))


def runs(
    *,
    state: str | list[str] | None = None,
    team: str | None = None,
    experiment: str | None = None,
    model_family: str | None = None,
    limit: int | None = 100,
) -> list[Run]:
    """Newest first."""
    return listed(limit, state=state, team=team, experiment=experiment, model_family=model_family)


def listed(limit: int | None, **filters: str | list[str] | None) -> list[Run]:
    found = connection.pages("runs/", limit=min(limit or 500, 500), **filters)
    return [Run(json) for json in itertools.islice(found, limit)]


def cancel_runs(runs: Iterable[Run | str], on_progress: Callable[[int], None] | None = None) -> list[Run]:
    """Cancel many runs, given as `runs` lists them or by name. `on_progress` is told how many are done."""
    asked = {each.ref if isinstance(each, Run) else str(each): each for each in runs}
    states = {name: each.json["state"] for name, each in asked.items() if isinstance(each, Run)}
    waiting = {name: 0 for name, state in states.items() if state in ("waiting", "queued")}
    done: dict[str, Run] = {}
    # Those that only wait go first, or they would be given the capacity that the others free. They are quick, too.
    for names, size in ((list(waiting), 500), ([name for name in asked if name not in waiting], 50)):
        for start in range(0, len(names), size):
            batch = names[start : start + size]
            for name, json in zip(batch, connection.post("runs/cancel/", {"runs": batch})["runs"], strict=True):
                done[name] = Run(json)
                done[name]._cancelled = json
            if on_progress:
                on_progress(len(done))
    return [done[name] for name in asked]


def offers(gpus: str | None = None, *, cloud: str | None = None, sandbox: bool = False) -> list[dict[str, Any]]:
    """Current offers, cheapest first."""
    return list(connection.pages("offers/", gpus=gpus, cloud=cloud, sandbox=sandbox, limit=500))
