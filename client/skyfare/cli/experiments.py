"""`skyfare experiment`, and what `wait` and `cancel` do with --experiment."""

import math
import sys
from argparse import ArgumentParser, Namespace
from typing import Any

from skyfare import experiments
from skyfare.cli import output
from skyfare.cli.output import EXIT_STATUS, UNFINISHED
from skyfare.comparison import Goal, best_text, by_interest, counts_text, finite, number_text, outcome_of
from skyfare.display import accrued_parts, money, total_text
from skyfare.errors import BadInput

MOST_METRICS = 4
LONGEST_CELL = 30


def experiment(parser: ArgumentParser) -> None:
    parser.add_argument("name", nargs="?", help="without one, it lists them")
    parser.add_argument("--team", help="whose, where several teams use the name")
    goal = parser.add_mutually_exclusive_group()
    goal.add_argument("--minimize", metavar="METRIC", help="rank the runs by this, lowest first")
    goal.add_argument("--maximize", metavar="METRIC", help="or highest first")
    parser.add_argument("--csv", metavar="FILE", help="save the runs, with every parameter and metric; - prints them")
    parser.set_defaults(act=_experiment)


def _experiment(args: Namespace) -> None:
    metric = args.minimize or args.maximize
    if args.name is None:
        if metric or args.csv:
            raise BadInput("Name the experiment. `skyfare experiment` alone lists them.", code="usage")
        return _show_list(experiments.list_experiments(team=args.team))
    direction = metric and ("min" if args.minimize else "max")
    if args.csv:
        if metric:
            raise BadInput("The CSV holds every metric, and ranks by none. Leave out the metric.", code="usage")
        return output.save(args.csv, experiments.as_csv(args.name, args.team))
    return show(experiments.experiment(args.name, team=args.team, metric=metric, direction=direction))


def _show_list(found: list[dict[str, Any]]) -> None:
    def accrued(each: dict[str, Any]) -> str | None:
        simulated = each["simulated_accrued"] and f"{money(each['simulated_accrued'])} (simulated)"
        internal = each["internal"] and f"{money(each['internal'])} internal"
        return " and ".join(filter(None, [each["accrued"] and money(each["accrued"]), simulated, internal])) or None

    rows = [(_cell(each["name"], 60), each["team"], each["runs"], each["under_way"], accrued(each)) for each in found]
    text = output.table(("NAME", "TEAM", "RUNS", "UNDER WAY", "ACCRUED"), rows)
    output.show(found, text if found else "No experiments. Start one with `skyfare sweep`, or `launch --experiment`.")


def _cell(text: str | None, most: int = LONGEST_CELL) -> str | None:
    """On one line, whatever a user's text holds."""
    line = text and "".join(char if char.isprintable() else " " for char in text)
    return f"{line[: most - 1]}…" if line and len(line) > most else line


def show(found: dict[str, Any]) -> None:
    if output.as_json:
        return output.show(found, "")
    lines = [f"{found['name']}, of the team {found['team']}: {counts_text(found['counts'])}.", _table(found)]
    if found["best"]:
        lines.append(best_text(found, found["varied"]))
    for cost, simulated in ((found["cost"], found["simulated"]), (found["simulated_cost"], True)):
        if cost:
            lines.append(total_text(cost, simulated))
    estimate = "(estimated, simulated)" if found["simulated"] else "(estimated)"
    if found["forecast"]:
        lines.append(f"Forecast for all of it: {money(found['forecast']['cost'])} {estimate}.")
    if (saved := found["saved"]) and saved["cost"]:
        parts = {money(saved["cost"]): float(saved["cost"]), f"{saved['gpu_hours']:,.4g} GPU-hours": saved["gpu_hours"]}
        if what := " and ".join(text for text, amount in parts.items() if amount):
            lines.append(f"Stopping early saved {what} {estimate}.")
    return output.show(found, "\n".join(lines))


def _table(found: dict[str, Any]) -> str:
    """The best result first. The costs are rounded so that they add up to the total."""
    runs, goal = found["runs"], found["goal"] and Goal(**found["goal"])
    logged = by_interest({name for run in runs for name in run["metrics"]})
    names = sorted(logged, key=lambda name: name != goal.metric)[:MOST_METRICS]
    accrued = {}
    for simulated in (False, True):
        alike = [run for run in runs if run["simulated"] == simulated]
        for run, part in zip(alike, accrued_parts([run["cost"] for run in alike]), strict=True):
            accrued[run["id"]] = part + " (simulated)" * simulated

    def logged_as(run: dict[str, Any], name: str, part: str = "last") -> Any:
        return run["metrics"].get(name, {}).get(part)

    def rank(run: dict[str, Any]) -> float:
        value = finite(logged_as(run, goal.metric)) if goal else None
        return math.inf if value is None else goal.rank(value)

    rows = [
        (
            run["name"],
            outcome_of(run).replace("-", " "),
            *(_cell(run["params"].get(name)) for name in found["varied"]),
            *(logged_as(run, name, "step") for name in names[:1]),
            *(number_text(logged_as(run, name)) for name in names),
            accrued[run["id"]],
        )
        for run in sorted(runs, key=rank)
    ]
    metrics = ["STEP", *(str(_cell(name)) for name in names)] if names else []
    return output.table(("RUN", "STATE", *found["varied"], *metrics, "ACCRUED"), rows)


def wait(name: str, team: str | None = None, timeout: float | None = None) -> int:
    """Returns the exit status."""
    tell = (lambda counts: output.warn(f"{counts_text(counts)}.")) if sys.stderr.isatty() else None
    try:
        found = experiments.wait_experiment(name, team=team, timeout=timeout, on_change=tell)
    except TimeoutError:
        output.warn(f"{name} has not ended yet.")
        found = experiments.experiment(name, team=team)
    show(found)
    return EXIT_STATUS.get(found["state"], UNFINISHED)


def cancel(name: str, team: str | None, yes: bool) -> None:
    before = experiments.progress(name, team)
    if before["state"] == "running":
        whose = f"{name}, of the team {before['team']} ({counts_text(before['counts'])})"
        output.confirm(f"Cancel all that is under way of {whose}?", yes)
    found = experiments.cancel_experiment(name, team=team)
    if not found["settled"] and found["state"] != "running":
        found = experiments.wait_experiment(name, team=found["team"])
    show(found)
    if left := [run["name"] for run in found["runs"] if run["kind"] != "job" and not run["ended_at"]]:
        output.warn(f"Its clusters and replicas go on: {', '.join(left)}. `down` and `serve down` end those.")
