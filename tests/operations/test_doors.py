"""Limits hold however a request arrives, and one caller's flood leaves room for the others."""

import asyncio
import json
import threading
import urllib.request

import pytest

from accounts.models import User
from accounts.tokens import create_token
from operations import lanes
from skyfare.errors import BadInput, TooLarge
from skyfare.spec import Task
from skyfare.spec.files import TaskFile
from tests.operations.test_guards import TASK, member, post  # noqa: F401


@pytest.mark.parametrize(
    ("task", "words"),
    [
        ({"run": "#" * 2**21}, "run: A task may take 1 MB at most"),
        ({"config": [[]] * 30_000}, "config: A task may hold 20,000 values"),
        ({"config": json.loads("[" * 34 + "]" * 34)}, "config: This is nested more than 32 deep"),
        ({"envs": {"A": "a" * 10**5}, "file_mounts": {"/" + "$A" * 10**4: "s3://b"}}, "file_mounts: A task may take"),
    ],
    ids=["text", "values", "depth", "variables"],
)
def test_a_task_sent_as_an_object_has_a_files_limits(db, post, task, words):  # noqa: F811
    reply = post({"task": {**TASK, **task}})
    assert reply.status_code == 400 and words in reply.json()["error"]["message"]


def test_aliases_and_variables_count_at_their_expanded_size():
    with pytest.raises(BadInput, match=r"line 2: config: A task may take 1 MB at most"):
        TaskFile.parse(f"run: &a {'a' * 10**4}\nconfig: [{'*a, ' * 2000}]")
    with pytest.raises(BadInput, match=r"workdir: A task may take 1 MB at most"):
        Task(envs={"A": "a" * 10**5}, workdir="$A" * 10**4).expanded()


def test_very_many_values_are_refused_before_they_are_parsed(db, post, monkeypatch):  # noqa: F811
    monkeypatch.setattr("api.parsers.json", None)
    reply = post('{"task": {"config": [' + "[]," * 10**6 + "[]]}}")
    assert (reply.status_code, reply.json()["error"]["code"]) == (413, "too_large")


def test_an_oversized_request_gets_a_413_that_its_sender_can_read(server):
    body = bytes(40 * 2**20)
    with pytest.raises(TooLarge, match="32 MB at most"):
        server.transport.send("POST", "/api/v1/runs/", body, {"Content-Type": "application/json"})
    with pytest.raises(urllib.error.HTTPError) as refused:  # a form, from a client that closes its connection
        urllib.request.urlopen(f"{server.url}/sign-in/", body)
    with refused.value as page:
        assert page.code == 413 and b"32 MB at most" in page.read()


async def ask(app, path, token, size=0):
    sent = []

    async def receive():
        return {"type": "http.request", "body": bytes(size)}

    async def send(message):
        sent.append(message)

    headers = [(b"authorization", token), (b"content-length", b"%d" % size)]
    scope = {"type": "http", "method": "POST", "path": path, "query_string": b"", "http_version": "1.1"}
    await app({**scope, "headers": headers}, receive, send)
    return sent[0]["status"]


@pytest.mark.parametrize(
    ("path", "size"), [("/api/v1/runs/", 0), ("/agent/v1/nodes/0/commands/1/log", 2**19)], ids=["launches", "log"]
)
def test_a_flood_that_fills_its_lane_keeps_nobody_else_waiting(monkeypatch, path, size):
    monkeypatch.setenv("SKYFARE_LANE_REQUESTS", "20")
    over = threading.Event()

    def views(environ, begin):
        if environ["HTTP_AUTHORIZATION"] == "flooder":
            over.wait()
        begin("200 OK", [])
        yield b""

    async def flood():
        app = lanes.in_lanes(views)
        queue = asyncio.gather(*(ask(app, path, b"flooder", size) for _ in range(20)))
        await asyncio.sleep(0)
        try:
            assert await ask(app, path, b"flooder", size) == 503
            assert await asyncio.wait_for(ask(app, path, b"another"), 60) == 200
        finally:
            over.set()
        assert await queue == [200] * 20

    asyncio.run(flood())


def test_a_flood_through_many_tokens_gets_one_users_share():
    over, tokens = threading.Event(), [b"flooder %d" % number for number in range(4)]

    def views(environ, begin):
        user = environ["asgi.scope"][lanes.USER] = environ["HTTP_AUTHORIZATION"].split()[0]
        if user == "flooder":
            over.wait()
        begin("200 OK", [])
        yield b""

    async def flood():
        app = lanes.in_lanes(views)
        over.set()
        await asyncio.gather(*(ask(app, "/api/v1/runs/", token) for token in tokens))
        over.clear()
        queue = asyncio.gather(*(ask(app, "/api/v1/runs/", token) for token in tokens * 5))
        await asyncio.sleep(0)
        try:
            assert await asyncio.wait_for(ask(app, "/api/v1/runs/", b"another"), 60) == 200
        finally:
            over.set()
        assert await queue == [200] * 20

    asyncio.run(flood())


def test_the_lanes_are_told_whose_a_token_or_a_session_is(db, client):
    user, by_token, by_session, by_nobody = User.objects.create(username="ada"), {}, {}, {}
    client.get("/runs/", **{"asgi.scope": by_nobody})
    token = create_token(user, "laptop")
    client.get("/api/v1/runs/", headers={"Authorization": f"Bearer {token}"}, **{"asgi.scope": by_token})
    client.force_login(user)
    client.get("/runs/", **{"asgi.scope": by_session})
    assert by_token == by_session == {lanes.USER: user.pk} and by_nobody == {}
