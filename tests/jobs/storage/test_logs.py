"""Where a log's bytes go, and what is kept of one that passes its run's limit."""

from types import SimpleNamespace
from unittest.mock import Mock
from urllib.parse import urlencode

import pytest
from django.db.models import Sum

from bench.checkpoints import rig
from core import disk
from jobs.models import LogChunk
from jobs.storage import log_lines, logs
from providers.stores import DiskStore, disk_store
from skyfare.agent import command as agent
from skyfare.errors import Refused

PIECE = 2**18


@pytest.fixture
def node(db, client, settings, tmp_path, django_capture_on_commit_callbacks):
    """Sends a command's output as an agent does."""
    settings.HOME, settings.LOG_MB = tmp_path, 2

    class Node:
        run = rig.new_run()
        headers = {"Authorization": f"Bearer {rig.new_attempt(run)}"}

        def command(self, number=1):
            command = self.run.commands.get_or_create(number=number, defaults={"document": {}})[0]
            command.executions.get_or_create(node=self.run.attempts.get().nodes.get())
            return command

        def send(self, data, offset, number=1, **query):
            asked = urlencode({"offset": offset, **query})
            path = f"/agent/v1/nodes/0/commands/{self.command(number).number}/log?{asked}"
            with django_capture_on_commit_callbacks(execute=True):
                return client.post(path, data, "application/octet-stream", headers=self.headers).status_code

        def stream(self, text, number=1):
            for offset in range(0, len(text), PIECE):
                assert self.send(text[offset : offset + PIECE], offset, number) == 200

    return Node()


def numbered(count):
    return b"".join(b"line %07d %s\n" % (number, b"." * 986) for number in range(count))


def whole(command):
    text, offset = b"", 0
    while (page := logs.page(command, offset)).data:
        text, offset = text + page.data, page.end
    assert offset == command.log_size
    return text


def stored():
    return sum(item.size for item in disk_store().items("logs"))


def test_large_pieces_skip_the_database_and_read_in_order_with_small_ones(node):
    pieces, offset = [b"small\n", numbered(100), b"between\n", b"them\n", numbered(200), b"last\n"], 0
    for piece in pieces:
        assert node.send(piece, offset) == node.send(piece, offset) == 200
        offset += len(piece)
    assert LogChunk.objects.filter(key="").aggregate(size=Sum("size"))["size"] == 24 and stored() == 300_000
    assert whole(node.command()) == b"".join(pieces)
    node.run.commands.update(ended_at=node.run.created_at)
    logs.archive()
    assert whole(node.command()) == b"".join(pieces) and stored() == offset


def test_past_the_limit_the_middle_goes_and_every_reader_crosses_the_hole(node, client):
    node.stream(text := numbered(6400))
    command = node.command()
    head, remark, tail = whole(command).replace(b"\n[skyfare] ", b"\0").replace(b"its end.\n", b"\0").split(b"\0")
    assert text.startswith(head) and text.endswith(tail) and min(len(head), len(tail)) > 600_000
    assert b"are left out here. A run keeps 2 MB of log" in remark
    assert stored() == len(head) + len(tail) <= 2 * 10**6 + logs.SEGMENT_BYTES

    forwards, offset = [], 0
    while (window := log_lines.after(command, offset)).lines:
        forwards, offset = forwards + [line.text for line in window.lines], window.end
    backwards = []
    while offset:
        window = log_lines.before(command, offset)
        backwards, offset = [line.text for line in window.lines] + backwards, window.start
    assert forwards == whole(command).decode().replace("\n[", "\n\n[").splitlines()
    assert backwards[0] == forwards[0] and backwards[-1] == forwards[-1] and any("left out" in x for x in backwards)
    assert [line.offset for line in log_lines.search(command, "line 0006399").lines] == [6399 * 1000]

    node.run.team.members.add(node.run.user)
    client.force_login(node.run.user)
    reply = client.get(f"/api/v1/runs/{node.run}/logs/", {"offset": len(head)})
    assert b"left out" in reply.content[:100] and int(reply["Log-Offset"]) > len(text) - len(tail)


def test_the_jobs_of_a_cluster_share_the_limit_and_the_longest_gives_way(node):
    node.stream(short := numbered(500), number=1)
    node.stream(numbered(3200), number=2)
    assert whole(node.command(1)) == short and b"left out" in whole(node.command(2)) and stored() < 2.1 * 10**6


def test_very_many_short_jobs_keep_to_the_limit_and_the_oldest_lose_their_logs(node, settings):
    settings.LOG_MB = 0.5
    for number in range(1, 21):
        node.stream(numbered(70), number)
        node.run.commands.update(ended_at=node.run.created_at)
        assert LogChunk.objects.aggregate(size=Sum("size"))["size"] <= 500_000
    assert whole(node.command(1)).startswith(b"[skyfare] 70 kB of output are left out here.") and stored() <= 500_000
    assert [whole(node.command(number)) for number in range(15, 21)] == [numbered(70)] * 6


@pytest.fixture
def full_disk(monkeypatch):
    monkeypatch.setattr(disk, "free", lambda: 0)
    monkeypatch.setattr(DiskStore, "put", Mock(side_effect=OSError))


def test_a_full_disk_takes_only_a_finished_jobs_last_words(node, full_disk):
    assert node.send(b"for later\n", 0) == node.send(numbered(100), 0, last=1) == 409
    assert node.send(b"the error\n", 99_990, last=1) == 200
    assert whole(node.command()).startswith(b"[skyfare] 99990 bytes are missing, because the server's disk was full.")


def test_a_store_that_is_not_on_the_full_disk_takes_all_large_pieces(node, monkeypatch):
    monkeypatch.setattr(disk, "free", lambda: 0)
    node.stream(text := numbered(400))
    assert whole(node.command()) == text


def finish(node, number, text, tmp_path, when_refused=bool):
    """The agent runs a job that prints this. Returns what it adds to the history."""

    def post_bytes(path, data, offset, **query):
        if node.send(data, offset, number, **{name: each for name, each in query.items() if each is not None}) == 409:
            when_refused()
            raise Refused("Full.")
        return b"{}"

    link = Mock(post_bytes=post_bytes, post=lambda *_: {})
    job = agent.Command(Mock(link=link, deadline=None, rank=0, progress_file=tmp_path / "none"), number, Mock())
    job.brief, job.ended_at, job._overtime = {"log_offset": 0}, agent.time.monotonic(), None
    job.output = SimpleNamespace(end=len(text), after=lambda offset: text[offset : offset + PIECE])
    job._done.set()
    job._keep_server_told()
    return [call.args[0] for call in link.remark.call_args_list]


def test_jobs_that_end_on_a_full_disk_keep_what_its_reserve_allows(node, full_disk, monkeypatch, settings, tmp_path):
    settings.LOG_MB = 0
    monkeypatch.setattr(agent, "ROOM_SECONDS", 0)
    short, long = numbered(300), numbered(3000)
    assert finish(node, 1, short, tmp_path) == [] and whole(node.command(1)) == short
    (said,) = finish(node, 2, long, tmp_path)
    remark, kept = whole(node.command(2)).split(b"\n", 1)
    assert long.endswith(kept) and len(kept) > 1.5e6 and str(len(long) - len(kept)).encode() in remark
    assert "disk was full when the job ended, so 1.31 MB of the output of node 0 is missing" in said
    monkeypatch.setattr(logs, "SPARE_BYTES", 2**20)
    finish(node, 3, short, tmp_path)
    assert whole(node.command(3)).split(b"\n", 1)[1] == short[-logs.LAST_WORDS_BYTES :]


def test_a_finished_jobs_output_waits_a_while_for_room(node, full_disk, monkeypatch, settings, tmp_path):
    settings.LOG_MB = 0
    monkeypatch.setattr(agent, "REFUSED_SECONDS", 0)
    text = numbered(3000)
    assert finish(node, 1, text, tmp_path, lambda: setattr(disk, "free", lambda: 2**40)) == []
    assert whole(node.command()) == text


def test_a_node_may_not_send_very_many_values(node, client):
    body = '{"sequence": 1, "files": [' + "[]," * 10**6 + "[]]}"
    reply = client.post("/agent/v1/nodes/0/checkpoint", body, "application/json", headers=node.headers)
    assert (reply.status_code, reply.json()["error"]["code"]) == (413, "too_large")
    assert node.send(b"," * 2**20, 0) == 200
