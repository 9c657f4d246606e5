"""What a node in a large fleet keeps to itself while its server is behind, and what it never does."""

import json
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pytest

from skyfare.agent import command, pace
from skyfare.agent.link import Link
from skyfare.agent.machine import Machine
from skyfare.agent.output import Output
from tests.services import eventually


class Server(ThreadingHTTPServer):
    pause, asked, log, reports = 3600, 0, b"", ()


class Calls(BaseHTTPRequestHandler):
    def do_GET(self):
        self.server.asked += 1
        self.reply(seconds=self.server.pause)

    def do_POST(self):
        body = self.rfile.read(int(self.headers["Content-Length"]))
        if self.path.endswith("/report"):
            self.server.reports += (json.loads(body),)
        else:
            self.server.log += body
        self.reply(again_in=0.01)

    def reply(self, **fields):
        self.wfile.write(b"HTTP/1.0 200 OK\r\n\r\n" + json.dumps(fields).encode())


@pytest.fixture
def server():
    with Server(("127.0.0.1", 0), Calls) as server:
        threading.Thread(target=server.serve_forever, args=(0.01,)).start()
        yield server
        server.shutdown()


@pytest.fixture
def job(server, tmp_path, monkeypatch):
    """It has printed a line and made a step, and the server has put off both."""
    monkeypatch.setattr(pace, "CROWDED_SECONDS", 0.01)
    monkeypatch.setattr(command, "PROGRESS_SECONDS", 0)
    machine = Machine(tmp_path, "sandbox", Link(f"http://127.0.0.1:{server.server_port}", "token"))
    job = command.Command(machine, 1, None)
    job.brief, job.output = {"log_offset": 0}, Output(tmp_path / "spool", 0, "", [])
    job.courier = threading.Thread(target=job._keep_server_told)

    def start():
        job.courier.start()
        eventually(lambda: server.reports)
        job.output.say("Working.")
        (tmp_path / "new").write_text('{"step": 7}')
        (tmp_path / "new").rename(machine.progress_file)
        eventually(lambda: server.asked)
        return job

    yield start
    job.output.close()
    job._done.set()
    job.courier.join()
    job.output.discard()


def has_all(server):
    return server.log == b"[skyfare] Working.\n" and server.reports[-1]["progress"] == {"step": 7}


def test_output_and_progress_wait_until_the_server_has_caught_up(server, job):
    server.pause = 0.01
    job()
    assert (server.log, len(server.reports)) == (b"", 1)
    server.pause = 0
    eventually(lambda: has_all(server))


def test_a_new_stage_and_the_last_output_do_not_wait(server, job):
    job = job()
    job._stage = command.RUNNING
    eventually(lambda: server.reports[-1]["stage"] == command.RUNNING)
    assert not server.log
    job._done.set()
    job.courier.join()
    assert has_all(server) and server.asked == 1


def test_output_does_not_wait_on_notice(server, job):
    job().machine.give_notice(120)
    eventually(lambda: server.log)


def test_nothing_waits_for_ever(server, job, monkeypatch):
    server.pause = 0.01
    job()
    monkeypatch.setattr(pace, "LONGEST_SECONDS", 0)
    eventually(lambda: has_all(server))


def test_one_answer_pauses_every_kind_of_call(server):
    link = Link(f"http://127.0.0.1:{server.server_port}", "token")
    logs, reports, link.crowded = pace.Pace(link), pace.Pace(link), True
    assert (logs.is_due(), reports.is_due(), server.asked) == (False, False, 1)


def test_a_node_in_a_small_fleet_never_asks(server):
    calls = pace.Pace(Link(f"http://127.0.0.1:{server.server_port}", "token"))
    calls.called(0)
    assert calls.is_due() and not server.asked
