"""An experiment as JSON: its runs side by side, the best of them, and what all of it cost."""

import sys
from collections.abc import Sequence
from decimal import Decimal
from typing import Any

from django.db.models import Case, QuerySet, When

from core import sql
from core.money import money_text
from core.times import iso
from jobs.experiments.forecast import forecast, spent_by
from jobs.experiments.lookup import Experiment
from jobs.experiments.progress import progress
from jobs.experiments.savings import saved_by_stopping
from jobs.extensions import cost_totals
from jobs.models import Run, Series, State, Sweep
from jobs.runs import descriptions
from skyfare.comparison import Goal, by_interest, differing, likely_direction
from skyfare.errors import BadInput
from skyfare.spec.base import did_you_mean
from skyfare.spec.task import parameters_of


def sweeps_of(experiment: Experiment) -> QuerySet[Sweep]:
    """By their runs, since a run can be relabelled."""
    return Sweep.objects.filter(pk__in=experiment.runs.values("sweep")).order_by("pk")


def metric_names(experiment: Experiment) -> list[str]:
    series = Series.objects.filter(run__in=experiment.runs.values("pk"))
    return by_interest(series.values_list("name", flat=True).distinct())


def goal_of(experiment: Experiment, names: list[str], metric: str = "", direction: str = "") -> Goal | None:
    """What is asked for, or else what its newest sweep named, or else a guess from the metrics' names."""
    named = dict(sweeps_of(experiment).exclude(metric="").order_by("pk").values_list("metric", "maximize"))
    if metric and metric not in names and metric not in named:
        known = f"It has {', '.join(names[:20])}." if names else "It has none yet."
        missing = f"No run of {experiment} has the metric {metric}.{did_you_mean(metric, names)} {known}"
        raise BadInput(missing, field="metric")
    if not (metric := metric or next(reversed(named), "") or next(iter(names), "")):
        return None
    usual = ("max" if named[metric] else "min") if metric in named else likely_direction(metric)
    return Goal(metric, direction or usual)


def best_of(experiment: Experiment, goal: Goal | None) -> dict[str, Any] | None:
    """A run that failed or was cut short wins only where no other has a result, and so does a simulated one."""
    if goal is None:
        return None
    finite = -sys.float_info.max, sys.float_info.max
    series = Series.objects.filter(run__in=experiment.runs.values("pk"), name=goal.metric, last__range=finite)
    cut_short = Case(When(run__state__in=[State.FAILED, State.CANCELLED], then=1), default=0)
    ranked = series.order_by("run__simulated", cut_short, "last" if goal.direction == "min" else "-last", "run")
    if not (found := ranked.values_list("run__name", "last", "run__document__envs").first()):
        return None
    return {"run": found[0], "value": found[1], **goal._asdict(), "params": parameters_of(found[2] or {})}


def parameters(runs: QuerySet[Run]) -> dict[int, dict[str, str]]:
    """By run id."""
    rows = runs.order_by("pk").values_list("pk", "document__envs")
    return {pk: parameters_of(envs or {}) for pk, envs in rows}


def costs(experiment: Experiment) -> dict[str, Any]:
    """Simulated and real spend are never added. Where there are both, `cost` is the real runs'."""
    (total,), runs = cost_totals, experiment.runs
    worlds = set(runs.values_list("simulated", flat=True).distinct())
    simulated = worlds == {True}
    return {
        "simulated": simulated,
        "cost": total(runs.filter(simulated=simulated)),
        "simulated_cost": total(runs.filter(simulated=True)) if len(worlds) > 1 else None,
    }


def _sweep_json(sweep: Sweep) -> dict[str, Any]:
    kept = ("id", "simulated", "max_parallel", "used_up", "halve_from", "halving_factor")
    amounts = {"max_cost": money_text(sweep.max_cost), "accrued": money_text(spent_by(sweep))}
    return {**{name: getattr(sweep, name) for name in kept}, **amounts, "created_at": iso(sweep.created_at)}


def _saved(runs: QuerySet[Run]) -> dict[str, Any] | None:
    """By stopping runs early. It is unknown until their sweep has a run that finished."""
    if not (stopped := saved_by_stopping(runs)):
        return None
    if not (known := [each for each in stopped.values() if each]):
        return {"runs": len(stopped), "cost": None, "gpu_hours": None}
    cost, gpu_hours = map(sum, zip(*known, strict=True))
    return {"runs": len(known), "cost": money_text(Decimal(cost)), "gpu_hours": round(gpu_hours, 4)}


def summary(experiment: Experiment, goal: Goal | None) -> dict[str, Any]:
    """All but the runs, in a number of queries that does not grow with them."""
    whole, sweeps = progress(experiment) | costs(experiment), list(sweeps_of(experiment))
    simulated, accrued = whole["simulated"], Decimal(whole["cost"]["accrued"])
    return {
        **whole,
        "goal": goal and goal._asdict(),
        "best": best_of(experiment, goal),
        "forecast": forecast(experiment, sweeps, simulated, accrued) if whole["state"] == State.RUNNING else None,
        "saved": _saved(experiment.runs.filter(simulated=simulated)),
        "sweeps": [_sweep_json(each) for each in sweeps],
    }


def describe(experiment: Experiment, metric: str = "", direction: str = "") -> dict[str, Any]:
    # The summary is read first, so that one that says "ended" comes with runs that have.
    whole = summary(experiment, goal_of(experiment, metric_names(experiment), metric, direction))
    runs = experiment.runs.prefetch_related("user", "team", "policy").defer("document").order_by("pk")
    described = descriptions.describe(list(runs))
    return {**whole, "varied": differing([each["params"] for each in described]), "runs": described}


def describe_parameters(runs: Sequence[Run], described: Sequence[dict[str, Any]]) -> None:
    """Adds `params` and `stopped_at_step`. Lists leave out a run's document, of which this reads only one part."""
    found = parameters(Run.objects.filter(pk__in=sql.ids(runs)))
    for run, json in zip(runs, described, strict=True):
        json["params"], json["stopped_at_step"] = found.get(run.pk, {}), run.stopped_at_step
