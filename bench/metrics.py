"""What `skyfare.log_metrics` costs a script, against printing the same numbers to a file."""

import os
import random
import statistics
import tempfile
import time
from argparse import Namespace
from collections.abc import Callable
from pathlib import Path
from typing import Any

from skyfare import metrics
from skyfare.agent.metrics.sources import Journal
from skyfare.cli import output

TARGET = 20


def main(args: Namespace) -> tuple[dict[str, Any], str]:
    values = [(random.random(), random.random()) for _ in range(args.calls)]
    with tempfile.TemporaryDirectory() as folder, open(f"{folder}/printed", "w") as file:
        journal = Journal(Path(folder, "metrics"))
        os.environ[metrics.VARIABLE] = str(journal.path)
        calls: dict[str, Callable[[int, float, float], None]] = {
            "print": lambda step, loss, acc: print(f"step={step} loss={loss} acc={acc}", file=file),
            "print, flushed": lambda step, loss, acc: print(
                f"step={step} loss={loss} acc={acc}", file=file, flush=True
            ),
            "log_metrics": lambda step, loss, acc: metrics.log_metrics({"loss": loss, "acc": acc}, step=step),
        }
        rounds = [{name: _seconds_each(call, values) for name, call in calls.items()} for _ in range(args.rounds)]
        lost = args.calls * args.rounds - sum(1 for _ in journal.lines())
        journal.close()
    medians = {name: statistics.median(each[name] for each in rounds) for name in calls}
    ratio = medians["log_metrics"] / medians["print"]
    failures = [f"{lost:,} calls were not recorded."] * bool(lost)
    rows = [(name, f"{median * 1e6:.2f} µs", f"{median / medians['print']:.1f}") for name, median in medians.items()]
    text = f"{args.calls:,} calls with two numbers each, median of {args.rounds}. The target is {TARGET} times print."
    report = {"calls": args.calls, "seconds": medians, "times_print": ratio, "failures": failures}
    return report, "\n".join([text, output.table(("WHAT", "EACH CALL", "TIMES PRINT"), rows), *failures])


def _seconds_each(call: Callable[[int, float, float], None], values: list[tuple[float, float]]) -> float:
    began = time.perf_counter()
    for step, (loss, acc) in enumerate(values):
        call(step, loss, acc)
    return (time.perf_counter() - began) / len(values)
