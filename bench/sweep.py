"""Submitting a sweep of many runs against launching one, over REST and from the CLI, on a server of its own."""

import json
import statistics
import subprocess
import time
from argparse import Namespace
from collections.abc import Callable
from typing import Any

import psutil

from bench.kit import servers
from bench.kit.samples import Report
from skyfare import local_server
from skyfare.errors import SkyfareError

ROUNDS = 3
MARKET = """provider,zone,instance_type,accelerator,count,market,price_per_hour,available
gcp,us-central1-a,a3-highgpu-8g,H100,8,spot,20,0
"""  # sold out, so that no machine's boot is timed
TASK = {"resources": {"accelerators": "H100:8"}, "envs": {"SEED": "0"}, "run": "true", "fallback": "wait-for-spot"}
LINE = "{door}: {one_seconds:.3f} s for one launch, and {sweep_seconds:.3f} s for {runs:,} runs: {ratio:.1f} times, \
and {cpu_ratio:.1f} times the CPU of the client and the web process."


def main(args: Namespace) -> Report:
    with servers.throwaway(SKYFARE_SUBMISSIONS_PER_MINUTE=str(10**9)) as server:
        assert server.home
        server.call("POST", "sandbox/market/", {"csv": MARKET})
        (file := server.home / "task.json").write_text(json.dumps(TASK))
        seeds = [str(seed) for seed in range(args.runs)]

        def cli(*words: str) -> Any:
            command, environment = local_server.python("skyfare", *words, "--detach", "--json")
            return json.loads(subprocess.check_output(command, env=environment | server.environment))

        def rest_sweep(name: str) -> Any:
            return server.call("POST", "sweeps/", {"task": TASK, "experiment": name, "grid": {"SEED": seeds}})

        def cli_sweep(name: str) -> Any:
            return cli("sweep", str(file), "--experiment", name, "--grid", f"SEED={','.join(seeds)}")

        report = {
            "rest": _compare(server, args.runs, lambda: server.call("POST", "runs/", {"task": TASK}), rest_sweep),
            "cli": _compare(server, args.runs, lambda: cli("launch", str(file)), cli_sweep),
        }
    return report, "\n".join(LINE.format(door=door.upper(), **figures) for door, figures in report.items())


def _compare(
    server: servers.Server, runs: int, launch: Callable[[], Any], sweep: Callable[[str], Any]
) -> dict[str, Any]:
    """The median of several rounds, after one that pays for imports. Each round leaves nothing under way."""
    ones, sweeps = [], []
    for _ in range(ROUNDS + 1):
        *took, run = _measured(server, launch)
        ones.append(took)
        server.call("POST", f"runs/{run['name']}/cancel/")
        *took, experiment = _measured(server, sweep, run["name"])
        sweeps.append(took)
        if len(experiment["runs"]) != runs:
            raise SkyfareError(f"{len(experiment['runs'])} of {runs} runs were submitted.")
        server.call("POST", f"experiments/{run['name']}/cancel/")
    (one, one_cpu), (many, many_cpu) = (map(statistics.median, zip(*each[1:], strict=True)) for each in (ones, sweeps))
    seconds = {"one_seconds": one, "sweep_seconds": many, "one_cpu_seconds": one_cpu, "sweep_cpu_seconds": many_cpu}
    ratios = {"ratio": round(many / one, 1), "cpu_ratio": round(many_cpu / one_cpu, 1)}
    return {"runs": runs, **{name: round(value, 3) for name, value in seconds.items()}, **ratios}


def _measured(server: servers.Server, submit: Callable[..., Any], *arguments: str) -> tuple[float, float, Any]:
    """Its seconds on the clock and on the CPU, and its answer."""
    web = [each["pid"] for each in server.processes() if each["role"] == "web"]

    def cpu() -> float:
        """A process's own clock counts nanoseconds, where `cpu_times` counts hundredths of a second."""
        clients = time.process_time() + sum(psutil.Process().cpu_times()[2:4])
        return clients + sum(time.clock_gettime((~pid << 3) | 2) for pid in web)

    cpu_before, began = cpu(), time.monotonic()
    answer = submit(*arguments)
    return time.monotonic() - began, cpu() - cpu_before, answer
