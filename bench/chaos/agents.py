"""Agents that speak the real protocol to the real views, one request at a time.

A task's `run` says what its job does: `work` ends by itself, `crash` exits with an error, and `serve` never ends.
"""

import functools
import hashlib
import io
import json
import os
from collections.abc import Callable
from dataclasses import dataclass, field
from datetime import datetime, timedelta
from typing import Any, NamedTuple
from urllib.parse import urlsplit

from django.core.handlers.wsgi import WSGIRequest
from django.urls import resolve

from bench.chaos import rules
from bench.chaos.saves import Saves
from jobs.models import Stage
from providers import stores

_resolve = functools.cache(resolve)


class Request(NamedTuple):
    path: str
    body: Any  # None for a GET
    answered: Callable[[Any], Any]  # until this is given a reply, the agent sends the same again


class Facts(NamedTuple):
    """What an agent can see from its machine."""

    reclaimed: bool
    peer_is_gone: bool
    pulse: int  # its long poll for orders returns when this changes
    heartbeat: timedelta
    job_length: timedelta


def call(token: str, request: Request) -> tuple[int, Any]:
    path, _, query = f"/agent/v1/{request.path}".partition("?")
    body = b"" if request.body is None else json.dumps(request.body).encode()
    environ = {"REQUEST_METHOD": "POST" if body else "GET", "PATH_INFO": path, "QUERY_STRING": query}
    environ |= {"HTTP_AUTHORIZATION": f"Bearer {token}", "CONTENT_LENGTH": str(len(body))}
    match = _resolve(path)
    response = match.func(WSGIRequest({**environ, "wsgi.input": io.BytesIO(body)}), **match.kwargs)
    return response.status_code, json.loads(response.content) if response.content else None


def _put(key: str, content: str, now: datetime) -> None:
    path = stores.disk_store().path(key)
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(content)
    os.utime(path, (now.timestamp(), now.timestamp()))


@dataclass
class Job:
    brief: dict[str, Any] | None = None
    stage: int = Stage.ASSIGNED
    go: bool = False
    stop: bool = False
    ready: bool = False  # it has said that it passes its probe
    ends_at: datetime | None = None
    unsaved: list[str] = field(default_factory=list)  # folders
    outcome: dict[str, Any] | None = None


@dataclass
class Agent:
    key: str  # its attempt's
    run: int
    position: int
    size: int
    saves: Saves
    rank: int | None = None
    jobs: dict[int, Job] = field(default_factory=dict)
    notice: bool = False
    told: bool = False  # of its own machine's reclaim
    left: bool = False  # its token was refused
    polled: tuple[datetime, int] | None = None  # when it last had orders, and at which pulse
    unrestored: list[str] = field(default_factory=lambda: ["checkpoint"])
    slots: list[str] = field(default_factory=list)
    mailboxes: dict[str, str] = field(default_factory=dict)  # by folder
    uploaded: str = ""  # the latest file
    written: dict[str, dict[str, str]] = field(default_factory=dict)  # by folder, each saved file's chunk
    ran: set[str] = field(default_factory=set)  # the scripts that it has begun
    finished: bool = False  # one of them ran to its end

    def reboot(self) -> None:
        self.rank, self.jobs, self.polled = None, {}, None

    def next_request(self, now: datetime, facts: Facts) -> Request | None:
        if self.left:
            return None
        if self.rank is None:
            body = {"agent_id": f"vm-{self.position}", "address": "127.0.0.1", "rank": self.position}
            return Request("nodes", body, lambda reply: setattr(self, "rank", reply["rank"]))
        if facts.reclaimed and not self.told:
            return Request("notice", {"seconds": 30}, lambda _: vars(self).update(told=True, notice=True))
        if not self.polled or self.polled[1] != facts.pulse or now >= self.polled[0] + facts.heartbeat:
            return Request(f"nodes/{self.rank}/orders", None, lambda reply: self._obey(reply, now, facts.pulse))
        requests = (self._about(number, job, now, facts) for number, job in self.jobs.items())
        return next(filter(None, requests), None)

    def _obey(self, orders: dict[str, Any], now: datetime, pulse: int) -> None:
        self.polled, self.notice = (now, pulse), self.notice or orders["notice"] is not None
        for order in orders["commands"]:
            job = self.jobs.setdefault(order["number"], Job())
            job.go, job.stop = job.go or order["go"], job.stop or order["stop"]

    def _about(self, number: int, job: Job, now: datetime, facts: Facts) -> Request | None:
        path = f"nodes/{self.rank}/commands/{number}"

        def report(stage: int, **more: Any) -> Request:
            return Request(f"{path}/report", {"stage": stage, **more}, lambda _: setattr(job, "stage", stage))

        if job.stage == Stage.EXITED:
            return None
        if job.brief is None:
            return Request(path, None, lambda reply: setattr(job, "brief", reply))
        if self.unrestored:
            return Request("restore", {"folder": self.unrestored[0]}, self._restored)
        if job.outcome is None and job.stage < Stage.RUNNING:
            if self.notice or job.stop:
                job.outcome = {"exit_code": 1, "interrupted": True}
            elif job.stage < Stage.READY and self.size > 1:
                return report(Stage.READY)
            else:
                hooks = {"progress": {"step": 1}} if "checkpoint" in self.saves.folders else {}  # so it can be moved
                return report(Stage.RUNNING, **hooks) if job.go or self.size == 1 else None
        if job.outcome is None:
            self._work(job, job.brief, now, facts)
        if job.unsaved:
            return self._save(job, now)
        if job.outcome:
            return report(Stage.EXITED, **job.outcome)
        if job.brief["probe"] and not job.ready:
            return Request(f"nodes/{self.rank}/ready", {"ready": True}, lambda _: setattr(job, "ready", True))
        return None

    def _work(self, job: Job, brief: dict[str, Any], now: datetime, facts: Facts) -> None:
        """A job saves its folders as it begins, and again when it is cut short."""
        script = brief["run"]
        folders = list(self.saves.folders) if script in ("work", "crash") else []
        if job.ends_at is None:
            job.ends_at, job.unsaved = now + facts.job_length * bool(script), folders
            self.ran |= {script} if script else set()
        elif job.unsaved:
            pass
        elif self.notice or job.stop:
            job.outcome, job.unsaved = {"exit_code": 0 if self.notice else 143, "interrupted": self.notice}, folders
        elif facts.peer_is_gone and script:
            job.outcome = {"exit_code": 1}
        elif script != "serve" and now >= job.ends_at:
            job.outcome = {"exit_code": int(script == "crash")}
            self.finished |= script == "work"
        if job.outcome is None and not job.unsaved and not script:
            job.outcome = {"exit_code": 0}

    def _restored(self, reply: dict[str, Any]) -> None:
        folder = self.unrestored.pop(0)
        self.saves.check(self.run, folder, reply["checkpoint"], but_for=self.key)
        if folder == "checkpoint" and reply["has_workdir"]:
            self.unrestored.append("workdir")
        elif folder == "checkpoint":
            self.saves.check(self.run, "workdir", None, but_for=self.key)

    def _take_slots(self, folder: str, reply: dict[str, Any]) -> None:
        self.slots += [each["key"] for each in reply["slots"]]
        self.mailboxes[folder] = urlsplit(reply["mailbox"]).path.removeprefix("/store/")

    def _save(self, job: Job, now: datetime) -> Request:
        folder = job.unsaved[0]
        if not self.slots or folder not in self.mailboxes:
            path = f"nodes/{self.rank}/checkpoint-slots?count=2&folder={folder}"
            return Request(path, None, functools.partial(self._take_slots, folder))
        earlier = self.written.get(folder, {})
        sequence = len(earlier) + 1
        files = {**earlier, (name := f"{self.key}-{self.position}-{folder}-{sequence}"): self.slots[0]}
        shas = {each: hashlib.sha256(each.encode()).hexdigest() for each in files}
        part = {"folder": folder, "sequence": sequence, "deleted": [], "chunks": {shas[n]: files[n] for n in files}}
        part["files"] = [{"path": each, "size": len(each), "chunks": [shas[each]]} for each in files]
        part |= {"hooked": True, "step": sequence} if folder == "checkpoint" else {"final": True}

        def counts() -> None:
            self.saves.acknowledge(self.run, folder, (self.key, sequence), self.size, {name: files[name]})

        def stored(_: Any) -> None:
            self.written[folder] = files
            self.slots.pop(0)
            job.unsaved.pop(0)
            counts()

        if self.uploaded != name:
            self.uploaded = name
            _put(files[name], name, now)
            if self.notice:  # then a save needs no answer from the server, as long as the attempt is still the writer
                _put(self.mailboxes[folder], json.dumps(part), now)
                if not rules.is_released(self.key):
                    counts()
        return Request(f"nodes/{self.rank}/checkpoint", part, stored)
