"""Experiments whose runs have round costs and given results, for tests that run in pytest's process."""

from datetime import timedelta

import pytest
from django.utils import timezone

from jobs.models import ENDED, Run, Series, State, Sweep
from jobs.storage.metrics import writing


def write_metric(run, name, points):
    """The points replace whatever the series has from the first of them on."""
    series = run.series.filter(name=name).first() or Series(run=run, name=name, most_points=writing.MOST_POINTS)
    writing.undo(series, points[0][0])
    writing.extend(series, points)
    writing.save(series)


class Lab:
    def __init__(self, cast, books):
        self.cast, self.books = cast, books

    def sweep(self, name="rates", **fields):
        return Sweep.objects.create(team=self.cast.vision, user=self.cast.member.user, experiment=name, **fields)

    def run(self, name, envs=None, *, cost=None, logged=None, experiment="rates", team="vision", **fields):
        """`logged` has each metric's values, which are one step and an equal time apart within the run's one hour."""
        run = self.books.run(team, name=name, experiment=experiment, **fields)
        run.user = run.team.members.first() or run.user
        run.document = {"run": "true", "envs": envs or {}}
        run.ended_at = timezone.now() if run.state in ENDED else None
        run.created_at = start = timezone.now().replace(microsecond=0) - timedelta(hours=2)
        run.save()
        if cost is not None:
            attempt = self.books.attempt(run, f"i-{name}", price=cost, start=start)
            run.attempts.filter(pk=attempt.pk).update(accrued=cost)
        for metric, values in (logged or {}).items():
            times = [start.timestamp() + 3600 * (n + 1) / len(values) for n in range(len(values))]
            write_metric(run, metric, [(n + 1, times[n], float(value)) for n, value in enumerate(values)])
        return Run.objects.get(pk=run.pk)

    def rates(self):
        """`b` is the best. `c` is beaten by `a` on both result and cost, `d` diverged and `e` was stopped early."""
        stopped = {"state": State.CANCELLED, "stopped_at_step": 1}
        return [
            self.run("a", {"LR": "0.1", "SEED": "1"}, cost=2, logged={"loss": [3, 0.5], "acc": [0.1, 0.9]}),
            self.run("b", {"LR": "1e-2", "SEED": "1"}, cost=10, logged={"loss": [3, 0.25], "acc": [0.1, 0.8]}),
            self.run("c", {"LR": "10", "SEED": "1"}, cost=3, logged={"loss": [3, 11], "acc": [0.1, 0.2]}),
            self.run("d", {"LR": "9", "SEED": "1"}, cost=4, logged={"loss": [3, "nan"]}),
            self.run("e", {"LR": "-1", "SEED": "1"}, cost=1, logged={"loss": [2]}, **stopped),
        ]


@pytest.fixture
def lab(cast, books):
    return Lab(cast, books)
