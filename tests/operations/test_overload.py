"""A server that is behind costs a run time, and never its work."""

import asyncio
import threading
from collections import Counter
from contextlib import closing
from datetime import timedelta

import pytest
from django.db import connection
from django.utils import timezone

from accounts.tokens import digest
from bench.kit import services
from jobs import heartbeats, pacing, pulses, scheduling
from jobs.locks import locked
from jobs.models import Attempt, EndReason, Node, Phase, Run
from jobs.reconciler.machines.calls import call_cloud
from jobs.reconciler.step import reconcile
from jobs.runs.ending import release, relocate
from operations import lanes, long_polls
from tests.jobs.runs.routing.conftest import world  # noqa: F401
from tests.needs import program
from tests.services import eventually


async def answer(app, method, path):
    sent = []

    async def receive():
        return {"type": "http.request"}

    async def send(message):
        sent.append(message)

    scope = {"type": "http", "method": method, "path": path, "query_string": b"", "http_version": "1.1", "headers": []}
    await app(scope, receive, send)
    return sent[0]["status"]


def test_notices_orders_and_saves_pass_a_full_queue_of_other_calls_and_the_queue_is_made_known(monkeypatch):
    monkeypatch.setenv("SKYFARE_LANE_REQUESTS", "10")
    monkeypatch.setattr(long_polls, "BEHIND_SECONDS", 0)
    monkeypatch.setattr(lanes, "watcher", watcher := long_polls.Watcher())
    monkeypatch.setattr(pulses, "changed_since", lambda _: [])
    monkeypatch.setattr(pulses, "last_at", lambda _: None)
    monkeypatch.setattr(pacing, "fleet_size", lambda: 1)
    cleared, behind = threading.Event(), threading.Event()
    monkeypatch.setattr(pulses, "bump", lambda key: key == pulses.BEHIND and behind.set())
    stuck = [("POST", "/agent/v1/restore"), ("GET", "/store/checkpoints/1/a/b")]
    urgent = [
        ("POST", "/agent/v1/notice"),
        ("GET", "/agent/v1/nodes/0/orders"),
        ("GET", "/agent/v1/nodes/0/checkpoint-slots"),
        ("PUT", "/store/checkpoints/1/a/part-0.json"),
        ("POST", "/agent/v1/nodes/0/checkpoint"),
        ("POST", "/agent/v1/nodes/0/commands/1/mounts/2/uploads"),
    ]

    def views(environ, begin):
        if (environ["REQUEST_METHOD"], environ["PATH_INFO"]) in stuck:
            cleared.wait()
        begin("200 OK", [])
        yield b""

    async def wave():
        app, watching = lanes.in_lanes(views), asyncio.create_task(watcher.run())
        queue = asyncio.gather(*(answer(app, *each) for each in stuck * 10))
        await asyncio.sleep(0)
        try:
            assert [await answer(app, *each) for each in stuck] == [503, 503]
            assert [await answer(app, *each) for each in urgent] == [200] * len(urgent)
            assert await asyncio.to_thread(behind.wait, 60)
        finally:
            cleared.set()
            watching.cancel()
        assert await queue == [200] * 20 and not watcher.backlogs

    asyncio.run(wave())


@pytest.fixture
def moving(world):  # noqa: F811
    """An attempt that has been given two minutes to save, and whose node has not asked for its orders since."""
    run = world.submit()
    world.settle()
    with locked(run.pk) as run:
        relocate(run, attempt := run.attempts.get(), EndReason.MOVED, "Moving.", 120)
    Attempt.objects.filter(pk=attempt.pk).update(token_digest=digest("node_token"))
    return attempt


def phase_after(world, attempt, seconds, *, behind):  # noqa: F811
    world.clock.shift(seconds)
    if behind:
        pulses.bump(pulses.BEHIND)
    reconcile(attempt.run_id)
    attempt.refresh_from_db()
    return attempt.phase


def test_a_notice_does_not_run_out_while_the_server_is_behind(world, moving, client):  # noqa: F811
    assert phase_after(world, moving, 300, behind=True) == Phase.DRAINING
    assert not moving.run.attempts.filter(phase=Phase.LIVE, nodes__executions__isnull=False).exists()
    world.clock.shift(100)
    pulses.bump(pulses.BEHIND)
    orders = client.get("/agent/v1/nodes/0/orders", headers={"Authorization": "Bearer node_token"}).json()
    assert orders["notice"] == 120
    assert phase_after(world, moving, 119, behind=False) == Phase.DRAINING
    assert phase_after(world, moving, 1, behind=False) == Phase.RELEASED


def test_a_notice_runs_out_on_time_on_a_server_that_keeps_up(world, moving):  # noqa: F811
    assert phase_after(world, moving, 0, behind=True) == Phase.DRAINING
    assert phase_after(world, moving, 120, behind=False) == Phase.RELEASED


def test_a_machine_that_hangs_is_given_up_however_long_the_server_is_behind(world, moving):  # noqa: F811
    told_at = timezone.now()
    while phase_after(world, moving, 100, behind=True) == Phase.DRAINING:
        assert timezone.now() < told_at + timedelta(minutes=15)
    assert timezone.now() == told_at + timedelta(minutes=15)


def test_nodes_call_less_often_while_the_server_is_behind(world, monkeypatch):  # noqa: F811
    world.submit(num_nodes=2)
    world.settle()
    monkeypatch.setattr(pacing, "_slowdown", 1)

    def pause():
        monkeypatch.setattr(pacing, "_fleet", (float("-inf"), 0))
        return pacing.log_seconds()

    usual = pause()
    pulses.bump(pulses.BEHIND)
    assert pause() == 4 * usual > 0
    world.clock.shift(30)
    assert pause() == usual


def test_a_job_is_moved_to_a_cheaper_offer_only_once_the_server_has_caught_up(world):  # noqa: F811
    world.market("aws,us-east-1a,p4d.24xlarge,A100,8,spot,20.00,5")
    run = world.submit(expected_duration="20h")
    world.settle()
    world.report(run, 1, 1000)
    world.market("aws,us-east-1a,p4d.24xlarge,A100,8,spot,20.00,5", "aws,us-east-1b,p4d.24xlarge,A100,8,spot,5.00,5")
    world.clock.shift(timedelta(hours=1))
    pulses.bump(pulses.BEHIND)
    world.settle(seconds=1)
    assert world.path(run) == [("aws", "")]
    world.settle(minutes=1)
    assert world.path(run) == [("aws", "moved"), ("aws", "")]


def test_a_server_that_is_behind_gives_its_queues_longer_before_it_sends_a_row_again(world, monkeypatch):  # noqa: F811
    run, sent = world.submit(), []
    world.settle()
    monkeypatch.setattr(scheduling, "send", lambda task, queue, pk: sent.append((task, pk)))
    Run.objects.update(due_at=timezone.now())
    pulses.bump(pulses.BEHIND)
    scheduling.send_due()
    assert ("reconcile", run.pk) not in sent
    world.clock.shift(scheduling.RESEND_AFTER)
    scheduling.send_due()
    assert ("reconcile", run.pk) in sent


@pytest.mark.parametrize("limits", [{}, {"max_cost": 1000}])
def test_machines_that_come_while_the_job_saves_cost_a_step_only_under_a_limit(world, limits):  # noqa: F811
    run = world.submit(limits=limits)
    world.settle()
    with locked(run.pk) as run:
        relocate(run, run.attempts.get(), EndReason.RECLAIMED, "Reclaimed.", 120)
    reconcile(run.pk)
    call_cloud(run.attempts.get(phase=Phase.LIVE).pk)
    run.refresh_from_db()
    assert len(world.path(run)) == 2
    assert (run.due_at == timezone.now()) == bool(limits)


def test_nodes_that_connect_together_spread_their_heartbeats_and_keep_their_pace(world):  # noqa: F811
    first = {node: pacing.until_heartbeat(node, 100) for node in range(1000)}
    in_each_tenth = Counter(seconds // 10 for seconds in first.values())
    assert sorted(in_each_tenth) == [*range(10)] and max(in_each_tenth.values()) < 105
    node = max(first, key=first.get)
    world.clock.shift(first[node] + 0.5)
    assert pacing.until_heartbeat(node, 100) == pytest.approx(99.5, abs=0.01)


def test_a_large_fleets_heartbeats_are_one_read_each_and_one_write_together(
    world,  # noqa: F811
    client,
    monkeypatch,
    django_assert_num_queries,
):
    monkeypatch.setattr(heartbeats, "heartbeat_seconds", lambda: 100)
    runs = [world.submit() for _ in range(3)]
    world.settle()
    for run in runs:
        run.attempts.update(token_digest=digest(f"node_{run.pk}"))
    Node.objects.update(silent_at=timezone.now() + timedelta(seconds=50))
    with django_assert_num_queries(3):
        for run in runs:
            assert client.get("/agent/v1/nodes/0/orders", headers={"Authorization": f"Bearer node_{run.pk}"}).json()
    with locked(runs[0].pk) as run:
        release(run, run.attempts.get())
    with django_assert_num_queries(1):
        heartbeats.write()
    overdue = Node.objects.order_by("attempt__run").values_list("silent_at", flat=True)
    assert list(overdue) == [None, *[timezone.now() + timedelta(seconds=151)] * 2]


@pytest.mark.postgres
def test_a_long_poll_ends_by_redis_alone_and_by_the_database_once_redis_is_gone(
    transactional_db, settings, monkeypatch
):
    program("redis-server")
    monkeypatch.setattr(long_polls, "LISTENING_LOOK_SECONDS", float("inf"))
    watcher = long_polls.Watcher()

    def bump():
        pulses.bump("run:1")
        connection.close()

    async def poll(seen):
        waiting = asyncio.create_task(watcher.wait("run:1", seen, 3600))
        await asyncio.to_thread(bump)
        await asyncio.wait_for(waiting, 60)

    async def follow(redis):
        watching = asyncio.create_task(watcher.run())
        await asyncio.to_thread(eventually, lambda: watcher.listening)
        await poll(0)
        await asyncio.wait_for(watcher.wait("run:1", 0, 3600), 60)  # it was announced before this began to wait
        redis.stop()
        await poll(1)
        watching.cancel()

    with closing(services.Redis()) as redis:
        settings.REDIS_URL = redis.new_database()
        asyncio.run(follow(redis))
    watcher._thread.submit(lambda: connection.close()).result()
