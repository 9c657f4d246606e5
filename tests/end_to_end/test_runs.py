import os
import subprocess
import sys
from datetime import datetime
from decimal import Decimal

import pytest

from tests.servers import THREE_CLOUDS

AWS_SPOT, _, AZURE = THREE_CLOUDS
NO_SPOT = (AWS_SPOT.replace(",50", ",0"), AZURE)
A100 = {"accelerators": "A100:8"}


def test_the_job_gets_its_workdir_variables_and_a_home_of_its_own(server, tmp_path):
    (tmp_path / "sub").mkdir()
    (tmp_path / "sub/tool.sh").write_text("#!/bin/sh\necho tool $GREETING $TOKEN\n")
    (tmp_path / "sub/tool.sh").chmod(0o755)
    file = server.task_file(
        resources=A100,
        workdir=".",
        envs={"GREETING": None},
        secrets={"TOKEN": None},
        setup="echo from setup >~/made",
        run="cat ~/made; sub/tool.sh; echo ${#TOKEN} $SKYFARE_NUM_GPUS_PER_NODE $SKYPILOT_NODE_RANK; env",
    )
    done = server.cli("launch", file, "--env", "GREETING=hello", "--secret", "TOKEN=swordfish", cwd=tmp_path)
    assert done.returncode == 0, done.stderr
    assert "from setup\ntool hello ***\n9 8 0\n" in done.stdout
    assert f"HOME={server.home}/sandbox/machines/" in done.stdout
    assert "SKYFARE_AGENT_TOKEN" not in done.stdout and "SKYFARE_HOME" not in done.stdout
    stored = b"".join(path.read_bytes() for path in server.home.glob("skyfare.sqlite3*"))
    assert b"swordfish" not in stored


def test_a_file_silent_on_markets_runs_on_demand_and_is_told_what_spot_would_save(server):
    printed = server.cli("launch", "--dry-run", server.task_file(resources=A100)).stdout
    assert "(on-demand)  $14.09/hr  [selected]" in printed
    assert "Spot would cost $7.41/hr and save 47%" in printed


def test_the_three_policies_when_no_spot_is_to_be_had(server):
    server.market(*NO_SPOT)
    failing, waiting, upgrading = (server.submit(fallback=f) for f in ("fail-fast", "wait-for-spot", "auto-upgrade"))
    failed = server.json("wait", failing, status=100)
    assert (failed["attempts"], Decimal(failed["cost"]["accrued"])) == ([], 0)
    assert [each["market"] for each in server.until_ended(upgrading)["attempts"]] == ["on-demand"]
    assert server.json("wait", waiting, "--timeout", "0.2", status=101)["state"] == "waiting"
    server.market()
    assert [each["market"] for each in server.until_ended(waiting)["attempts"]] == ["spot"]


def test_a_launch_that_gets_no_machine_costs_nothing(server):
    server.market(THREE_CLOUDS[1].replace(",50", ",1"), AWS_SPOT)
    first = server.submit("sleep 600")
    server.until_state(first, "running")
    run = server.until_ended(server.submit())
    assert [(each["number"], each["provider"]) for each in run["attempts"]] == [(1, "aws")]
    assert run["cost"]["accrued"] == run["attempts"][0]["cost"]["accrued"]


@pytest.mark.parametrize("state", ["waiting", "provisioning", "starting", "running", "migrating"])
def test_cancel_works_in_every_state(server, state):
    if state == "waiting":
        server.market(*NO_SPOT)
    if state == "provisioning":
        server.post("sandbox/faults/", {"kind": "launch-slow"})
    stubborn = "python3 -c 'import signal, time; signal.signal(15, print); print(\"up\"); time.sleep(600)'"
    setup = "sleep 600" if state == "starting" else "true"
    name = server.submit(stubborn if state == "migrating" else "sleep 600", setup=setup, fallback="wait-for-spot")
    if state == "migrating":
        server.until_log(name, "up\n")
        server.reclaim(name, notice=600)
    server.until_state(name, state)
    assert server.json("cancel", name)["state"] == "cancelled"
    server.until_ended(name, "cancelled")
    assert server.json("wait", name, status=103)["state"] == "cancelled"


def test_retry_goes_on_from_the_checkpoint_under_the_same_name(server):
    name = server.submit("cat $SKYFARE_CHECKPOINT_DIR/f || { echo kept >$SKYFARE_CHECKPOINT_DIR/f; exit 1; }")
    server.until_ended(name, "failed")
    server.json("retry", name)
    assert [each["end_reason"] for each in server.until_ended(name)["attempts"]] == ["failed", "succeeded"]
    assert "\nkept\n" in server.log(name)


@pytest.mark.parametrize(
    ("limits", "word"), [({"max_cost": 2}, "cost limit"), ({"max_duration": "2s"}, "duration limit")]
)
def test_a_limit_ends_a_run_with_a_plain_reason(server, limits, word):
    server.market("gcp,us-central1-a,a2-highgpu-8g,A100,8,spot,3600,5")
    run = server.until_ended(server.submit("sleep 600", limits=limits), "failed")
    (attempt,) = run["attempts"]
    seconds = (
        datetime.fromisoformat(attempt["ended_at"]) - datetime.fromisoformat(attempt["started_at"])
    ).total_seconds()
    assert word in run["reason"]
    assert float(run["cost"]["accrued"]) == pytest.approx(seconds, abs=0.001)
    assert float(run["cost"]["per_gpu_hour"]) == pytest.approx(450, abs=0.01)


@pytest.mark.parametrize(
    ("task", "status", "words"),
    [
        ({"resources": A100, "limits": {"max_price_per_hour": 5}}, 1, "over the limit of $5.00/hr"),
        ({"resources": {"accelerators": "H100:8"}}, 1, "No offer has GPUs H100:8"),
        ({"resources": {"accelerators": "A1000"}}, 2, "GPU A1000. The nearest known ones: A100"),
        ({"resources": A100, "fallback": "auto-upgrad"}, 2, "line 1: fallback: There is no policy auto-upgrad."),
        ({"resources": A100, "workdir": "nowhere"}, 2, "There is no folder nowhere"),
    ],
)  # fmt: skip
def test_nothing_is_created_for_a_refused_task(server, task, status, words):
    before = server.get("runs/")["results"][:1]
    error = server.json("launch", server.task_file(**task, team="never-made"), status=status)["error"]
    assert words in error["message"]
    assert [run["name"] for run in server.get("runs/")["results"][:1]] == [run["name"] for run in before]
    assert server.sql("SELECT name FROM accounts_team WHERE name = 'never-made'") == []


def test_a_price_that_cannot_be_right_is_never_an_offer(server):
    rows = [
        f"aws,zone-{n}a,p4d.24xlarge,A100,8,spot,{price},5"
        for n, price in enumerate(["0", "", "-1", "1e9", "nan", "8"])
    ]
    assert server.market(*rows)["offers"] == 1
    (offer,) = server.json("offers", "--gpus", "a100:8")
    assert (offer["price_per_hour"], offer["simulated"]) == ("8.00", True)
    assert "ago" in server.cli("offers").stdout


def test_costs_add_up_by_run_experiment_team_and_model_family(server):
    labels = {"team": "adders", "experiment": "adding", "model_family": "abacus"}
    runs = [server.until_ended(name) for name in [server.submit(**labels), server.submit(**labels)]]
    total = sum(Decimal(run["cost"]["accrued"]) for run in runs)
    for by, keys in {
        "run": [run["name"] for run in runs],
        **{k.replace("_", "-"): [v] for k, v in labels.items()},
    }.items():
        rows = server.json("cost-report", "--by", by)["rows"]
        assert sum(Decimal(row["accrued"]) for row in rows if row["key"] in keys) == total


def test_the_python_api(server):
    code = f"""
import skyfare
task = skyfare.Task.from_yaml({str(server.task_file(resources=A100, run="echo hello"))!r})
run = skyfare.launch(task, cloud="cheapest")
run.wait()
print(run.state, "hello" in run.logs(), run.attempts[0]["provider"], run.cancel().state)"""
    assert (
        subprocess.check_output([sys.executable, "-c", code], env=server.env, text=True)
        == "succeeded True gcp succeeded\n"
    )


def test_a_wrong_name_token_or_port_says_so(server, new_server):
    assert server.json("status", "nothing", status=102)["error"]["code"] == "no_such_run"
    assert "tokens create" in server.json("status", env={"SKYFARE_TOKEN": "skyfare_x"}, status=1)["error"]["message"]
    other = new_server()
    assert "skyfare server start" in other.json("status", status=1)["error"]["message"]
    error = other.json("server", "start", "--detach", "--port", server.url.rpartition(":")[2], status=1)["error"]
    assert "is in use" in error["message"] and "--port" in error["message"]
    assert not os.stat(server.home / "local-login.json").st_mode & 0o077
