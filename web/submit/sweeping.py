"""The part of the form that makes a sweep of its task."""

import shlex
from collections.abc import Mapping
from typing import Any

from django import forms

from jobs.experiments.sweeps import Asked
from jobs.runs.resolution import Submission
from skyfare.spec import grids
from skyfare.spec.sweeps import Options, changes_for

PREFIX = "sweep_"  # the task has a `max_cost` of its own


def _box(label: str, example: str, help_text: str, lines: int = 0) -> forms.CharField:
    attrs = {"placeholder": example, "spellcheck": "false", "autocomplete": "off"}
    widget = forms.Textarea({**attrs, "rows": lines}) if lines else forms.TextInput(attrs)
    return forms.CharField(label=label, help_text=help_text, required=False, widget=widget, strip=not lines)


class SweepBoxes(forms.Form):
    sweep_grid = _box("Grid", "LR=1e-3,3e-4\nBATCH=32,64", "A variable on each line. Every combination is a run.", 3)
    sweep_settings = _box(
        "Settings", "LR,BATCH\n1e-3,32", "Paste CSV or a spreadsheet's cells: the names, then a line for each run.", 3
    )
    sweep_max_parallel = _box("Runs at once", "all", "The others wait for their turn.")
    sweep_max_cost = _box("Cost limit for the sweep", "none", "In USD, for all its runs together.")
    sweep_metric = _box("Metric", "val_loss", "It says which run is best.")
    sweep_goal = forms.ChoiceField(
        label="The best run has", choices={"": "the least of it", "maximize": "the most of it"}, required=False
    )
    sweep_halve_from = _box("First step to compare at", "never", "From then on, runs that trail are stopped.")
    sweep_halving_factor = _box("Keep one run in", "2", "At each comparison.")


NAMES = list(SweepBoxes.base_fields)


def box_for(field: str | None) -> str | None:
    """That which an error's field stands for."""
    name = PREFIX + ("metric" if field in ("minimize", "maximize") else field or "")
    return name if name in NAMES else None


def _typed(given: Mapping[str, Any]) -> dict[str, str]:
    typed = {name.removeprefix(PREFIX): given[name] for name in NAMES if given[name].strip()}
    goal = typed.pop("goal", "minimize")
    return {goal if name == "metric" else name: value for name, value in typed.items()}


def _axes(typed: Mapping[str, str]) -> list[str]:
    return [line.strip() for line in typed.get("grid", "").splitlines() if line.strip()]


def sweep_of(base: Submission, given: Mapping[str, Any]) -> Asked | None:
    """None if its boxes are empty."""
    if not (typed := _typed(given)):
        return None
    rows = grids.parse_settings(typed["settings"]) if "settings" in typed else None
    return Asked(base, changes_for(base.task, grids.parse_grid(_axes(typed)), rows), Options.given(typed))


def as_command(launch: str, given: Mapping[str, Any]) -> str:
    """From the command that launches the task once."""
    typed, words = _typed(given), shlex.split(launch)[2:]
    swept = {axis.partition("=")[0].strip() for axis in _axes(typed)}
    swept |= set(grids.parse_settings(typed["settings"])[0]) if "settings" in typed else set()
    for at in range(len(words) - 1):
        if words[at] == "--env" and (name := words[at + 1].partition("=")[0]) in swept:
            words[at + 1] = f"{name}="
        words[at] = "--max-cost-per-run" if words[at] == "--max-cost" else words[at]
    words += [word for axis in _axes(typed) for word in ("--grid", axis)]
    for name, value in typed.items():
        words += [f"--{name.replace('_', '-')}", "settings.csv" if name == "settings" else value] * (name != "grid")
    return shlex.join(["skyfare", "sweep", *words])
