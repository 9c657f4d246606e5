"""What `skyfare status RUN` says of a run's progress, metrics, GPUs, checkpoint and moves."""

from collections.abc import Iterator
from datetime import UTC, datetime
from typing import Any

from skyfare.comparison import by_interest, number_text
from skyfare.display import duration_text, money
from skyfare.meter import size_text

MOST_METRICS = 6


def activity_lines(run: dict[str, Any]) -> Iterator[str]:
    if run["flag"]:
        yield f"Flagged: {run['flag']}"
    if progress := run["progress"]:
        yield f"Step {progress['step']:,}" + (f" of {progress['total_steps']:,}." if progress["total_steps"] else ".")
    if forecast := run.get("forecast"):
        left = max(0, (datetime.fromisoformat(forecast["ends_at"]) - datetime.now(UTC)).total_seconds())
        cost = money(forecast["cost"]) + " (simulated)" * run["simulated"]
        yield f"Expected to end in {duration_text(left)}, at about {cost} in all."
    if names := by_interest(found := run.get("metrics", {})):
        shown = ", ".join(f"{name} {number_text(found[name]['last'])}" for name in names[:MOST_METRICS])
        yield f"Metrics: {shown}." + f" `skyfare metrics {run['name']}` has all." * (len(names) > MOST_METRICS)
    for link in run.get("trackers", ()):
        yield f"{link['name']}: {link['url']}"
    for node in sorted({gpu["node"] for gpu in run["gpus"]}):
        yield f"GPUs of node {node}: " + ", ".join(_gpu(gpu) for gpu in run["gpus"] if gpu["node"] == node)
    if use := run.get("gpu_use"):
        costs = {"spent on idle GPUs": use["idle_cost"], "left unused on underused GPUs": use["unused_cost"]}
        wasted = "".join(f" About {money(cost)} was {what}." for what, cost in costs.items() if float(cost))
        yield f"GPU use: {use['utilization']:.0f}% on average.{wasted}"
    if last := run["checkpoint"]:
        step = "" if last["step"] is None else f"step {last['step']:,}, "
        yield f"Last checkpoint: {last['number']} ({step}{size_text(last['size'])})."
    if kept := run["workdir"]:
        yield f"Kept from its workdir: {size_text(kept['size'])}."
    for move in run["moves"]:
        start = "its kept workdir" if move["workdir"] else "the beginning"
        start = start if move["checkpoint"] is None else f"checkpoint {move['checkpoint']}"
        lost = f"{duration_text(move['seconds_lost'])} and {money(move['money_lost'])}"
        yield f"Moved from {move['from']} to {move['to']} ({move['end_reason']}), from {start}: lost {lost}."


def _gpu(gpu: dict[str, Any]) -> str:
    busy = "?" if gpu["utilization"] is None else gpu["utilization"]
    used, total = gpu["memory_used_mib"], gpu["memory_total_mib"]
    return f"{busy}%" + (f" {used / 1024:.0f}/{total / 1024:.0f} GiB" if used is not None and total else "")
