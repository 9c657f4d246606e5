"""Hosts that are out of reach, GPUs that are out of order, and what a job must not do to its host."""

import errno
import os
from datetime import timedelta

import asyncssh
import pytest
import time_machine

from providers.base import Connection, Group
from providers.descriptors import connect
from providers.errors import OutcomeUnknown
from providers.ssh import pool
from providers.ssh.remote import survey
from providers.ssh.sessions import Session
from skyfare.agent import installing, sharing, system
from tests.providers.ssh.test_hosts import seen

GROUP = Group("sky-1", "lab", "lab")
KEY = asyncssh.generate_private_key("ssh-ed25519").export_private_key().decode()
OFFLINE = OSError(errno.ENETUNREACH, "Network is unreachable")


class Hosts:
    """A job runs on `one`. Each host answers, unless it has an entry in `errors`."""

    def __init__(self, clock):
        self.clock, self.errors, self.ended = clock, {}, []
        settings = {"hosts": ["alice@one", "alice@two"]}
        self.provider = connect(Connection("ssh", "us", account="lab", credentials={"key": KEY}, settings=settings))
        node = {"host": ["alice@one", ""], "folder": "~/.skyfare-jobs", "ports": {}}
        self.provider.records.write({pool.PLACED + GROUP.key: {"sky-1-0": node}})

    def after(self, minutes):
        for _ in range(minutes + 1):
            self.clock.shift(timedelta(minutes=1))
            try:
                found = [(each.state, each.unreachable) for each in self.provider.machines(GROUP)]
            except OutcomeUnknown:
                found = "unknown"
        return found


@pytest.fixture
def hosts(monkeypatch):
    async def refuse(address, *_, **__):
        raise hosts.errors[address]

    async def ask(session, host, request, **_):
        if host.name in hosts.errors:
            await session.open(host.route)
        hosts.ended += request["end"]
        return seen("free")

    monkeypatch.setattr(asyncssh, "connect", refuse)
    monkeypatch.setattr(Session, "ask", ask)
    with time_machine.travel(0, tick=False) as clock:
        yield (hosts := Hosts(clock))


def test_a_server_that_hears_nothing_doubts_its_own_network_first(hosts):
    hosts.errors = {"one": OFFLINE, "two": TimeoutError()}
    assert hosts.after(28) == "unknown"
    assert hosts.after(1) == [("gone", "account")]


@pytest.mark.parametrize("errors", [{"one": TimeoutError()}, {"one": ConnectionRefusedError(), "two": OFFLINE}])
def test_a_host_is_soon_lost_when_the_servers_network_works(hosts, errors):
    hosts.errors = errors
    assert hosts.after(0) == "unknown"
    assert hosts.after(0) == [("gone", "machine")]


def test_a_lost_job_is_ended_although_its_host_was_removed_meanwhile(hosts):
    hosts.errors = {"one": OFFLINE}
    hosts.after(1)
    assert hosts.provider.terminate(GROUP)
    hosts.provider.settings["hosts"].remove("alice@one")
    hosts.provider.catalog()
    hosts.errors = {}
    hosts.provider.inventory()
    assert hosts.ended == [GROUP.key] and not hosts.provider.records.read(pool.OWED)


def test_a_gpu_that_cuda_would_not_give_by_its_number_is_not_offered(monkeypatch):
    def uses(*used, mig="[N/A]"):
        rows = [[str(index), f"GPU-{index}", "NVIDIA A30", "24576", each] for index, each in enumerate(used) if each]
        answers = {"--query-gpu=mig.mode.current": [[mig]], "--query-compute-apps=gpu_uuid,pid": []}
        monkeypatch.setattr(survey, "_rows", lambda _, query: answers.get(query, rows))
        return [gpu["use"] for gpu in survey._gpus(set())]

    monkeypatch.setattr(survey.shutil, "which", str)
    assert uses("400", "[N/A]", "9000", "[GPU requires reset]") == ["free", "free", "other", "other"]
    with pytest.raises(survey.Failed, match="cannot see GPU 1"):
        uses("4", None, "4")
    with pytest.raises(survey.Failed, match="MIG"):
        uses("4", "4", mig="Enabled")


def test_nothing_is_installed_on_a_shared_host_even_as_root(tmp_path, monkeypatch):
    monkeypatch.setenv("PATH", str(tmp_path))
    monkeypatch.setattr(os, "getuid", lambda: 0)
    monkeypatch.setattr(system, "install", lambda *_: pytest.fail("It ran the host's package manager."))
    sharing.provide(tmp_path)
    tools = installing.Tools(tmp_path)
    with pytest.raises(system.Failed, match="ask its owner to install git"):
        tools.program("git")
    assert tools.uv_options(["pip", "install", "--system", "torch"])[-2:] == [
        "--prefix",
        os.path.expanduser("~/.local"),
    ]
