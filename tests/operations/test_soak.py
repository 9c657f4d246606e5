"""Real processes under random kills. SKYFARE_TEST_SOAK_RUNS=200 gives the full size."""

import contextlib
import os
import random
import re
import resource
import sqlite3
import time

import pytest

from skyfare.errors import SkyfareError
from tests.databases import PAIRS
from tests.end_to_end.test_rules import assert_whole, until_file
from tests.services import eventually, new_postgres, new_redis

RUNS = int(os.environ.get("SKYFARE_TEST_SOAK_RUNS", 8))
AT_ONCE = 12
LINES = 30
# Saves its place on a notice, so that each line is printed once whatever happens.
JOB = f"""exec python3 -S -c '
import os, signal, time
path, stop = os.environ["SKYFARE_CHECKPOINT_DIR"] + "/n", []
signal.signal(signal.SIGTERM, lambda *_: stop.append(1))
n = int(open(path).read()) if os.path.exists(path) else 0
print("attempt", os.environ["SKYFARE_ATTEMPT"], "from", n)
while n < {LINES} and not stop:
    n += 1
    print("line", os.environ["SKYFARE_ATTEMPT"], n)
    time.sleep(0.1)
open(path, "w").write(str(n))
'"""


@pytest.mark.timeout(300 + 6 * RUNS)
@pytest.mark.parametrize("pair", PAIRS)
def test_every_run_finishes_once_with_a_whole_log_whatever_is_killed(new_server, pair, request):
    services, environment, chance = [], {}, random.Random(pair)
    if pair != PAIRS[0]:
        services = [new_postgres(), new_redis()]  # its own, since it restarts them
        for service in services:
            request.addfinalizer(service.close)
        environment = {"DATABASE_URL": services[0].new_database(), "REDIS_URL": services[1].new_database()}
    server = new_server(**environment).start()
    server.market()
    names, harms = [], []

    def under_way():
        return [run for run in server.get("runs/", limit=500)["results"] if not run["ended_at"]]

    while len(names) < RUNS or harms:
        harms = harms or chance.sample(["web", "short", "long", *services], 3 + len(services))
        for _ in range(min(3, RUNS - len(names), AT_ONCE - len(under_way()))):
            task = {"resources": {"gpus": "A100:8"}, "fallback": "auto-upgrade", "run": JOB}
            headers = {"Idempotency-Key": str(len(names))}
            names.append(server.transport.call("POST", "/api/v1/runs/", {"task": task}, headers=headers)["name"])
        time.sleep(chance.uniform(0.5, 3))
        for run in under_way():
            if run["state"] == "running" and len(run["attempts"]) < 3 and chance.random() < 0.4:
                with contextlib.suppress(SkyfareError):
                    server.reclaim(run["name"], notice=120)
        harm = harms.pop()
        if harm in services:
            harm.stop()
            harm.start()
        else:
            with contextlib.suppress(ProcessLookupError):
                server.kill(harm)

    moves = 0
    for name in names:
        run, log = server.until_ended(name, seconds=200), server.log(name)
        assert log.count("[skyfare] The job finished") == 1
        assert [int(n) for n in re.findall(r"^line \d+ (\d+)$", log, re.MULTILINE)] == list(range(1, LINES + 1)), log
        moves += len(run["attempts"]) - 1
    print(f"{len(names)} runs, {moves} moves")
    assert len(server.get("runs/", limit=500)["results"]) == RUNS
    eventually(lambda: server.nodes() == [])


def test_a_server_that_was_down_for_an_hour_kills_no_job_and_loses_no_log(new_server, tmp_path):
    server = new_server(SKYFARE_SILENCE_SECONDS="600").start()
    name = server.submit(until_file(tmp_path / "done"))
    server.until_log(name, "line 3\n")
    server.json("server", "stop")
    server.python("""
        from datetime import timedelta
        from django.apps import apps
        from django.db.models import DateTimeField, F
        for model in [*apps.get_app_config("jobs").get_models(), *apps.get_app_config("pricing").get_models()]:
            times = [field.name for field in model._meta.fields if isinstance(field, DateTimeField)]
            if times:
                model.objects.update(**{name: F(name) - timedelta(hours=1) for name in times})""")
    server.start()
    before = len(server.log(name))
    eventually(lambda: len(server.log(name)) > before + 200)
    (tmp_path / "done").touch()
    assert len(server.until_ended(name)["attempts"]) == 1
    assert_whole(server.log(name))


def test_a_full_disk_refuses_new_work_and_corrupts_nothing(new_server, tmp_path):
    server = new_server().start()
    name = server.submit(until_file(tmp_path / "done"))
    server.until_log(name, "line 3\n")

    def limit_files(size):
        for role, pid in server.pids().items():
            if role != "supervisor":
                resource.prlimit(pid, resource.RLIMIT_FSIZE, (size, resource.RLIM_INFINITY))

    limit_files(0)  # every write now fails, as on a disk with no room at all
    assert "disk is full" in server.json("launch", "--gpus", "A100:8", "true", status=1)["error"]["message"]
    time.sleep(2)
    limit_files(resource.RLIM_INFINITY)
    (tmp_path / "done").touch()
    assert len(server.until_ended(name)["attempts"]) == 1
    assert_whole(server.log(name))
    assert [run["name"] for run in server.get("runs/")["results"]] == [name]
    with contextlib.closing(sqlite3.connect(server.home / "skyfare.sqlite3")) as database:
        assert database.execute("PRAGMA integrity_check").fetchall() == [("ok",)]
