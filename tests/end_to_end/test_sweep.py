"""examples/sweep, through random reclaims: once to the end, and once with halving."""

import os
import random
import re
import shlex
import subprocess
import sys
from datetime import datetime
from decimal import Decimal

import pytest

from tests.needs import ROOT
from tests.services import eventually

EXAMPLE = ROOT / "examples/sweep"
COMMAND = shlex.split(re.search(r"skyfare (sweep .*)", (EXAMPLE / "task.yaml").read_text())[1])
HALVING = re.search(r"`(--minimize .*)`", (EXAMPLE / "task.yaml").read_text())[1].split()


def undisturbed(params, folder):
    """Its losses by step, with no Skyfare at all."""
    (folder := folder / "-".join(params.values())).mkdir(exist_ok=True)
    env = {**os.environ, **params, "PAUSE": "0"}
    printed = subprocess.check_output([sys.executable, "-S", EXAMPLE / "train.py"], cwd=folder, env=env, text=True)
    return {int(step): loss for step, loss in re.findall(r"step=(\d+) val_loss=(\S+)", printed)}


def gpu_hours(experiment):
    attempts = [each for run in experiment["runs"] for each in run["attempts"]]
    times = [(each["count"], *map(datetime.fromisoformat, (each["started_at"], each["ended_at"]))) for each in attempts]
    return sum(gpus * (end - start).total_seconds() / 3600 for gpus, start, end in times)


@pytest.mark.timeout(600)
def test_the_example_has_true_losses_and_costs_and_halving_finds_the_best_for_half(server, tmp_path):
    draw, due = random.Random(21), {}
    for name, flags in (("whole", []), ("halved", HALVING)):
        runs = server.json(*COMMAND, *flags, "--experiment", name, "--detach")["runs"]
        due |= {run["id"]: draw.randrange(10, 200) for run in [runs[5], *draw.sample(runs, 2)]}

    def reclaimed():
        """Each of those runs once it has passed its step, unless it has been stopped."""
        query = "SELECT r.id, r.state, s.step FROM jobs_run r JOIN jobs_series s ON s.run_id = r.id"
        for run, state, step in server.sql(query):
            if state == "cancelled":
                due.pop(run, None)
            elif state == "running" and step >= due.get(run, float("inf")):
                server.reclaim(str(run), notice=30 * (due.pop(run) % 2))
        return not due

    eventually(reclaimed, 300, every=0.5)
    whole, halved = (server.json("wait", "--experiment", name) for name in ("whole", "halved"))

    truth = [undisturbed(run["params"], tmp_path) for run in whole["runs"]]
    for experiment in (whole, halved):
        assert len(experiment["runs"]) == 8 and any(run["moves"] for run in experiment["runs"])
        assert sum(Decimal(run["cost"]["accrued"]) for run in experiment["runs"]) == Decimal(
            experiment["cost"]["accrued"]
        )
        for run, losses in zip(experiment["runs"], truth, strict=True):
            loss = run["metrics"]["val_loss"]
            assert f"{float(loss['last']):.6g}" == losses[loss["step"]]
            assert loss["step"] == 600 if run["state"] == "succeeded" else run["checkpoint"] and run["stopped_at_step"]
    assert whole["counts"] == {"succeeded": 8}
    assert whole["best"]["params"] == halved["best"]["params"] == {"LR": "0.1", "HIDDEN": "16", "STEPS": "600"}
    assert whole["best"]["value"] == halved["best"]["value"] == float(truth[5][600])
    print(f"GPU-hours (simulated): {gpu_hours(halved):.3f} with halving, {gpu_hours(whole):.3f} without")
    assert gpu_hours(halved) <= gpu_hours(whole) / 2
