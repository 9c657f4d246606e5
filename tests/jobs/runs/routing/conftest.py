"""The real reconciler and database under a clock that tests move, with a cloud in memory and no agents."""

from dataclasses import replace
from datetime import timedelta

import pytest
import time_machine
from django.utils import timezone

from accounts.models import Role, User
from jobs.clusters import actions as clusters
from jobs.locks import locked
from jobs.models import Attempt, EndReason, Execution, Phase, Run, Stage, State
from jobs.reconciler.machines import calls
from jobs.reconciler.step import reconcile
from jobs.runs import submission
from jobs.runs.ending import relocate
from jobs.runs.resolution import Submission, resolve
from pricing import polling
from pricing.models import Sighting
from providers.base import Machine
from providers.errors import NoCapacity, NoQuota
from providers.models import CloudAccount
from providers.registry import sandbox_account
from providers.sandbox.market import parse_market
from skyfare.spec import Task
from tests.servers import HEADER, THREE_CLOUDS


class Cloud:
    settle_seconds = 0

    def __init__(self):
        self.groups, self.dry_zones, self.refusals = {}, set(), {}
        self.stopped = set()
        self.quotas, self.slow = {}, False  # GPUs by cloud and market; whether machines linger when terminated

    def launch(self, launch):
        if launch.group.zone in self.dry_zones:
            raise NoCapacity("None left.")
        if launch.group.zone in self.refusals:
            raise self.refusals[launch.group.zone]
        pool = launch.listing.provider, launch.listing.market
        alike = [each for each in self.groups.values() if (each.listing.provider, each.listing.market) == pool]
        if sum(each.listing.count * each.group.size for each in [*alike, launch]) > self.quotas.get(pool, 10**9):
            raise NoQuota("Over the quota.", scope="market", unit="gpus")
        self.groups[launch.group.key] = launch
        return self.machines(launch.group)

    def machines(self, group):
        state = "stopped" if group.key in self.stopped else "running"
        return [Machine(group.machine_name(n), state) for n in range(group.size * (group.key in self.groups))]

    def stop(self, group):
        self.stopped.add(group.key)

    def start(self, group):
        self.stopped.discard(group.key)

    def terminate(self, group):
        if not self.slow:
            self.groups.pop(group.key, None)
        return group.key not in self.groups


class World:
    def __init__(self, clock):
        self.clock, self.cloud, self.simulated = clock, Cloud(), True
        self.market()

    def market(self, *rows):
        polling.replace_offers(sandbox_account(), parse_market("\n".join([HEADER, *(rows or THREE_CLOUDS)])))

    def connect(self, name, *rows):
        """An account that is not the sandbox. Tasks go to such accounts from now on."""
        listings, self.simulated = parse_market("\n".join([HEADER, *rows])), False
        account = CloudAccount.objects.create(name=name, cloud=listings[0].provider)
        polling.replace_offers(account, listings)
        return account

    def _asked(self, user, task):
        task = {"resources": {"accelerators": "A100:8"}, "fallback": "wait-for-spot", "run": "true", **task}
        user = User.objects.get_or_create(username=user, defaults={"role": Role.ADMIN})[0]
        return user, Submission(Task.from_document(task), sandbox=self.simulated)

    def quote(self, **task):
        return submission.quote(resolve(*self._asked("ada", task)))

    def submit(self, user="ada", **task):
        self.clock.shift(0.01)
        return submission.submit(*self._asked(user, task))

    def cluster(self, name, **task):
        """Up, and idle."""
        user, asked = self._asked("ada", task)
        run = clusters.launch(user, name, replace(asked, task=asked.task.overridden(fallback=None)))[0]
        self.settle()
        self._executions(run).update(stage=Stage.EXITED, exit_code=0)
        self.settle()
        run.refresh_from_db()
        return run

    def settle(self, **passed):
        """Let time pass with the prices kept fresh, and then step everything until jobs that can run are running."""
        self.clock.shift(timedelta(**passed))
        Sighting.objects.update(seen_at=timezone.now() - timedelta(seconds=0 if passed else 3600))
        self.step()

    def step(self, only=None):
        runs, before = Run.objects.filter(ended_at=None, **{"pk": only.pk} if only else {}), None
        while before != (before := self._state()):
            for pk in runs.order_by("-pk").values_list("pk", flat=True):
                reconcile(pk)
            for pk in Attempt.objects.filter(due_at__lte=timezone.now()).values_list("pk", flat=True):
                calls.call_cloud(pk)
            self._be_the_agents()

    def _state(self):
        rows = (
            Run.objects.order_by("pk").values_list("state"),
            Attempt.objects.values_list("phase", "launch", "ended_at", "running_at"),
        )
        return [*map(list, rows), list(Execution.objects.order_by("pk").values_list("stage"))]

    def _be_the_agents(self):
        for attempt in Attempt.objects.filter(phase=Phase.LIVE, started_at__isnull=False, running_at=None):
            attempt.nodes.update(agent_id="agent")
            if Execution.objects.filter(node__attempt=attempt).update(stage=Stage.RUNNING):
                Attempt.objects.filter(pk=attempt.pk).update(running_at=timezone.now())
        draining = Execution.objects.filter(node__attempt__phase=Phase.DRAINING)
        draining.update(stage=Stage.EXITED, exit_code=0, interrupted=True)

    def _executions(self, run):
        return Execution.objects.filter(node__attempt__run=run, node__attempt__phase=Phase.LIVE)

    def report(self, run, step, total_steps):
        assert self._executions(run).update(progress={"step": step, "total_steps": total_steps})

    def save(self, run, size=1000, step=None):
        attempt, number = run.attempts.get(phase=Phase.LIVE), run.checkpoints.count() + 1
        run.checkpoints.create(attempt=attempt, number=number, store="disk", size=size, step=step)

    def exit(self, run):
        assert self._executions(run).update(stage=Stage.EXITED, exit_code=0)

    def finish(self, run):
        self.exit(run)
        self.settle()

    def reclaim(self, run):
        with locked(run.pk) as run:
            relocate(run, run.attempts.get(phase=Phase.LIVE), EndReason.RECLAIMED, "Reclaimed.")
        self.settle()

    def running(self):
        return list(Run.objects.filter(state=State.RUNNING).order_by("pk"))

    def path(self, run):
        """Each attempt that had machines, with how it ended."""
        return list(run.attempts.exclude(number=None).values_list("offer__provider", "end_reason"))

    def reason(self, run):
        run.refresh_from_db()
        return run.reason


@pytest.fixture
def world(db, monkeypatch):
    with time_machine.travel(timezone.now(), tick=False) as clock:
        world = World(clock)
        monkeypatch.setattr(calls, "provider_for", lambda account: world.cloud)
        yield world
