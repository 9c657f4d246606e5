"""Sweeps in the world of the routing tests, where a run on GCP costs $7.41 an hour."""

from dataclasses import replace

from django.utils import timezone

from jobs.experiments import sweeps, turns
from jobs.models import Attempt, Run, Stage, Sweep
from jobs.reconciler.step import reconcile
from skyfare.spec.sweeps import Options, changes_for
from tests.lab import write_metric


def asked(world, count, task=None, key=None, **options):
    user, base = world._asked("ada", {"envs": {"N": "0"}, "experiment": "study", **(task or {})})
    changes = changes_for(base.task, {"N": range(count)}, None)
    return user, sweeps.Asked(replace(base, idempotency_key=key), changes, Options(**options))


def sweep_of(world, count, task=None, **options):
    """Its runs, once those that may start are running."""
    sweep = sweeps.submit(*asked(world, count, task, **options))
    go_on(world, seconds=1)
    return list(sweep.runs.order_by("pk"))


def go_on(world, **passed):
    """As beat and the workers would, until nothing changes."""
    world.settle(**passed)
    before = None
    while before != (before := [world._state(), list(Run.objects.order_by("pk").values_list("held_back"))]):
        for pk in Sweep.objects.values_list("pk", flat=True):
            turns.drive(pk)
        world.settle()
        for pk in Attempt.objects.filter(ended_at=None).exclude(run__ended_at=None).values_list("run", flat=True):
            reconcile(pk)
        world.settle()


def fail(world, run):
    assert world._executions(run).update(stage=Stage.EXITED, exit_code=1, exited_at=timezone.now(), checked=True)
    world.settle(minutes=1)


def report(run, points, name="loss"):
    write_metric(run, name, [(step, timezone.now().timestamp(), value) for step, value in points.items()])


def states(runs):
    return [Run.objects.get(pk=run.pk).state for run in runs]
