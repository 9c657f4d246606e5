import io
import os
import sys
from unittest.mock import Mock

import pytest

from operations import beat, roles
from operations.supervisor import Supervisor
from skyfare import home, local_server
from tests.servers import Server
from tests.services import free_port


@pytest.mark.parametrize(
    ("serve", "status"),
    [(lambda *_: None, 0), (lambda *_: sys.exit(), 0), (lambda *_: sys.exit(3), 1), (lambda *_: 1 / 0, 1)],
    ids=["returns", "exits", "exits-with-an-error", "raises"],
)
def test_a_childs_status_says_whether_it_failed(monkeypatch, serve, status):
    monkeypatch.setattr(roles, "serve", serve)
    supervisor = object.__new__(Supervisor)
    supervisor.lock, supervisor.listener, supervisor.sizes = io.StringIO(), None, None
    supervisor.pid, supervisor.with_beat = os.getpid(), True
    child = os.fork() or supervisor._run_child("beat")
    assert os.waitstatus_to_exitcode(os.waitpid(child, 0)[1]) == status


def test_status_does_not_say_serving_of_processes_that_do_not_answer(tmp_path, monkeypatch):
    monkeypatch.setenv("SKYFARE_HOME", str(tmp_path))
    alive = {"role": "supervisor", "pid": os.getpid(), "born": local_server.birth(os.getpid())}
    home.write("server.json", {"url": f"http://127.0.0.1:{free_port()}", "roles": ["web"], "processes": [alive]})
    said = Server(tmp_path).cli("server", "status")
    assert said.returncode == 1 and "it is not serving. Cannot reach" in said.stdout


def test_beat_has_a_process_only_where_there_is_no_short_pool():
    assert roles.processes_for(roles.ROLES) == ["web", "short", "long"]
    assert roles.processes_for(["web", "beat"]) == ["web", "beat"]


def test_beat_starts_again_after_a_failure(monkeypatch):
    monkeypatch.setattr(beat, "time", Mock(monotonic=lambda: 0))
    monkeypatch.setattr(beat, "leads", leads := Mock(side_effect=[RuntimeError, False, KeyboardInterrupt]))
    with pytest.raises(KeyboardInterrupt):
        beat.run()
    assert leads.call_count == 3


def test_beat_renews_its_lead_every_few_seconds_and_sends_nothing_once_it_has_lost_it(monkeypatch):
    monkeypatch.setattr(beat, "time", Mock(monotonic=Mock(side_effect=[0, 1, 2, 3])))
    monkeypatch.setattr(beat, "leads", leads := Mock(side_effect=[True, False, False]))
    monkeypatch.setattr(beat.Scheduler, "tick", sent := Mock(return_value=0))
    schedule = beat.Schedule(beat.current_app, lazy=True)
    assert [schedule.tick() for _ in range(4)] == [0, 0, 1, 1]
    assert (leads.call_count, sent.call_count) == (3, 2)
