"""A cloud that keeps its machines in memory, and goes wrong in the ways that real ones do."""

import random
import re
from dataclasses import dataclass
from datetime import datetime, timedelta
from typing import Any, Protocol

from bench.chaos.market import Market
from providers.base import Group, Launch, Machine, MachineState, PriceList, Resource, Tagged
from providers.errors import BadRequest, NoCapacity, NoQuota, OutcomeUnknown, Throttled


@dataclass
class FakeVm:
    """One machine, and the agent on it."""

    group: Group
    position: int
    token: str
    visible_at: datetime
    agent: Any
    late: bool  # made, stopped or started by a call that outlasted its worker's lease
    state: MachineState = "running"
    reclaimed: bool = False
    broken: bool = False  # it died, and not by a reclaim or a terminate call
    doomed_at: datetime | None = None


class World(Protocol):
    chance: random.Random
    time: datetime
    faulty: bool
    market: Market

    def meanwhile(self) -> bool:
        """May crash the caller, or let the world go on. It says whether that took long."""

    def agents_for(self, group: Group) -> list[Any]: ...


class FaultyCloud:
    settle_seconds = 20

    def __init__(self, world: World, installation: str) -> None:
        self.world, self.chance, self.installation = world, world.chance, installation
        self.vms: list[FakeVm] = []
        self.quota = self.chance.choice([2, 2, 100])  # machines in a region, which count until they are gone
        self.fussiness = 0.1  # the share of launches that it refuses without a reason
        self.lossiness = 0.1  # the share of its replies that are lost
        self.refused_without_reason: dict[str, str] = {}  # each such launch's region, by its key

    def _fails(self, rate: float) -> bool:
        return self.world.faulty and self.chance.random() < rate

    def _call(self) -> bool:
        late = self.world.meanwhile()
        if self._fails(0.06):
            raise self.chance.choice([Throttled("Slow down.", retry_after=3), OutcomeUnknown("No reply.")])
        return late

    def _reply(self) -> None:
        self.world.meanwhile()
        if self._fails(self.lossiness):
            raise OutcomeUnknown("The reply was lost.")

    def _of(self, group: Group) -> list[FakeVm]:
        return [vm for vm in self.vms if vm.group.key == group.key and vm.visible_at <= self.world.time]

    def catalog(self, *_: Any) -> PriceList:
        return PriceList(self.world.market.listings())

    def signals(self, *_: Any) -> list[Any]:
        return []

    prices, reservations = catalog, signals

    def launch(self, launch: Launch) -> list[Machine]:
        late = self._call()
        if self._fails(0.1):
            raise NoCapacity("Sold out.", cooldown_seconds=20)
        self._admit(launch.group)
        agents = self.world.agents_for(launch.group)  # this cloud ignores idempotency keys, as Lambda does
        token = re.findall(r"TOKEN=(\S+)", launch.boot_script)[0]
        visible_at = self.world.time + timedelta(seconds=self.chance.choice([0, 0, 10]))
        made = [FakeVm(launch.group, position, token, visible_at, agent, late) for position, agent in enumerate(agents)]
        self.vms += made
        self._reply()
        return [_machine(vm) for vm in made]

    def _admit(self, group: Group) -> None:
        if self._fails(0.04):
            raise NoQuota("A policy bars this region.", scope="region", cooldown_seconds=60)
        if self._fails(self.fussiness):
            self.refused_without_reason[group.key] = group.region
            raise BadRequest("Nothing maps this.", cooldown_seconds=10)
        held = sum(vm.group.region == group.region and vm.state not in ("gone", "stopped") for vm in self.vms)
        if held + group.size > self.quota:
            raise NoQuota("Over the quota.", scope="region", unit="gpus", cooldown_seconds=120)

    def machines(self, group: Group) -> list[Machine]:
        self._call()
        found = [_machine(vm) for vm in self._of(group)]
        self._reply()
        return found

    def terminate(self, group: Group) -> bool:
        self._call()
        for vm in self._of(group):
            vm.state = "terminating" if vm.state != "gone" and self._fails(0.4) else "gone"
        done = all(vm.state == "gone" for vm in self._of(group))
        self._reply()
        return done

    def stop(self, group: Group) -> None:
        late = self._call()
        if all(vm.state == "running" for vm in self._of(group)) and self._fails(0.1):
            raise BadRequest("These machines cannot stop now.")
        for vm in self._of(group):
            if vm.state in ("running", "stopping"):
                vm.state, vm.late = "stopping" if self._fails(0.3) else "stopped", vm.late or late
        self._reply()

    def start(self, group: Group) -> None:
        late = self._call()
        for vm in self._of(group):
            if vm.state == "stopped":
                if self._fails(0.15):  # perhaps after its peer has started
                    raise NoCapacity("Sold out.")
                vm.state, vm.late = "running", vm.late or late
                vm.agent.reboot()
        self._reply()

    def inventory(self) -> list[Tagged]:
        self._call()
        existing = [vm for vm in self.vms if vm.state != "gone" and vm.visible_at <= self.world.time]
        return [Tagged(self.installation, vm.group, _machine(vm).resources[0]) for vm in existing]


def _machine(vm: FakeVm) -> Machine:
    name = vm.group.machine_name(vm.position)
    return Machine(name, vm.state, vm.reclaimed, resources=[Resource("machine", name)])
