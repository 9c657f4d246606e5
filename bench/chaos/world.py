"""The server's processes, their queue, the clock and the nodes, with the ways in which each goes wrong."""

import functools
import random
from collections import Counter
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from datetime import UTC, datetime, timedelta
from decimal import Decimal
from typing import Any, ClassVar
from unittest import mock

from celery import current_app
from django.db import connection

from accounts.models import Installation
from bench.chaos import agents, rules
from bench.chaos.cloud import FakeVm, FaultyCloud
from bench.chaos.database import rows
from bench.chaos.market import Market
from bench.chaos.saves import Saves
from jobs import heartbeats, pacing, pulses
from pricing.polling import poll, replace_offers
from providers.base import Group
from providers.registry import sandbox_account

FLEET = 1200  # the server paces heartbeats and accrual as if it had this many nodes, which spares idle steps
POLL_EVERY = timedelta(minutes=4)


class Crash(BaseException):
    """The process was killed. It touches the database and the cloud no more."""


class World:
    """It can be pickled, so that several histories can go on from one moment."""

    current: ClassVar["World"]

    def __init__(self, chance: random.Random) -> None:
        self.chance, self.faulty, self.web_is_up = chance, True, True
        self.time = self.polled_at = datetime(2027, 1, 1, 23, 59, tzinfo=UTC)
        self.market = Market(self.time - timedelta(days=1))
        self.skew = timedelta(0)  # of the host whose turn it is
        self.saves = Saves(chance.choice([(), (), ("checkpoint",), ("workdir",), ("checkpoint", "workdir")]))
        self.job_length = timedelta(seconds=chance.choice([0, 10, 40]))
        self.messages: list[tuple[str, list[Any]]] = []
        self.calls_left: int | None = None  # queries and cloud calls until this process crashes
        self.depth = 0  # how many processes are part-way through a step
        self.calling: list[FakeVm] = []
        self.switched_off: list[str] = []  # attempts' keys
        self.saved_by_stops: dict[str, float] = {}  # in USD, for each that ever was
        self.seen: Counter[str] = Counter()
        self.others: Callable[[], Any] = self.deliver  # takes a step while a process is held up
        self.after_step: Callable[[], Any] = list

    def open(self) -> None:
        self.resume()
        self.cloud, self.account = FaultyCloud(self, Installation.get().tag), sandbox_account()
        replace_offers(self.account, self.market.listings())
        pulses.bump(pulses.WEB)

    def resume(self) -> None:
        World.current = self
        heartbeats.unwritten.clear()  # they are another history's

    def pass_time(self, seconds: float) -> None:
        earlier, self.time = self.time, self.time + timedelta(seconds=seconds)
        for vm in self.cloud.vms:
            if vm.group.key in self.switched_off:
                self.saved_by_stops[vm.group.key] += self.market.cost(vm.group.region, earlier, self.time)
            if vm.doomed_at and vm.doomed_at <= self.time:
                vm.state = "gone"
        with self._undisturbed():
            heartbeats.write()
            if self.web_is_up and earlier.timestamp() // 5 != self.time.timestamp() // 5:
                pulses.bump(pulses.WEB)
        if self.time > self.polled_at + POLL_EVERY:
            self._poll()

    def set_price(self, region: str, price: Decimal) -> None:
        """It is polled at once, so that what is accrued can be held to what the cloud charges."""
        self.seen["price changes"] += price != self.market.price(region)
        self.market.set_price(region, price, self.time)
        self._poll()

    def _poll(self) -> None:
        self.polled_at = self.time
        with self._undisturbed():
            poll(self.account.pk)

    @contextmanager
    def _undisturbed(self) -> Iterator[None]:
        outer, self.depth, self.calls_left = (self.depth, self.calls_left), 0, None
        yield
        self.depth, self.calls_left = outer

    def as_process(self, act: Callable[[], Any]) -> None:
        """It may crash between any two queries, or be held up between any two transactions."""
        outer = self.calls_left, self.skew, self.depth
        if self.faulty:
            self.calls_left = self.chance.randrange(40) if self.chance.random() < 0.15 else None
            self.skew = timedelta(seconds=self.chance.choice([0, 0, -2, 2]))
        self.depth += 1
        try:
            with suppress(Crash):
                act()
        finally:
            self.seen["crashes"] += (self.calls_left or 0) < 0
            self.calls_left, self.skew, self.depth = outer
        self.after_step()

    def _count_call(self) -> None:
        if self.calls_left is not None:
            self.calls_left -= 1
            if self.calls_left < 0:
                raise Crash

    def query(self, sql: str) -> None:
        if sql.startswith(("ROLLBACK", "RELEASE")):  # the database itself undoes a dead process's transaction
            return
        self._count_call()
        if not connection.in_atomic_block and not sql.startswith("BEGIN"):
            self.hold_up()

    def hold_up(self) -> None:
        if self.faulty and self.depth == 1 and (self.calls_left or 0) >= 0 and self.chance.random() < 0.02:
            self.seen["overtaken"] += 1
            for _ in range(self.chance.choice([1, 3])):
                self.others()

    def meanwhile(self) -> bool:
        """During a call to the cloud."""
        self._count_call()
        rules.require(not connection.in_atomic_block, rules.ROW, "the cloud was called inside a transaction")
        if self.depth != 1 or not self.faulty or self.chance.random() > 0.03:
            return False
        self.seen["lapsed leases"] += 1
        for _ in range(self.chance.randrange(1, 4)):
            self.pass_time(16)
            self.beat()
            for _ in range(3):
                self.others()
        return True

    def send(self, name: str, arguments: Any = (), *_: Any, **__: Any) -> None:
        self._count_call()
        message = name, list(arguments or ())
        if name.startswith("jobs.") and message not in self.messages:  # prices, bills and mail are left out
            self.messages += [message] * (self.chance.choice([0, 1, 1, 1, 1, 1, 1, 1, 1, 2]) if self.faulty else 1)

    def run_task(self, name: str, *arguments: Any) -> None:
        self.as_process(lambda: current_app.tasks[name].run(*arguments))

    def beat(self) -> None:
        self.run_task("jobs.tasks.send_due")

    def deliver(self) -> None:
        if self.messages:
            name, arguments = self.messages.pop(self.chance.randrange(len(self.messages)))
            self.run_task(name, *arguments)

    def agents_for(self, group: Group) -> list[agents.Agent]:
        run = rules.check_launch(group.key, group.size, self.cloud.vms)
        purpose = {"standby": "moves", "probe": "probes"}.get(rules.phase_of(group.key))
        self.seen.update([purpose] if purpose else [])
        return [agents.Agent(group.key, run, position, group.size, self.saves) for position in range(group.size)]

    def running(self) -> list[FakeVm]:
        return [vm for vm in self.cloud.vms if vm.state == "running"]

    def requests(self) -> list[tuple[FakeVm, agents.Request]]:
        """What each agent would send now."""
        if not self.web_is_up or not (running := [vm for vm in self.running() if vm not in self.calling]):
            return []
        serials, found = dict(rows("SELECT key, serial FROM jobs_pulse")), []
        hurt = {vm.group.key for vm in self.cloud.vms if vm.state == "gone" and (vm.reclaimed or vm.broken)}
        heartbeat = timedelta(seconds=pacing.heartbeat_seconds())
        for vm in running:
            pulse = serials.get(pulses.of_run(vm.agent.run), 0)
            facts = agents.Facts(vm.reclaimed, vm.group.key in hurt, pulse, heartbeat, self.job_length)
            if request := vm.agent.next_request(self.time, facts):
                found.append((vm, request))
        return found

    def answer(self, vm: FakeVm, request: agents.Request) -> None:
        def exchange() -> None:
            superseded = rules.is_released(vm.group.key)
            status, reply = agents.call(vm.token, request)
            wrote = status == 200 and request.body is not None
            rules.require(not (superseded and wrote), rules.WRITER, f"a superseded attempt wrote to {request.path}")
            rules.require(status in (200, 409, 503), rules.PROGRESS, f"{request.path} was answered with {reply}")
            vm.agent.left = status == 409
            if status == 200 and not (self.faulty and self.chance.random() < 0.08):
                request.answered(reply)

        self.calling.append(vm)
        self.as_process(exchange)
        self.calling.pop()


@contextmanager
def installed() -> Iterator[None]:
    """Puts `World.current` in the place of the clock, the cloud and the queue."""

    def query(execute: Any, sql: str, *arguments: Any) -> Any:
        World.current.query(sql)
        return execute(sql, *arguments)

    clock = type("Clock", (datetime,), {"now": staticmethod(lambda tz=None: World.current.time + World.current.skew)})
    random.seed(0)  # which also orders SQLite's rows at random
    if connection.vendor == "postgresql":
        connection.connection.execute("SELECT setseed(0)")
    with ExitStack() as stack:
        for target, stand_in in (
            ("django.utils.timezone.datetime", clock),
            ("providers.sandbox.provider.Sandbox", lambda **_: World.current.cloud),
            ("providers.leases._start_renewer", lambda: None),  # so a slow call outlasts its lease
            ("jobs.pacing.fleet_size", lambda: FLEET),
            # What an earlier history left there would spare this one queries, and so move its crashes.
            ("pricing.shared_offers._kept", functools.cache(lambda *_: {})),
        ):
            stack.enter_context(mock.patch(target, stand_in))
        app = current_app._get_current_object()
        stack.enter_context(mock.patch.object(app, "send_task", lambda *each, **_: World.current.send(*each)))
        stack.enter_context(connection.execute_wrapper(query))
        yield
