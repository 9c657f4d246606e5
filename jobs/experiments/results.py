"""An experiment as JSON: its runs side by side, the best of them, and what all of it cost."""

from typing import Any

from jobs.experiments.lookup import Experiment
from jobs.experiments.progress import progress
from jobs.extensions import cost_totals
from jobs.runs import descriptions
from skyfare.comparison import differing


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


def describe(experiment: Experiment) -> dict[str, Any]:
    runs = list(experiment.runs.prefetch_related("user", "team", "policy").order_by("pk"))
    described = descriptions.describe(runs)
    for run, json in zip(runs, described, strict=True):
        json["params"], json["metrics"] = run.document.get("envs") or {}, {}
    varied = differing([each["params"] for each in described])
    return {**progress(experiment), **costs(experiment), "varied": varied, "runs": described}
