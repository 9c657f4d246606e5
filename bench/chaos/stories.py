"""What users do in a history. Each command is the function that the API and the pages call.

A command looks its object up in one step and acts in a later one, so others may have ended it or taken its name.
"""

import random
from collections.abc import Callable
from contextlib import suppress
from decimal import Decimal
from functools import partial
from typing import Any

from accounts.models import User
from bench.chaos import rules
from bench.chaos.rules import CROSSING, require
from billing.budgets import editing, enforcement
from jobs.clusters import actions as clusters
from jobs.models import Kind, Run, Service, State
from jobs.runs import actions, lookup, pipelines
from jobs.runs.resolution import Submission
from jobs.runs.submission import submit
from jobs.services import actions as services
from skyfare.errors import Refused
from skyfare.spec import Task
from skyfare.spec.resources import Autostop

Command = Callable[[], Any]
TEAM = "chaos"
HOURLY = Decimal(17)  # room for two spot machines, or one on demand


class Story:
    periodic: tuple[str, ...] = ()  # the tasks that beat sends for it, besides `send_due`

    def __init__(self, user: User, chance: random.Random) -> None:
        self.user, self.chance = user, chance
        self.nodes = chance.choice([1, 1, 1, 2])
        self.cancelled: set[int] = set()

    def _asked(self, run: str = "", **more: Any) -> Submission:
        run = run or self.chance.choice(["work", "work", "work", "crash"])
        task = {"resources": {"gpus": "T4"}, "num_nodes": self.nodes, "fallback": "auto-upgrade", **more}
        return Submission(Task(run=run, team=TEAM, **task))

    def begin(self) -> None:
        raise NotImplementedError

    def command(self) -> Command:
        raise NotImplementedError

    def _cancel(self, run: Run) -> None:
        self.cancelled.add(run.pk)
        require(actions.cancel(self.user, run).ended, CROSSING, f"{run} was cancelled, and goes on")

    def close(self) -> None:
        for run in Run.objects.filter(ended_at=None).order_by("-pk"):
            self._cancel(run)


class Jobs(Story):
    def begin(self) -> None:
        for _ in range(self.chance.choice([1, 1, 2]) if self.nodes == 1 else 1):
            submit(self.user, self._asked())

    def command(self) -> Command:
        run = self.chance.choice(list(Run.objects.order_by("pk")))
        return (
            partial(actions.retry, self.user, run)
            if run.ended or self.chance.random() < 0.6
            else partial(self._cancel, run)
        )


class Bargains(Jobs):
    """A job that says how long it is, so that a saving repays a move. With a deadline, it also probes."""

    def begin(self) -> None:
        deadline = self.chance.choice([None, "26h", "26h"])
        submit(self.user, self._asked("work", expected_duration="20h", deadline=deadline))

    def command(self) -> Command:
        return super().command() if self.chance.random() < 0.3 else list


class Pipeline(Story):
    def begin(self) -> None:
        self.name = pipelines.submit(self.user, None, [self._asked(), self._asked()], None).pipeline

    def command(self) -> Command:
        stage = lookup.find(self.user, self.name)
        return (
            partial(actions.retry, self.user, stage) if stage.ended or self.chance.random() < 0.6 else self._cancel_all
        )

    def _cancel_all(self) -> None:
        self.cancelled |= set(Run.objects.values_list("pk", flat=True))
        last = actions.cancel_named(self.user, self.name)
        require(last.state != State.SUCCEEDED or last.after_id, CROSSING, "a cancelled pipeline goes on")


class Cluster(Story):
    def begin(self) -> None:
        # Of the market's clouds, the cheapest cannot stop a spot machine.
        self.resources = self.chance.choice([{"gpus": "T4"}, *[{"gpus": "T4", "cloud": "gcp"}] * 3])
        self._launch()

    def _launch(self) -> None:
        clusters.launch(self.user, "dev", self._asked(resources=self.resources))

    def command(self) -> Command:
        user, run = self.user, lookup.find(self.user, "dev")
        off = run.state in (State.STOPPING, State.STOPPED)
        autostop = Autostop(idle_minutes=0, down=self.chance.random() < 0.3)
        weighted: list[tuple[float, Command]] = [
            (20 if run.ended else 3 if off else 1, self._launch),
            (4 if run.state in (State.IDLE, State.RUNNING, State.MIGRATING) else 1, partial(self._stop, run)),
            (5 if off else 0.5, partial(clusters.start, user, run)),
            (2, partial(clusters.execute, user, run, self._asked())),
            (0.5, partial(clusters.cancel_commands, user, run, [], False)),
            (0.5, partial(clusters.set_autostop, user, run, autostop)),
            (0.5, partial(clusters.down, user, run)),
        ]
        return self.chance.choices([command for _, command in weighted], [weight for weight, _ in weighted])[0]

    def _stop(self, run: Run) -> None:
        try:
            stopping = clusters.stop(self.user, run).state in (State.STOPPING, State.STOPPED)
        except Refused as refused:
            stopping = refused.code == "cannot_stop" or Run.objects.get(pk=run.pk).ended
        require(stopping, CROSSING, f"{run} could have been stopped, and was not")

    def close(self) -> None:
        for run in Run.objects.filter(kind=Kind.CLUSTER, ended_at=None):
            clusters.down(self.user, run)


class Serving(Story):
    periodic = ("jobs.tasks.adjust_services",)

    def begin(self) -> None:
        self.nodes = 1
        self._up()

    def _version(self) -> Submission:
        service = {"readiness_probe": "/", "replicas": self.chance.choice([1, 1, 1, 2])}
        return self._asked("serve", resources={"gpus": "T4", "ports": 80}, service=service)

    def _up(self) -> None:
        services.up(self.user, "chat", self._version())

    def command(self) -> Command:
        service = services.find(self.user, "chat")
        if service.state == Service.State.DOWN:
            return self._up
        update = partial(services.update, self.user, service, self._version())
        commands: list[Command] = [update, partial(services.down, self.user, service), self._up]
        return self.chance.choices(commands, [2, 1, 3])[0]

    def close(self) -> None:
        for service in Service.objects.all():
            services.down(self.user, service)


class Budget:
    """An admin's limits on whichever story is being told."""

    def __init__(self, user: User, chance: random.Random) -> None:
        self.user, self.chance = user, chance
        self.most: Decimal | None = None  # an hour: what admission alone must have held to

    def begin(self) -> None:
        self._set(hourly=HOURLY, action=self.chance.choice(["refuse", "stop"]))
        self.most = HOURLY

    def command(self) -> Command:
        limit, amount = self.chance.choice([("hourly", 8), ("monthly", 0)])
        return partial(self._set, action="stop", **{limit: Decimal(amount)})

    def _set(self, **changes: Any) -> None:
        editing.set_budget(self.user, TEAM, "", changes)

    def close(self) -> None:
        """One undisturbed look is enough to enforce it. Then it goes, so that what waits for it can finish."""
        enforcement.watch()
        rules.check_budget_enforced()
        self.most = None
        editing.remove(self.user, TEAM, "")


def attempt(command: Command) -> None:
    """Any command may be refused. Whatever else it raises is a fault."""
    with suppress(Refused):
        command()


STORIES = (Jobs, Cluster, Pipeline, Serving, Cluster)
