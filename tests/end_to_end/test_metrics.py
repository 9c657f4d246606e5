"""Metrics from a real job's log and from `log_metrics`, through a reclaim, to the API and the CLI."""

import json
import sys

from tests.services import eventually

SCRIPT = r"""
import os, pathlib, sys, time
import skyfare

saved = pathlib.Path(os.environ["SKYFARE_CHECKPOINT_DIR"], "step")
first_try = not saved.exists()
print("wandb: View run at \x1b[34mhttps://wandb.ai/lab/vision/runs/k3x9\x1b[0m")
for step in range(1 if first_try else 6, 9 if first_try else 11):
    doomed = first_try and step > 5
    print(f"\r\x1b[32mstep {step}/10\x1b[0m loss={-99 if doomed else 1 / step}, {'a' * 40}!", end="")
    skyfare.log_metrics({"norm": 1e9 if doomed else float("nan") if step == 10 else step}, step=step)
    skyfare.log_metrics({"counted": step, os.environ["KEY"]: 1})
    if step == 5:
        saved.write_text("5")
        while not os.path.exists(os.environ["GO"]):
            time.sleep(0.05)
        time.sleep(0.2)  # so that what follows is clearly later than the save
print("\nwaiting")
time.sleep(600 * first_try)
"""


def test_metrics_come_through_a_reclaim_with_the_undone_steps_replaced(server, tmp_path):
    server.market()
    (tmp_path / "train.py").write_text(SCRIPT)
    name = server.submit(
        f"{sys.executable} -S {tmp_path}/train.py",  # without site-packages, so the package is the agent's zip
        envs={"GO": str(tmp_path / "go")},
        secrets={"KEY": "hunter2-secret"},
        metrics={"loss": r"loss=(\S+)", "slow": r"((?:a+)+)$", "absent": r"never=(\S+)"},
    )
    run = eventually(lambda: (run := server.run(name))["checkpoint"] and run)
    assert run["metrics"]["norm"] == {"last": 5, "min": 1, "max": 5, "step": 5}  # ahead of the checkpoint
    (tmp_path / "go").touch()
    server.until_log(name, "waiting")
    server.reclaim(name)
    run = server.until_ended(name)
    assert run["metrics"] == {
        "loss": {"last": 0.1, "min": 0.1, "max": 1, "step": 10},
        "norm": {"last": "NaN", "min": 1, "max": 9, "step": 10},
        "counted": {"last": 10, "min": 1, "max": 10, "step": 10},
        "***": {"last": 1, "min": 1, "max": 1, "step": 10},
    }
    assert run["trackers"] == [{"name": "W&B", "url": "https://wandb.ai/lab/vision/runs/k3x9"}]
    shown = json.loads(server.cli("metrics", name, "loss", "counted", "--json").stdout)["metrics"]
    assert [(each["step"], each["value"]) for each in shown["loss"]["points"]] == [(n, 1 / n) for n in range(1, 11)]
    assert [(each["step"], each["value"]) for each in shown["counted"]["points"]] == [(n, n) for n in range(1, 11)]
    history = "\n".join(server.history(name))
    assert "The pattern for slow is too slow" in history and "for the pattern of absent." in history
