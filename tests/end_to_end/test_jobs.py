import http.client
import json
import os
import pty
import signal
import subprocess
import sys
from contextlib import ExitStack
from decimal import Decimal

import jsonschema
import pytest
import yaml

from skyfare.cli import main
from skyfare.spec.schema import task_schema
from skyfare.transport import Transport
from tests.needs import shared

PIPELINE = """name: two
---
name: first
resources: {accelerators: A100:8, cloud: gcp, use_spot: true}
run: echo one $GREETING; test -e $GATE
---
name: second
resources: {accelerators: A100:8}
run: echo two $(echo $SKYPILOT_TASK_IDS | wc -w)
"""


def test_a_pipelines_stages_run_in_order_each_routed_and_costed_by_itself(any_server, tmp_path):
    (tmp_path / "two.yaml").write_text(PIPELINE)
    flags = ("--env", "GREETING=hi", "--env", f"GATE={tmp_path}/gate")
    assert "jobs launch" in any_server.json("launch", tmp_path / "two.yaml", status=2)["error"]["message"]
    failed = any_server.json("jobs", "launch", "-y", tmp_path / "two.yaml", *flags, status=100)
    assert any_server.until_state(failed["stages"][1]["name"], "cancelled")["attempts"] == []

    (tmp_path / "gate").touch()
    any_server.json("retry", failed["name"])
    whole = any_server.json("wait", failed["name"])
    first, second = whole["stages"]
    assert [each["provider"] for each in whole["attempts"]] == ["gcp", "gcp", "azure"]
    assert first["ended_at"] < second["attempts"][0]["started_at"]
    assert Decimal(whole["cost"]["accrued"]) == Decimal(first["cost"]["accrued"]) + Decimal(second["cost"]["accrued"])
    log = any_server.cli("jobs", "logs", "-n", "two").stdout
    assert log.index("one hi\n") < log.index("two 2\n")


def test_managed_jobs_by_id_and_by_name(server):
    launch = ("jobs", "launch", "-y", "-d", "--gpus", "A100:8", "--use-spot")
    first = server.json(*launch, "-n", "by-id", "seq 9; sleep 600")
    second = server.json(*launch, "-n", "by-name", "sleep 600")
    assert {first["id"], second["id"]} == {job["id"] for job in server.json("jobs", "queue", "--skip-finished")}
    server.until_log(first["name"], "9\n")
    assert "9\n" in server.cli("jobs", "logs", first["id"], "--no-follow", "--tail", "2").stdout
    assert server.cli("jobs", "logs", first["id"], "--status").returncode == 101
    assert server.json("jobs", "cancel", "-y", first["id"])["state"] == "cancelled"
    assert [job["name"] for job in server.json("jobs", "cancel", "-y", "-n", "by-name")] == [second["name"]]
    assert server.cli("jobs", "logs", "-n", "by-name").returncode == 103
    assert server.cli("jobs", "logs", "-n", "never").returncode == 102


def test_a_sweep_from_python_shares_one_experiment(server):
    code = """
import sys, time, skyfare
assert not {"django", "pydantic", "boto3", "google", "azure"} & set(sys.modules)
task = skyfare.Task(run="echo rate $RATE", resources=skyfare.Resources(accelerators="A100:8"))
runs = skyfare.sweep(task, [{"envs": {"RATE": rate}} for rate in (0.1, 0.2)], experiment="swept", cloud="cheapest")
print([line for run in runs for line in "".join(run.follow()).splitlines() if line.startswith("rate")])
while any(not each["ended_at"] for run in runs for each in run.refresh().json["attempts"]):
    time.sleep(0.1)  # so short a job may accrue nothing until its machine is gone
print([row["key"] for row in skyfare.costs("experiment", experiment="swept")], "django" in sys.modules)"""
    printed = subprocess.check_output([sys.executable, "-c", code], env=server.env, text=True)
    assert printed == "['rate 0.1', 'rate 0.2']\n['swept'] False\n"


def test_a_terminal_is_asked_with_the_whole_jobs_price_and_ctrl_c_detaches(server):
    ours, theirs = pty.openpty()
    command = [sys.executable, "-m", "skyfare", "launch", "--gpus", "A100:8", "--num-nodes", "2", "echo up; sleep 600"]
    command = ["env", "--default-signal=INT", *command]  # tests that run in the background inherit it ignored
    with ExitStack() as stack:
        cli = stack.enter_context(subprocess.Popen(command, env=server.env, stdin=theirs, stdout=theirs, stderr=theirs))
        stack.callback(cli.kill)

        def until(text, seen=b""):
            while text not in seen:
                seen += os.read(ours, 1024)

        until(b"Launch at $28.18/hr for the whole job? [Y/n]")
        os.write(ours, b"\n")
        until(b") up")
        cli.send_signal(signal.SIGINT)
        until(b"Detached")
    assert server.get("runs/")["results"][0]["state"] in ("starting", "running")


def test_ctrl_c_is_not_lost_while_a_reply_is_closed(server, monkeypatch):
    def interrupted(_):
        monkeypatch.undo()
        raise KeyboardInterrupt

    transport = Transport(server.url, server.token)
    monkeypatch.setattr(http.client.HTTPResponse, "close", interrupted)
    with pytest.raises(KeyboardInterrupt):
        for _ in range(2):
            transport.call("GET", "/api/v1/runs/")


def test_skypilots_other_commands(server, new_server):
    assert {each["provider"] for each in server.json("show-gpus", "A100:8")} == {"aws", "gcp", "azure"}
    assert json.loads(server.cli("api", "status", "-o", "json").stdout)["url"] == server.url
    laptop = new_server()
    assert (
        laptop.json("api", "login", "-e", server.url, "--token", "wrong", status=1)["error"]["code"] == "not_signed_in"
    )
    laptop.json("api", "login", "-e", server.url, "--token", server.token)
    assert laptop.json("api", "info")["url"] == server.url
    assert "no token" in laptop.json("status", env={"SKYFARE_URL": "http://127.0.0.1:1"}, status=1)["error"]["message"]


def test_completion(capsys):
    for words, expected in (
        (["lau"], "launch"),
        (["serve", "upd"], "update"),
        (["jobs", "launch", "--num-j"], "--num-jobs"),
    ):
        main(["completion", "--words", "--", *words])
        assert capsys.readouterr().out.split() == [expected]


def test_the_json_schema_takes_the_public_samples_and_flags_an_unknown_key():
    validator = jsonschema.Draft202012Validator(task_schema())
    for path in shared("tasks").glob("*.yaml"):
        for document in yaml.safe_load_all(path.read_text()):
            validator.validate(document)
    assert not validator.is_valid({"resources": {"acelerators": "A100"}})
