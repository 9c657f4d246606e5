"""The five rules, with processes killed to prove them."""

import json
import os
import re
import signal
import sqlite3
import threading
from contextlib import closing
from decimal import Decimal
from pathlib import Path

import pytest

from skyfare.errors import Refused
from skyfare.local_server import birth
from skyfare.transport import Transport
from tests.databases import PAIRS
from tests.services import eventually


def until_file(path):
    """A job that prints numbered lines until the file exists."""
    return f"i=0; until [ -e {path} ]; do i=$((i+1)); echo line $i; sleep 0.05; done; echo last $i"


def assert_whole(log):
    numbers = [int(n) for n in re.findall(r"^line (\d+)$", log, re.MULTILINE)]
    assert numbers == list(range(1, int(re.search(r"last (\d+)", log)[1]) + 1))


def fault(server, kind, count=1):
    server.post("sandbox/faults/", {"kind": kind, "count": count})


def machines_ever(server, name):
    keys = server.attempts(name, "key")
    with closing(sqlite3.connect(server.home / "sandbox/books.sqlite3", timeout=60)) as books:
        return sum(row in keys for row in books.execute("SELECT key FROM machines"))


@pytest.mark.parametrize("pair", PAIRS)
def test_killing_any_process_loses_no_run_and_leaves_no_node(new_server, pair, tmp_path):
    server = new_server(pair).start()
    server.market()
    name = server.submit(until_file(tmp_path / "done"))
    server.until_log(name, "line 3\n")
    for role in ("web", "short", "long"):
        before = server.pids()[role]
        server.kill(role)
        eventually(lambda role=role, before=before: server.pids().get(role, before) != before)

    # A worker that dies in the middle of a launch call.
    fault(server, "launch-slow")
    second = server.submit("echo once")
    eventually(lambda: server.attempts(second, "launch") not in ([], [("new",)]))
    server.kill("long")
    server.until_ended(second)
    assert machines_ever(server, second) == 1

    # The supervisor, and with it everything else, while the job ends.
    server.kill("supervisor")
    eventually(lambda: server.json("server", "status", status=1)["processes"] == [])
    (tmp_path / "done").touch()
    run = server.start().until_ended(name)
    assert len(run["attempts"]) == 1
    assert_whole(server.log(name))
    assert server.nodes() == []


def test_no_process_outlives_a_supervisor_that_is_killed(new_server):
    server = new_server().start()
    orphans = server.pids()
    server.kill("supervisor")
    eventually(lambda: not any(map(birth, orphans.values())))
    assert server.json("server", "status", status=1)["processes"] == []
    assert not set(server.start().pids().values()) & set(orphans.values())
    replacements = server.pids()
    assert server.json("server", "stop")["processes"] == []
    for pid in [*orphans.values(), *replacements.values()]:
        stat = Path(f"/proc/{pid}/stat")
        assert not stat.exists() or ") Z" in stat.read_text()


def test_a_lost_launch_reply_is_settled_by_the_tag(any_server):
    fault(any_server, "launch-reply-lost")
    run = any_server.until_ended(any_server.submit())
    assert any("no clear answer" in line for line in any_server.history(run["name"]))
    assert len(run["attempts"]) == machines_ever(any_server, run["name"]) == 1


def test_a_launch_that_completes_after_its_cancel_is_terminated(any_server):
    fault(any_server, "launch-slow")
    name = any_server.submit("sleep 600")
    eventually(lambda: any_server.attempts(name, "launch") not in ([], [("new",)]))
    assert any_server.post(f"runs/{name}/cancel/")["state"] == "cancelled"
    eventually(lambda: any_server.attempts(name, "ended_at") != [(None,)])
    assert machines_ever(any_server, name) == 1
    assert any_server.nodes() == []


def test_cost_accrues_until_the_cloud_confirms_termination(any_server):
    fault(any_server, "terminate-fails", 1000)
    name = any_server.submit()
    at_the_end = Decimal(any_server.until_state(name, "succeeded")["cost"]["accrued"])
    eventually(lambda: Decimal(any_server.run(name)["cost"]["accrued"]) > at_the_end)
    assert any_server.run(name)["cost"]["status"] == "accruing"
    assert len(any_server.nodes()) == 1
    fault(any_server, "terminate-fails", 0)
    any_server.until_ended(name)
    assert any_server.nodes() == []


def test_a_superseded_attempt_can_commit_nothing(server):
    name = server.submit("echo up $SKYFARE_ATTEMPT; sleep 600")
    server.until_log(name, "up 1")
    script = (server.home / "sandbox/machines" / server.nodes()[0]["id"] / "boot.sh").read_text()
    agent = Transport(server.url, re.search(r"TOKEN=(\S+)", script)[1])
    part = {"sequence": 99, "files": [], "deleted": [], "chunks": {}}
    agent.call("POST", "/agent/v1/nodes/0/checkpoint", part)
    server.reclaim(name, notice=0)
    server.until_log(name, "up 2")
    for path, body in (("checkpoint", part), ("commands/1/report", {"stage": 4, "exit_code": 0})):
        with pytest.raises(Refused, match="superseded"):
            agent.call("POST", f"/agent/v1/nodes/0/{path}", body)
    assert server.run(name)["ended_at"] is None


def test_a_machine_that_dies_is_lost_and_not_reclaimed(server):
    name = server.submit("echo up; [ $SKYFARE_ATTEMPT = 2 ] || sleep 600")
    server.until_log(name, "up")
    os.kill(server.nodes()[0]["pid"], signal.SIGKILL)
    assert [each["end_reason"] for each in server.until_ended(name)["attempts"]] == ["lost", "succeeded"]


def test_the_sweeper_holds_a_machine_with_no_row_and_removes_one_of_an_ended_attempt(new_server):
    server = new_server().start()
    server.market()
    ended = server.until_ended(server.submit())["name"]
    found = server.python(f"""
        import dataclasses, json
        from jobs.reconciler.machines import boot, sweeper
        from jobs.models import Attempt, Stray
        from providers.registry import provider_for
        attempt = Attempt.objects.get(run__name={ended!r})
        attempt.key = "skyfare-late"
        attempt.save()
        provider, request = provider_for(attempt.offer.account), boot.launch_request(attempt, "none")
        for key, installation in (("skyfare-late", None), ("skyfare-restored", None), ("skyfare-theirs", "other")):
            provider = dataclasses.replace(provider, installation=installation or provider.installation)
            group = dataclasses.replace(request.group, key=key)
            provider.launch(dataclasses.replace(request, group=group, boot_script="sleep 600"))
        sweeper.sweep(attempt.offer.account_id)
        print(json.dumps(dict(Stray.objects.values_list("key", "ours"))))""")
    assert json.loads(found) == {"skyfare-restored": True, "skyfare-theirs": False}
    assert {each["key"] for each in server.nodes()} == {"skyfare-restored", "skyfare-theirs"}


def test_runs_submitted_at_once_get_different_names(any_server):
    any_server.market("aws,us-east-1a,p4d.24xlarge,A100,8,spot,8.23,0")
    names = []
    threads = [threading.Thread(target=lambda: names.append(any_server.submit(name="same"))) for _ in range(6)]
    for thread in threads:
        thread.start()
    for thread in threads:
        thread.join()
    assert len(set(names)) == 6
