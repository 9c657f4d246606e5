"""`skyfare metrics`."""

from argparse import ArgumentParser, Namespace
from typing import Any

from skyfare import api
from skyfare.cli import output
from skyfare.comparison import number_text


def metrics(parser: ArgumentParser) -> None:
    parser.add_argument("run")
    parser.add_argument("names", nargs="*", metavar="name", help="list these metrics' points, by step")
    parser.set_defaults(act=_show)


def _show(args: Namespace) -> None:
    run = api.get(args.run)
    found = run.metrics(*args.names)
    if not found:
        advice = "Give its task `metrics` patterns, or call skyfare.log_metrics in its script."
        return output.show({"metrics": found}, f"{run.name} has no metrics. {advice}")
    return output.show({"metrics": found}, _points(found) if args.names else _summaries(found))


def _summaries(found: dict[str, Any]) -> str:
    rows = [
        (name, *(number_text(each[key]) for key in ("last", "min", "max")), each["step"])
        for name, each in found.items()
    ]
    return output.table(("METRIC", "LAST", "MIN", "MAX", "STEP"), rows)


def _points(found: dict[str, Any]) -> str:
    columns = [{point["step"]: point["value"] for point in each["points"]} for each in found.values()]
    steps = sorted({step for column in columns for step in column})
    return output.table(
        ("STEP", *found), [(step, *(number_text(each.get(step)) for each in columns)) for step in steps]
    )
