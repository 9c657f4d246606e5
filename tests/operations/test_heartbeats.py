"""The calls of a large fleet that the web process answers by itself."""

import asyncio
import json

import pytest

from jobs import heartbeats, pacing, pulses
from operations import long_polls, pauses


@pytest.fixture
def watcher(monkeypatch):
    watcher = long_polls.Watcher()
    for module in (long_polls, pauses):
        monkeypatch.setattr(module, "watcher", watcher)
    return watcher


async def get(app, path, query=b"", token=b"a"):
    sent = []

    async def send(message):
        sent.append(message)

    scope = {"method": "GET", "path": path, "query_string": query, "headers": [(b"authorization", token)]}
    await app(scope, None, send)
    return sent


class Node:
    """Its orders never change by themselves, and each request runs out at once."""

    def __init__(self):
        self.views, self.app = 0, long_polls.with_long_polls(self.view)

    async def view(self, scope, receive, send):
        self.views += 1
        headers = [(long_polls.HOLD, b"run:1 5 0"), (long_polls.NODE, b"12")]
        await send({"type": "http.response.start", "status": 204, "headers": headers})
        await send({"type": "http.response.body"})

    async def reaches_its_view(self, query=b"version=1", **options):
        before, (start, _) = self.views, await get(self.app, "/agent/v1/nodes/0/orders", query, **options)
        assert (start["status"], start["headers"]) == (204, [])
        return self.views > before


@pytest.fixture
def node(watcher, monkeypatch):
    watcher.cycle = 120
    monkeypatch.setattr(pacing, "until_heartbeat", lambda *_: 0)
    monkeypatch.setattr(heartbeats, "unwritten", [])
    monkeypatch.setattr(long_polls, "REPEAT_WITHIN", 3600)
    node = Node()
    with asyncio.Runner() as runner:
        yield lambda *given, **options: runner.run(node.reaches_its_view(*given, **options))


def test_four_heartbeats_in_five_need_no_view_and_still_count(node):
    assert [node() for _ in range(7)] == [True, False, False, False, False, True, False]
    assert heartbeats.unwritten == [12] * 5


def test_another_token_or_version_is_no_repeat(node):
    assert [node(), node(token=b"b"), node(b"version=2"), node()] == [True, True, True, False]


def test_a_pulse_between_two_requests_ends_the_second_and_the_third_gets_its_orders(node, watcher, monkeypatch):
    node()
    watcher._heard({"run:1": 6})
    monkeypatch.setattr(pacing, "until_heartbeat", lambda *_: 3600)
    assert [node(), node()] == [False, True]


def test_a_node_that_comes_back_late_is_no_repeat(node, monkeypatch):
    monkeypatch.setattr(long_polls, "REPEAT_WITHIN", 0)
    assert [node(), node()] == [True, True]


def test_a_small_fleets_heartbeats_all_reach_their_view(node, watcher):
    watcher.cycle = 3
    assert [node(), node()] == [True, True]


def test_routine_calls_are_put_off_only_while_the_server_is_behind(db, watcher, monkeypatch):
    monkeypatch.setattr(pacing, "fleet_size", lambda: 10_000)

    def pause():
        watcher._written_at = float("-inf")
        watcher._write()
        return json.loads(asyncio.run(get(pauses.with_pauses(None), pauses.PATH))[1]["body"])["seconds"]

    assert (pause(), watcher.cycle) == (0, 120)
    pulses.bump(pulses.BEHIND)
    assert 150 <= pause() <= 300
