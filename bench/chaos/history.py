"""One history: a story told through a seeded sequence of faults, and then in calm until all is at rest."""

import random
from collections.abc import Callable
from datetime import datetime, timedelta
from typing import Any

from accounts.models import Team, User
from bench.chaos import market, rules, stories
from bench.chaos.database import rows
from bench.chaos.saves import Saves
from bench.chaos.world import World
from jobs import pulses
from jobs.models import Run
from jobs.storage import results
from pricing import evidence
from pricing.models import Offer

STEPS = 12  # that a history takes by itself, after the opening that it shares
PATIENCE = timedelta(minutes=30)
NEXT_DUE = """SELECT min(due_at) FROM jobs_run UNION ALL SELECT min(due_at) FROM jobs_attempt"""


class History:
    def __init__(self, opening: int) -> None:
        self.chance = random.Random(f"opening {opening}")
        self.number = opening
        self.commands: list[stories.Command] = []  # that have found their object, and are yet to act
        self.budget: stories.Budget | None = None

    def open(self) -> None:
        """Openings differ in length, so that histories part from them at every stage of a run's life."""
        self.world = World(self.chance)
        self.world.others, self.world.after_step = self._act, self._check
        self.world.open()
        if self.number % 20 == 5:
            self.world.cloud.fussiness = 0.7
        if self.number % 20 == 10:
            self.world.cloud.lossiness = 0.7
        user = User.objects.create_superuser("chaos")
        Team.objects.create(name=stories.TEAM).members.add(user)
        self.story = stories.STORIES[self.number % len(stories.STORIES)](user, self.chance)
        if bargains := self.number % 10 == 4:
            self.story = stories.Bargains(user, self.chance)
            self._unsettle_market()
        if self.number % 6 == 2:
            self.budget = stories.Budget(user, self.chance)
            self.budget.begin()
            self.story.nodes = 1 if bargains else self.story.nodes  # on demand, the budget has room for one
        self.story.begin()
        for _ in range(200 * bargains):  # there is nothing to move until it runs
            if not rows("SELECT 1 FROM jobs_run WHERE state = 'running'"):
                self._step(harm=0)
        for _ in range(self.chance.randrange(100)):
            self._step(harm=0.35)

    def _unsettle_market(self) -> None:
        """Spot is dear, its zones came and went until some hours ago, and jobs last long enough to be moved."""
        world = self.world
        for up in [True, False] * 3:
            for offer in Offer.objects.order_by("pk"):
                evidence.observe(offer, up=up)
            world.pass_time(1200)
        world.pass_time(7200)
        for region in market.SPOT_REGIONS:
            world.set_price(region, max(market.SPOT_PRICES))
        world.saves, world.job_length = Saves(("checkpoint",)), timedelta(seconds=150)

    def play(self, seed: int) -> None:
        """Raises Broken. Every fifth history lets its work finish, and the others end it where it stands."""
        world = self.world
        world.resume()
        self.chance.seed(seed)
        for _ in range(STEPS):
            self._step(harm=1.3)
        world.faulty = False
        while self.commands:
            self._carry_out()
        if self.budget:
            self.budget.close()
        if patient := seed % 5 == 0:
            self._settle()
        self.story.close()
        self._settle()
        if any(vm.state != "gone" for vm in world.cloud.vms):
            world.pass_time(60)
            world.run_task("jobs.tasks.sweep_account", world.account.pk)
        if patient and world.saves.promised:
            self._download()
        rules.check_end(world.cloud.vms, self.story.cancelled, world.cloud.refused_without_reason)
        rules.check_costs(world.cloud.vms, world.market, world.saved_by_stops)

    def _check(self) -> None:
        attempts = rules.check(self.world.cloud.vms, self.budget.most if self.budget else None)
        off = (each for each in attempts if each.power in ("stopped", "starting") and not each.ended)
        self.world.switched_off = [each.key for each in off]
        self.world.saved_by_stops = dict.fromkeys(self.world.switched_off, 0.0) | self.world.saved_by_stops

    def _step(self, harm: float) -> None:
        self.world.pass_time(self.chance.choice([0.01, 0.01, 0.1, 1, 3]))
        rates = {self._ask: 0.12, self._reclaim: 0.04, self._break: 0.006}
        rates |= {self._outage: 0.006, self._web_outage: 0.004, self._overload: 0.01}
        rates[self._reprice] = 0.2 if isinstance(self.story, stories.Bargains) else 0.02
        for act, rate in rates.items():
            if self.chance.random() < rate * harm:
                act()
        self._act()

    def _act(self) -> None:
        """One process takes one step."""
        world, requests = self.world, self.world.requests()
        weights: dict[Callable[[], Any], float] = {
            world.deliver: 10 * bool(world.messages),
            lambda: world.answer(*self.chance.choice(requests)): 10 * bool(requests),
            self._carry_out: 10 * bool(self.commands),
            self._tick: 1,
        }
        self.chance.choices(list(weights), list(weights.values()))[0]()

    def _tick(self) -> None:
        """Beat sends one of the periodic tasks. If nothing else could have happened, time has passed."""
        world = self.world
        if not world.messages and not world.depth:
            world.pass_time(4)
        tasks = {"jobs.tasks.send_due": 6, "jobs.tasks.look_at_waiting": 2.0}
        tasks |= {"jobs.tasks.sweep_all": 0.4, "jobs.tasks.sweep_checkpoints": 0.4}
        tasks |= {"billing.tasks.send_due": 2 * bool(self.budget)} | dict.fromkeys(self.story.periodic, 3)
        world.run_task(*self.chance.choices(list(tasks), list(tasks.values())))

    def _ask(self) -> None:
        asker = self.budget if self.budget and self.chance.random() < 0.4 else self.story
        self.commands.append(asker.command())

    def _carry_out(self) -> None:
        command = self.commands.pop(self.chance.randrange(len(self.commands)))
        self.world.seen["commands"] += 1
        self.world.as_process(lambda: stories.attempt(command))

    def _reclaim(self) -> None:
        if spot := [vm for vm in self.world.running() if vm.group.market == "spot" and not vm.reclaimed]:
            self.world.seen["reclaims"] += 1
            vm = self.chance.choice(spot)
            vm.reclaimed, vm.doomed_at = True, self.world.time + timedelta(seconds=self.chance.choice([0, 30, 30]))
            self.world.pass_time(0)

    def _reprice(self) -> None:
        """Under a budget prices only fall, since admission alone cannot hold an hourly amount against a rise."""
        region, price = self.chance.choice(market.SPOT_REGIONS), self.chance.choice(market.SPOT_PRICES)
        self.world.set_price(region, min(price, self.world.market.price(region)) if self.budget else price)
        for (pk,) in rows("SELECT id FROM jobs_run WHERE state = 'running' ORDER BY id"):
            self.world.send("jobs.tasks.reconcile", [pk])  # as its next accrual would, some minutes later

    def _break(self) -> None:
        if running := self.world.running():
            vm = self.chance.choice(running)
            vm.state, vm.broken = "gone", True

    def _overload(self) -> None:
        """A web process says that nodes' calls are queueing."""
        pulses.bump(pulses.BEHIND)

    def _outage(self) -> None:
        """Everything of ours is down for an hour, and the queue is emptied. Workers are back before the web is."""
        self.world.messages.clear()
        self._without_web(3600, 3)

    def _web_outage(self) -> None:
        """The workers go on, and hear from no node."""
        self._without_web(60, 2400)

    def _without_web(self, *pauses: float) -> None:
        world = self.world
        world.seen["outages"] += 1
        world.web_is_up = False
        for seconds in pauses:
            world.pass_time(seconds)
            for name in ("jobs.tasks.send_due", *self.story.periodic):
                world.run_task(name)
            for _ in range(len(world.messages)):
                world.deliver()
        world.web_is_up = True
        world.pass_time(5)

    def _settle(self) -> None:
        world, give_up = self.world, self.world.time + PATIENCE
        while True:
            for _ in range(1000):
                if requests := world.requests():
                    world.answer(*requests[0])
                elif world.messages:
                    world.deliver()
                else:
                    break
            else:
                raise rules.Broken(rules.PROGRESS, f"there is no end of {requests or world.messages}")
            if not (unsettled := rules.unsettled()):
                return
            rules.require(world.time < give_up, *unsettled)
            world.pass_time(self._until_something_is_due())
            for name in ("jobs.tasks.send_due", "jobs.tasks.look_at_waiting", *self.story.periodic):
                world.run_task(name)

    def _until_something_is_due(self) -> float:
        times = [
            each if isinstance(each, datetime) else datetime.fromisoformat(f"{each}Z")
            for (each,) in rows(NEXT_DUE)
            if each
        ]
        return min([30, *(max(10, (each - self.world.time).total_seconds()) for each in times)])

    def _download(self) -> None:
        """Once all that is no longer needed has been pruned."""
        self.world.run_task("jobs.tasks.sweep_checkpoints")
        for pk in {pk for pk, _ in self.world.saves.promised}:
            links = results.links(Run.objects.get(pk=pk))
            for folder in self.world.saves.folders:
                self.world.saves.check(pk, folder, links[folder])
