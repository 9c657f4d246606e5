"""How long a job's steps take on each GPU, from the progress that it reports, and the speeds that follow."""

from collections import defaultdict
from collections.abc import Iterable
from datetime import datetime
from statistics import median
from typing import Any

from jobs.models import Execution, Run
from pricing.speeds import Gpus, Speeds

LEAST_STEPS = 5
LEAST_SECONDS, SIMULATED_LEAST_SECONDS = 60, 5
MOST_ATTEMPTS = 200  # an experiment's newest


def from_metrics(step: int, total_steps: int | None) -> dict[str, Any]:
    """The progress of a job with no hook. `logged` tells the router that such a job does not save when it is asked."""
    return {"step": step, "total_steps": total_steps, "complete": False, "logged": True}


def timed(run: Run, before: dict[str, Any], reported: dict[str, Any], now: datetime, *, exited: bool) -> dict[str, Any]:
    """The progress to store. Timing begins once the step has first moved, which leaves out loading and compiling."""
    before = before if before.get("logged") == reported.get("logged") else {}  # a hook may count other steps
    progress = {name: before[name] for name in ("timed_from", "step_seconds") if name in before} | reported
    step, last = reported["step"], before.get("step")
    if step is None or last is None or step == last or exited or reported["complete"]:  # the end includes a last save
        return progress
    if step < last or "timed_from" not in before:
        return progress | {"timed_from": [step, now.timestamp()]}
    steps, seconds = step - before["timed_from"][0], now.timestamp() - before["timed_from"][1]
    enough = steps >= LEAST_STEPS and seconds >= (SIMULATED_LEAST_SECONDS if run.simulated else LEAST_SECONDS)
    return progress | {"step_seconds": seconds / steps} if enough else progress


def speeds_of(run: Run, *, has_run: bool) -> Speeds:
    """The task's own; else this run's, or its experiment's within its team, once two kinds of machine are timed."""
    task = run.task
    if task.speeds:
        return Speeds("speeds", {(name, None): speed for name, speed in task.speeds.items()})
    asked = [each.accelerator for each in task.candidates if each.accelerator]
    allowed = {(card, each.count) for each in asked for card in each.cards()}
    if len(allowed) < 2:
        return Speeds()
    cards = [card for card, _ in allowed]
    if has_run and (known := _measured(run, cards, pk=run.pk)):
        return Speeds("run", known)
    alike = {"experiment": run.experiment, "team": run.team_id, "simulated": run.simulated}
    if run.experiment and run.team_id and (known := _measured(run, cards, **alike)):
        return Speeds("experiment", known)
    return Speeds()


def _measured(run: Run, cards: Iterable[str], **runs: Any) -> dict[Gpus, float]:
    """The machine that was timed first has speed 1, as the likeliest source of `expected_duration`."""
    reports = Execution.objects.filter(
        node__attempt__run__in=Run.objects.filter(**runs),
        node__attempt__num_nodes=run.task.num_nodes,
        node__attempt__offer__accelerator__in=cards,
        node__rank=0,
        progress__has_key="step_seconds",
    )
    fields = "node__attempt__offer__accelerator", "node__attempt__offer__count", "progress"
    times = defaultdict(list)
    for name, count, progress in reversed(list(reports.order_by("-pk").values_list(*fields)[:MOST_ATTEMPTS])):
        times[name, count].append(progress["step_seconds"])
    if len(times) < 2:
        return {}
    first = median(next(iter(times.values())))
    return {gpus: float(f"{first / median(each):.3g}") for gpus, each in times.items()}
