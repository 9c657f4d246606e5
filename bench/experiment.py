"""How an experiment's page grows with its runs and their points: `python -m bench.experiment`.

Each size is a sweep in a SQLite installation of its own, with two metrics, five parameters of which three differ, and a
cost limit. Half of its runs have been stopped early, and ten are still running. Building every run's points would take
hours, so twenty curves are built, from all their points and as the server stores them, and the other runs have copies.
"""

import argparse
import copy
import math
import random
import tempfile
from datetime import timedelta
from pathlib import Path

from bench.kit import page_times

CURVES, RUNNING, REPORT = 20, 10, 5000
PAGE = "/experiments/bench/"
PAGES = [PAGE, f"{PAGE}?against=cost&sort=param:LR", f"{PAGE}?sort=accrued&page=2"]


def _fill(count: int, points: int) -> None:
    from django.utils import timezone

    from accounts.models import Team, User
    from billing.accrual import rollup
    from jobs.models import Run, Series, Sweep
    from jobs.storage.metrics import writing
    from operations.demo import sweep as demo
    from operations.demo.invented import HOUR, PastAttempt, PastRun
    from operations.demo.rows import Rows
    from pricing import offers, polling
    from providers.registry import sandbox_account

    polling.poll(sandbox_account().pk)
    listed, chance = list(offers.current(True).filter(count__gt=0)), random.Random(1)
    user, team = User.objects.create_superuser("admin"), Team.objects.create(name=demo.EXPERIMENT.team)
    rows, start, runs = Rows(user, {team.name: team}, listed), timezone.now() - 2 * HOUR, []
    for n in range(count):
        envs = {"LR": f"{10 ** chance.uniform(-5, -2):.2g}", "BATCH": str(2 ** (n % 5 + 5)), "SEED": str(n)}
        attempt = PastAttempt(chance.choice(listed), start, start, start + HOUR, "cancelled" if n % 2 else "succeeded")
        past = PastRun(demo.EXPERIMENT._replace(name="bench"), [attempt], envs | {"EPOCHS": "30", "DATA": "/data"})
        runs.append(rows.add_run(past, n))
    rows.store()
    sweep = Sweep.objects.create(
        team=team, user=user, experiment="bench", simulated=True, metric="loss", max_cost=10**6
    )
    Run.objects.update(sweep=sweep)
    Run.objects.filter(state="cancelled").update(stopped_at_step=points)
    running = Run.objects.filter(pk__in=[run.pk for run in runs[-2 * RUNNING :: 2]])
    running.update(state="running", ended_at=None)
    rollup.mark([start.date(), timezone.now().date()])
    rollup.refresh()
    each_step = timedelta(hours=1).total_seconds() / points
    for name in ("loss", "grad_norm"):
        for first, run in enumerate(runs[:CURVES]):
            built, floor = Series(run=run, name=name, most_points=writing.MOST_POINTS), chance.random()
            for begin in range(0, points, REPORT):
                steps = range(begin + 1, min(points, begin + REPORT) + 1)
                values = (floor + 3 * math.exp(-5 * step / points) + chance.random() / 10 for step in steps)
                times = (start.timestamp() + step * each_step for step in steps)
                writing.extend(built, list(zip(steps, times, values, strict=True)))
                writing.save(built)
            copies = [copy.copy(built) for _ in runs[first + CURVES :: CURVES]]
            for series, other in zip(copies, runs[first + CURVES :: CURVES], strict=True):
                series.pk, series.run, series.last = None, other, chance.random()
            Series.objects.bulk_create(copies)


def prepare(count: int, points: int) -> dict[str, str]:
    from accounts.models import User

    if not User.objects.exists():
        _fill(count, points)
    return {}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--runs", type=int, nargs=2, default=[100, 1000])
    parser.add_argument("--points", type=int, nargs=2, default=[10_000, 100_000], help="of each metric of each run")
    parser.add_argument("--repeats", type=int, default=15)
    parser.add_argument("--keep", type=Path, metavar="DIR", help="keep the installations here, and use them again")
    args = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch:
        sizes = {
            f"{runs:,} × {points:,}": (Path(args.keep or scratch, f"{runs}-{points}"), (runs, points))
            for runs, points in zip(args.runs, args.points, strict=True)
        }
        page_times.compare(prepare, sizes, {"admin": PAGES}, args.repeats)


if __name__ == "__main__":
    main()
