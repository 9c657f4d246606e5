"""A real server and sshd, with the sandbox for a cloud."""

import getpass
import subprocess
import sys
from decimal import Decimal

import asyncssh

from tests.needs import ROOT
from tests.servers import HELD
from tests.services import eventually, free_port
from tests.standins.sshd import sshd

EXAMPLE = ROOT / "examples/quickstart"
# The first attempt saves at step 20, and is held at step 30 until it is told to move.
TRAIN = f"""if [ $SKYFARE_ATTEMPT = 1 ]; then STEPS=20 python3 train.py | grep ^step; export PYTHONPATH={HELD}; fi
STEPS=40 python3 train.py"""


def test_a_job_bursts_from_a_full_pool_comes_home_and_ends_with_the_same_weights(new_server, tmp_path):
    key, port = asyncssh.generate_private_key("ssh-ed25519"), free_port()
    key.write_private_key(tmp_path / "key")
    key.write_public_key(tmp_path / "authorized_keys")
    server = new_server(HOME=str(tmp_path)).start()
    server.market("aws,us-east-1a,m5.large,,0,on-demand,3.60,5")
    with sshd(tmp_path, port):
        host = ["--host", f"{getpass.getuser()}@127.0.0.1:{port}", "--key", tmp_path / "key", "--rate", "7.20"]
        settings = ["--set", f"folder={tmp_path}/jobs", "--set", f"python={sys.executable}"]
        assert server.json("clouds", "connect", "ssh", "--name", "lab", *host, *settings)["ok"]
        server.sql("UPDATE providers_cloudaccount SET in_sandbox = true WHERE name = 'lab'")
        ((cores,),) = server.sql("SELECT max(cpus) FROM pricing_offer WHERE provider = 'ssh'")
        wait = f"until [ -e {tmp_path}/done ]; do sleep 0.2; done"
        filler = server.submit(wait, resources={"infra": "ssh/lab", "cpus": int(cores)}, fallback=None)

        task = server.task_file(workdir=str(EXAMPLE), run=TRAIN)
        printed = server.cli("launch", "--sandbox", "--detach", task).stdout
        assert "This is a cloud, which bills for it: your own machines have no room" in printed
        name = printed.rpartition("Run: ")[2].strip()
        server.until_log(name, "step 30 ")
        (tmp_path / "done").touch()
        run, _ = server.until_ended(name), server.until_ended(filler)
        eventually(lambda: not server.nodes())

    alone = subprocess.check_output(
        [sys.executable, EXAMPLE / "train.py"], cwd=tmp_path, env={"STEPS": "40"}, text=True
    )
    log = server.log(name).splitlines()
    assert [line for line in log if line.startswith(("step", "weights"))] == alone.splitlines()
    assert "resumed from step 30" in log
    out, home = run["attempts"]
    assert [(each["provider"], each["end_reason"]) for each in (out, home)] == [("aws", "moved"), ("ssh", "succeeded")]
    assert (run["cost"]["accrued"], run["cost"]["internal"]) == (out["cost"]["accrued"], home["cost"]["internal"])
    assert Decimal(run["cost"]["accrued"]) > 0 < Decimal(run["cost"]["internal"])
    assert run["simulated"] and not server.get("costs/", simulated=False)["rows"]
    assert not server.get("offers/")["results"]
