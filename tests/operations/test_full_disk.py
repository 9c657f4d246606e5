"""A server whose home is a small disk, which fills."""

import errno
import os
from datetime import timedelta
from types import SimpleNamespace

import pytest
from django.db import connection
from django.utils import timezone

from accounts.models import User
from core import disk
from jobs import pulses
from jobs.clusters import actions as clusters
from jobs.models import LaunchState, Pulse
from jobs.reconciler.machines.calls import call_cloud
from notifications.models import Delivery
from operations import status
from skyfare.errors import Refused
from tests.end_to_end.test_rules import assert_whole, until_file
from tests.jobs.runs.routing.conftest import world  # noqa: F401
from tests.needs import small_disk
from tests.services import eventually

NO_ROOM = """CREATE FUNCTION no_room() RETURNS trigger LANGUAGE plpgsql AS 'BEGIN RAISE disk_full; END';
    CREATE TRIGGER no_room BEFORE INSERT ON jobs_run EXECUTE FUNCTION no_room()"""


def fill(file):
    with pytest.raises(OSError, match=os.strerror(errno.ENOSPC)), file.open("ab", buffering=0) as filler:
        while True:
            filler.write(bytes(2**20))


def test_a_full_disk_stops_new_work_and_purchases_but_not_cancels_and_the_server_recovers(new_server, tmp_path):
    server = new_server(SKYFARE_MIN_FREE_MB="24")
    with small_disk(server.home, 160):
        (tmp_path / "sandbox").mkdir()
        (server.home / "sandbox").symlink_to(tmp_path / "sandbox")  # a cloud keeps its books and machines elsewhere
        try:
            server.start().market()
            talks = server.submit(until_file(tmp_path / "done"))
            unwanted, reclaimed = (server.submit(until_file(tmp_path / "done")) for _ in "ab")
            for name in (talks, unwanted, reclaimed):
                server.until_log(name, "line 3\n")
            assert server.json("server", "status")["disk"] == "low"
            before = server.pids()

            fill(server.home / "filler")
            server.kill("web")
            eventually(lambda: server.pids().get("web", before["web"]) != before["web"])
            fill(server.home / "filler")
            with pytest.raises(Refused, match="nearly full"):
                server.submit()
            said = server.cli("server", "status")
            assert said.returncode == 1 and "can only cancel and terminate" in said.stdout

            server.post(f"runs/{unwanted}/cancel/")
            server.reclaim(reclaimed, notice=0)
            server.until_ended(unwanted, "cancelled")
            held = "No machine is bought for now, because the server's disk is full."
            eventually(lambda: held in server.history(reclaimed))
            eventually(lambda: len(server.nodes()) == 1)

            (server.home / "filler").unlink()
            (tmp_path / "done").touch()
            assert len(server.until_ended(reclaimed)["attempts"]) == 2
            assert len(server.until_ended(talks)["attempts"]) == 1
            assert_whole(server.log(talks))
            assert {**server.pids(), "web": 0} == {**before, "web": 0}
            assert (server.home / "spare").stat().st_size == 32 * 2**20
            assert server.post(f"runs/{server.submit()}/cancel/")["state"] == "cancelled"
        finally:
            server.close()


def test_nothing_is_bought_while_no_web_process_is_up(world, monkeypatch):  # noqa: F811
    monkeypatch.setattr("jobs.reconciler.machines.launches.launch_obstacles", [status.why_nodes_are_unserved])
    pulses.bump(pulses.WEB)
    Pulse.objects.update(at=timezone.now() - timedelta(minutes=2))
    attempt = (run := world.submit()).attempts.get()
    for _ in range(2):
        call_cloud(attempt.pk)
    assert run.attempts.get().launch == LaunchState.NEW
    assert run.events.filter(reason__contains="no web process").count() == 1
    pulses.bump(pulses.WEB)
    call_cloud(attempt.pk)
    assert run.attempts.get().launch == LaunchState.GRANTED


def test_admins_are_warned_beforehand_once_and_again_when_it_gets_worse(db, client, settings, monkeypatch):
    settings.EMAIL_HOST = "localhost"
    admin = User.objects.create_superuser("admin", email="admin@example.com")
    User.objects.create(username="member", email="member@example.com")
    client.force_login(admin)

    def told_with(megabytes):
        monkeypatch.setattr(disk, "shutil", SimpleNamespace(disk_usage=lambda _: SimpleNamespace(free=megabytes << 20)))
        status.warn_of_disk()
        return list(Delivery.objects.values_list("subscription__email", flat=True)), client.get("/runs/").text

    assert told_with(5000)[0] == [] and 'id="disk"' not in told_with(5000)[1]
    assert told_with(1000)[0] == told_with(900)[0] == ["admin@example.com"]
    assert "running low" in told_with(900)[1] and not status.report(admin)["healthy"]
    assert told_with(100)[0] == ["admin@example.com"] * 2


def test_a_launch_that_was_put_off_for_long_is_chosen_afresh(world, monkeypatch):  # noqa: F811
    obstacles = [lambda: "the disk is full"]
    monkeypatch.setattr("jobs.reconciler.machines.launches.launch_obstacles", obstacles)
    run = world.submit(expected_duration="1h", deadline="3h")
    world.settle()
    assert run.attempts.get().offer.market == "spot"
    obstacles.clear()
    world.settle(minutes=115)
    assert world.path(run) == [("azure", "")]


def test_a_stopped_cluster_is_not_started_on_a_full_disk(world, monkeypatch):  # noqa: F811
    cluster = world.cluster("dev")
    clusters.stop(cluster.user, cluster)
    world.settle(minutes=1)
    monkeypatch.setattr(disk, "free", lambda: 0)
    with pytest.raises(Refused, match="nearly full"):
        clusters.start(cluster.user, cluster)


@pytest.mark.postgres
def test_a_full_postgresql_is_reported_buys_nothing_and_is_got_over(world, client, settings, monkeypatch, tmp_path):  # noqa: F811
    def submit():
        reply = client.post("/api/v1/runs/", {"task": run.document, "sandbox": True}, "application/json")
        return reply.status_code, reply.json()["error"]["message"]

    monkeypatch.setattr("jobs.reconciler.machines.launches.launch_obstacles", [status.why_nodes_are_unserved])
    settings.HOME = tmp_path  # or the mark of a full database would refuse later tests' runs
    (tmp_path / "queues").mkdir()
    pulses.bump(pulses.WEB)
    attempt = (run := world.submit()).attempts.get()
    client.force_login(run.user)
    with connection.cursor() as cursor:
        cursor.execute(NO_ROOM)
        try:
            assert submit() == (503, disk.DATABASE_WARNING)
        finally:
            cursor.execute("DROP FUNCTION no_room CASCADE")
    assert submit() == (409, disk.DATABASE_WARNING)
    assert client.get("/healthz").json()["disk"] == "database full"
    assert "database is full" in client.get("/runs/").text
    call_cloud(attempt.pk)
    assert run.attempts.get().launch == LaunchState.NEW

    monkeypatch.setattr(disk, "DATABASE_FULL_SECONDS", 0)
    call_cloud(attempt.pk)
    assert run.attempts.get().launch == LaunchState.GRANTED and world.submit()
