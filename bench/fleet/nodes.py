"""A node with no process and no disk: coroutines that send what skyfare.agent sends, and a cloud to keep them in."""

import asyncio
import hashlib
import json
import os
import random
import time
from collections import Counter
from contextlib import closing, suppress
from dataclasses import dataclass, field
from typing import Any

from bench.kit.http import Client
from skyfare.agent.activity import SAMPLE_SECONDS
from skyfare.agent.chunks import FEWEST_SLOTS
from skyfare.agent.link import BRIEF_SECONDS, PREFIX
from skyfare.agent.pace import CROWDED_SECONDS, LONGEST_SECONDS
from skyfare.errors import SkyfareError, Unavailable

PREPARING, READY, RUNNING, EXITED = 1, 2, 3, 4
NOTICE_SECONDS = 120
GPU = {"utilization": 97, "memory_used_mib": 39_000, "memory_total_mib": 40_960}
BUSY = {"gpus": [GPU], "idle_seconds": 0, "stalled_seconds": 0}


@dataclass
class Group:
    token: str
    size: int
    nodes: list["Node"] = field(default_factory=list)
    tasks: list[asyncio.Task[None]] = field(default_factory=list)
    reclaimed_at: float | None = None
    born: float = field(default_factory=time.monotonic)
    phase: float = field(default_factory=random.random)  # a job's nodes save together


@dataclass
class Cloud:
    checkpoint_every: float
    url: str = ""
    paces: dict[str, float] = field(default_factory=dict)  # between a node's calls of a kind, until it is told
    groups: dict[str, Group] = field(default_factory=dict)
    counts: Counter[str] = field(default_factory=Counter)
    errors: Counter[str] = field(default_factory=Counter)
    moving: Counter[str] = field(default_factory=Counter)  # the calls of nodes from their notice, or until they work
    working: dict[tuple[str, int], "Node"] = field(default_factory=dict)  # by run and rank

    async def answer(self, reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        """The calls of bench.fleet.server."""
        with closing(writer), suppress(asyncio.CancelledError):  # by the benchmark's end
            verb, *arguments = json.loads(await reader.readline())
            writer.write(json.dumps(getattr(self, verb)(*arguments)).encode())

    def launch(self, key: str, token: str, size: int, run: str = "") -> None:
        """With `run`, the nodes are already at work on it."""
        self.counts["launches"] += not run
        self.counts["doubled"] += key in self.groups
        group = self.groups[key] = Group(token, size)
        group.nodes = [Node(self, group, rank, run) for rank in range(size)]
        group.tasks = [asyncio.create_task(node.live()) for node in group.nodes]

    def machines(self, key: str) -> list[tuple[str, bool]]:
        if not (group := self.groups.get(key)):
            return []
        gone = group.reclaimed_at and time.monotonic() > group.reclaimed_at + NOTICE_SECONDS
        return [("gone" if gone else "running", bool(group.reclaimed_at))] * group.size

    def terminate(self, key: str) -> bool:
        for task in self.groups.pop(key).tasks if key in self.groups else ():
            task.cancel()
        return True

    def inventory(self) -> list[str]:
        return list(self.groups)

    def reclaim(self, key: str) -> None:
        """When the notice runs out the machines are gone, with whatever they have not saved."""
        group = self.groups[key]
        group.reclaimed_at = time.monotonic()
        for node, task in zip(group.nodes, group.tasks, strict=True):
            node.taken.set()
            node.notice.set()
            asyncio.get_event_loop().call_later(NOTICE_SECONDS, task.cancel)


class Node:
    def __init__(self, cloud: Cloud, group: Group, rank: int, run: str) -> None:
        self.cloud, self.group, self.rank, self.run = cloud, group, rank, run
        self.path = f"nodes/{rank}/commands/1"
        self.assigned, self.go, self.notice = asyncio.Event(), asyncio.Event(), asyncio.Event()
        self.taken = asyncio.Event()  # its own cloud has given the notice
        self.restored_step: int | None = None
        self.last_step: int | None = None  # what its job saved on notice
        self._moving, self._joined_at_work, self._mailbox = not run, bool(run), ""
        self.client = Client(cloud.url, group.token)
        self._offset = self._step = self._sequence = 0
        self._slots: list[dict[str, str]] = []

    async def live(self) -> None:
        try:
            if not self.run:
                await self._call("GET", f"{PREFIX}package")
                asked = {"agent_id": f"node-{self.rank}", "address": "127.0.0.1", "rank": self.rank}
                await self._call("POST", "nodes", asked)
            async with asyncio.TaskGroup() as both:
                both.create_task(self._take_orders())
                both.create_task(self._carry_out(both.create_task(self._pass_on_notice())))
        except* SkyfareError as errors:
            self.cloud.errors.update(str(each) for each in errors.exceptions if vars(each)["code"] != "superseded")
        finally:
            self._stop_working()
            self.client.close()

    async def _call(self, method: str, path: str, body: Any = None, client: Client | None = None) -> Any:
        data = body if isinstance(body, bytes) else b"" if body is None else json.dumps(body).encode()
        self.cloud.counts["requests"] += 1
        if self._moving or self.notice.is_set():
            route = "store" if path.startswith("/store/") else path.partition("?")[0].rpartition("/")[2]
            self.cloud.moving[f"{method} {'brief' if route.isdigit() else route}"] += 1
        while True:
            try:
                answer = await (client or self.client).send(method, path if path[0] == "/" else PREFIX + path, data)
            except Unavailable as error:
                self.cloud.errors[error.message] += 1
                await asyncio.sleep(2)
            else:
                return json.loads(answer.body) if answer.body and path[0] != "/" else answer.body

    async def _take_orders(self) -> None:
        version = ""
        with closing(Client(self.cloud.url, self.group.token)) as client:
            while True:
                if orders := await self._call("GET", f"nodes/{self.rank}/orders?version={version}", client=client):
                    version = orders["version"]
                    if orders["notice"] is not None:
                        self.notice.set()
                    for order in orders["commands"]:
                        self.assigned.set()
                        if order["go"]:
                            self.go.set()

    async def _call_apart(self, method: str, path: str, body: Any) -> None:
        """On a connection of its own, as another of the agent's threads would."""
        with closing(Client(self.cloud.url, self.group.token)) as client:
            await self._call(method, path, body, client)

    async def _pass_on_notice(self) -> None:
        await self.taken.wait()
        await self._call_apart("POST", "notice", {"seconds": NOTICE_SECONDS})

    async def _carry_out(self, passing_on: asyncio.Task[None]) -> None:
        await self.assigned.wait()
        if not self.run:
            await self._prepare()
        self.cloud.counts["doubled"] += (self.run, self.rank) in self.cloud.working
        self.cloud.working[self.run, self.rank] = self
        await self._stock_slots()
        self.cloud.counts["began"] += 1
        self._moving = False
        async with asyncio.TaskGroup() as both:
            both.create_task(self._keep_server_told())
            both.create_task(self._keep_saving())
        await self._tell("log")
        if self.taken.is_set():
            await passing_on
        await self._call("POST", f"{self.path}/report", {"stage": EXITED, "exit_code": 0, "interrupted": True})

    async def _works_until(self, moment: float) -> bool:
        """False as soon as there is a notice."""
        with suppress(TimeoutError):
            await asyncio.wait_for(self.notice.wait(), max(0.001, moment - time.monotonic()))
        return not self.notice.is_set()

    async def _keep_server_told(self) -> None:
        """A job that always has something new to say, so it calls as often as the server lets it."""
        paces, now, paused_until = dict(self.cloud.paces), time.monotonic(), 0.0
        if self._joined_at_work:
            called_at = {kind: now - pace * random.random() for kind, pace in paces.items()}
            due = {kind: called_at[kind] + pace for kind, pace in paces.items()}
        else:
            called_at = dict.fromkeys(paces, now)
            due = {"log": now, "activity": now + SAMPLE_SECONDS, "report": now + paces["report"]}
        while await self._works_until(due[kind := min(due, key=due.__getitem__)]):
            latest = called_at[kind] + LONGEST_SECONDS
            asks = paces[kind] >= CROWDED_SECONDS and time.monotonic() < latest
            if asks and paused_until <= time.monotonic():
                paused_until = time.monotonic() + (await self._call("GET", "pause"))["seconds"]
            if asks and paused_until > time.monotonic():
                due[kind] = min(paused_until, latest)
                continue
            paces[kind], called_at[kind] = (await self._tell(kind))["again_in"], time.monotonic()
            due[kind] = called_at[kind] + max(1, paces[kind])

    async def _keep_saving(self) -> None:
        due = self.group.born + self.cloud.checkpoint_every * self.group.phase
        while await self._works_until(due):
            await self._save(self._step + 1)
            due += self.cloud.checkpoint_every
        self.last_step = self._step // 1000 * 1000 + 1000  # a step that all of the job's nodes agree on
        self._stop_working()
        await self._save(self.last_step, final=True)

    def _stop_working(self) -> None:
        if self.cloud.working.get((self.run, self.rank)) is self:
            del self.cloud.working[self.run, self.rank]

    async def _prepare(self) -> None:
        brief = await self._call("GET", self.path)
        await self._call("POST", f"{self.path}/report", {"stage": PREPARING})
        if checkpoint := (await self._call("POST", "restore", {}))["checkpoint"]:
            own = next(each for each in checkpoint["files"] if each["path"] == f"shard-{self.rank}")
            data = await self._call("GET", checkpoint["urls"][own["chunks"][0]])
            if hashlib.sha256(data).hexdigest() == own["chunks"][0]:
                self._step = self.restored_step = int(data.split()[0])
        if not brief["alone"]:
            await self._call("POST", f"{self.path}/report", {"stage": READY})
            await self.go.wait()
        await self._call("POST", f"{self.path}/report", {"stage": RUNNING})
        self.run, self._offset = brief["env"]["SKYFARE_RUN"], brief["log_offset"]

    async def _tell(self, kind: str) -> Any:
        if kind == "report":
            return await self._call("POST", f"{self.path}/report", {"stage": RUNNING, "progress": {"step": self._step}})
        if kind == "activity":
            return await self._call("POST", f"{self.path}/activity", BUSY)
        line = f"(node {self.rank}) step {self._step}, loss {random.random():.4f}\n".encode()
        reply = await self._call("POST", f"{self.path}/log?offset={self._offset}", line)
        self._offset = reply["offset"]
        self.cloud.counts["log_lines"] += 1
        return reply

    async def _stock_slots(self) -> None:
        reply = await self._call("GET", f"nodes/{self.rank}/checkpoint-slots?count={FEWEST_SLOTS}")
        self._slots, self._mailbox = self._slots + reply["slots"], reply["mailbox"]

    async def _save(self, step: int, final: bool = False) -> None:
        data, self._step, self._sequence = b"%d " % step + os.urandom(1000), step, self._sequence + 1
        if not self._slots:
            await self._stock_slots()
        slot, sha = self._slots.pop(), hashlib.sha256(data).hexdigest()
        await self._call_apart("PUT", slot["url"], data)
        part = {"sequence": self._sequence, "step": step, "hooked": True, "final": final, "deleted": []}
        part |= {"files": [{"path": f"shard-{self.rank}", "size": len(data), "chunks": [sha]}]}
        part["chunks"] = {sha: slot["key"]}
        if final:
            await self._call_apart("PUT", self._mailbox, part)
        with suppress(TimeoutError):  # the server has the request, and goes on with it
            async with asyncio.timeout(BRIEF_SECONDS if final else None):
                await self._call_apart("POST", f"nodes/{self.rank}/checkpoint", part)
