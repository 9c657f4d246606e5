"""The provider itself, against real sshd on machines that boot: the contract, and then what hosts get up to."""

import inspect
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace

import asyncssh
import pytest

from providers.descriptors import connect
from providers.errors import BadRequest, NoCapacity, OutcomeUnknown
from providers.records import Records
from providers.ssh import admin, pool
from tests.machines.lab import HOME
from tests.providers import test_contract as contract
from tests.providers.accounts import launch_of, offers
from tests.services import eventually, free_port

CONTRACT = [each for each in vars(contract).values() if contract.every_provider.mark in getattr(each, "pytestmark", ())]
USER_BUS = {  # as the package dbus-user-session has it
    "socket": "[Socket]\nListenStream=%t/bus\n[Install]\nWantedBy=sockets.target\n",
    "service": "[Service]\nExecStart=/usr/bin/dbus-daemon --session --address=systemd: --nofork --systemd-activation\n",
}
SHOW_GPUS = 'echo "$SKYFARE_AGENT_DEVICES" >gpus; sleep 300'


def front_of(lab, **settings):
    return connect(lab.connection(hosts=lab.hosts[:1], jumps={}, **settings))


def one_gpu(provider):
    """The shape that fits the most hosts."""
    listings = offers(provider.catalog().listings, accelerator="A100", count=1)
    return min(listings, key=lambda each: (each.memory_gb, len(each.instance_type)))


def failures(provider):
    return {each.name: f"{each.detail} {each.fix}" for each in provider.check() if each.state == "failed"}


def free(provider):
    return one_gpu(provider).available


@pytest.mark.parametrize("case", CONTRACT, ids=lambda case: case.__name__.removeprefix("test_"))
def test_the_contract(case, lab):
    provider = connect(lab.connection())
    listing = one_gpu(provider)
    given = {"cloud": lab, "provider": provider, "listing": listing, "size": 3}
    case(**{name: given[name] for name in inspect.signature(case).parameters})


def test_installations_that_race_never_share_a_gpu_or_take_a_strangers(lab):
    lab.use("front-2")
    lab.front.run(f"id bob || {{ useradd -m -p '*' bob; cp -r {HOME}/.ssh ~bob; chown -R bob ~bob; }}")
    rivals = [
        connect(replace(lab.connection(hosts=[lab.jump.replace("alice", user)]), installation=name, records=Records()))
        for name, user in (("one", "alice"), ("two", "alice"), ("three", "bob"))
    ]
    launches = [(each, launch_of(listing, boot_script=SHOW_GPUS)) for each in rivals for listing in [one_gpu(each)] * 2]
    with ThreadPoolExecutor(6) as threads:
        errors = [each.exception() for each in [threads.submit(by.launch, launch) for by, launch in launches]]
    assert errors.count(None) == 3 and all(isinstance(each, NoCapacity) for each in filter(None, errors))

    def given():
        return sorted(
            each.read_text().strip() for each in lab.front.path("/home").glob("*/.skyfare-jobs/*/*/home/gpus")
        )

    assert eventually(lambda: len([*filter(None, given())]) == 3 and given()) == ["0", "1", "3"]
    assert all(by.terminate(launch.group) for by, launch in launches) and not lab.leftovers()


def test_a_port_that_a_task_names_goes_to_one_job_on_each_host(lab):
    provider = connect(lab.connection())
    listing = one_gpu(provider)
    placed = [provider.launch(launch_of(listing, fixed_ports=[8008]))[0].public_address for _ in range(2)]
    assert len(set(placed)) == 2
    with pytest.raises(NoCapacity, match="port 8008, which the task names, is in use"):
        provider.launch(launch_of(listing, fixed_ports=[8008]))
    with pytest.raises(BadRequest, match="for root alone"):
        provider.launch(launch_of(listing, fixed_ports=[80]))


def test_a_reboot_is_a_lost_node_whose_gpu_waits_until_its_folder_is_gone(lab):
    provider = front_of(lab)
    provider.launch(launch := launch_of(one_gpu(provider)))
    assert "would be out of sight" in failures(front_of(lab, folder="/tmp/other"))["credentials"]
    lab.front.reboot()
    [machine] = provider.machines(launch.group)
    assert (machine.state, machine.reclaimed, machine.detail) == ("gone", False, "front: the host restarted")
    assert free(provider) == 3
    assert provider.terminate(launch.group) and free(provider) == 4 and not lab.leftovers()


def test_a_host_that_is_away_is_named_and_holds_up_neither_the_others_nor_its_job(lab):
    provider = connect(lab.connection(lost_after_seconds=3600))
    provider.launch(launch := launch_of(offers(provider.catalog().listings, accelerator="T4")[0]))
    lab.back.run("systemctl stop ssh")
    try:
        assert "alice@10.1.0.2 cannot be reached" in failures(provider)["host back"]
        prices = provider.catalog()
        assert len(prices.problems) == 1 and offers(prices.listings, accelerator="T4")[0].available == 0
        assert dict(prices.capacity) == {"A100": 8, "T4": 1}
        provider.launch(other := launch_of(one_gpu(provider)))
        assert provider.terminate(other.group)
        for call in (provider.machines, provider.terminate):
            with pytest.raises(OutcomeUnknown, match="cannot be reached"):
                call(launch.group)
        impatient = connect(lab.connection(lost_after_seconds=0))
        assert [each.state for each in impatient.machines(launch.group)] == ["gone"]
        assert impatient.terminate(launch.group) and lab.alive("back")
        assert "ended as soon as it answers" in admin.listed(provider)[1]["notes"][-1]
    finally:
        lab.back.run("systemctl start ssh")
    assert offers(provider.catalog().listings, accelerator="T4")[0].available == 1
    assert not lab.leftovers() and not lab.records.read(pool.OWED)


def test_a_changed_host_key_is_refused_until_an_admin_trusts_it(lab):
    provider = connect(lab.connection())
    provider.catalog()
    key = "/etc/ssh/ssh_host_ed25519_key"
    new = lab.back.run(
        f"rm {key}; ssh-keygen -q -t ed25519 -N '' -f {key}; systemctl restart ssh; ssh-keygen -lf {key}"
    )
    [(name, said)] = failures(provider).items()
    assert name == "host back" and "has changed" in said and "skyfare hosts trust" in said
    assert admin.listed(provider)[1]["new_host_key"] == new.split()[1]
    assert offers(provider.catalog().listings, accelerator="T4")[0].available == 0
    admin.trust(provider, "back")
    assert not failures(provider) and admin.listed(provider)[1]["host_key"] == new.split()[1]


def test_what_a_host_lacks_is_named_with_its_fix(lab):
    stranger = {"key": asyncssh.generate_private_key("ssh-ed25519").export_private_key().decode()}
    found = failures(connect(replace(lab.connection(), credentials=stranger)))
    assert "credentials" in found and "authorized_keys" in found["host front"]
    assert "Its jump host cannot be used" in found["host back"]
    assert "may not write to /opt" in failures(front_of(lab, folder="/opt/jobs"))["host front"]
    assert "no Python 3.9 or later" in failures(front_of(lab, python="/bin/false"))["host front"]
    closed = connect(lab.connection(hosts=[*lab.hosts, f"off=alice@127.0.0.1:{free_port()}"]))
    assert list(failures(closed)) == ["host off"]

    provider = front_of(lab)
    listing = one_gpu(provider)
    lab.front.write("/srv/nvidia/fault", "Failed to initialize NVML: Driver/library version mismatch")
    try:
        assert "version mismatch" in " ".join(each.detail for each in provider.check())
        assert {each.available for each in provider.prices([listing], []).listings if each.count} == {0}
    finally:
        lab.front.path("/srv/nvidia/fault").unlink()

    keys = lab.front.path(f"{HOME}/.ssh/authorized_keys")
    keys.write_text("no-port-forwarding " + (before := keys.read_text()))
    try:
        assert "AllowTcpForwarding" in provider.check_ssh()[0].fix
        assert "forwards no connections" in failures(connect(lab.connection()))["host back"]
        with pytest.raises(NoCapacity, match="refuses the tunnel"):
            provider.launch(launch_of(one_gpu(provider), needs_ssh=True))
    finally:
        keys.write_text(before)


def test_a_job_outlives_its_session_where_logind_would_kill_it(lab):
    provider, logind = front_of(lab), "systemctl daemon-reload; systemctl restart systemd-logind"
    masked = "/etc/systemd/system/user@.service"
    lab.front.run(f"rm {masked}; echo KillUserProcesses=yes >>/etc/systemd/logind.conf; {logind}")
    try:
        assert "loginctl enable-linger alice" in failures(provider)["host front"] and free(provider) == 0
        for name, text in USER_BUS.items():
            lab.front.write(f"/etc/systemd/user/dbus.{name}", text)
        linger = "loginctl enable-linger alice; systemctl restart user@$(id -u alice)"
        lab.front.run(f"systemctl --global enable dbus.socket; {linger}")
        provider.launch(launch := launch_of(one_gpu(provider)))
        eventually(lambda: "alice" not in lab.front.run("loginctl list-sessions"), every=0.5)
        assert [each.state for each in provider.machines(launch.group)] == ["running"]
        assert provider.terminate(launch.group) and not lab.leftovers()
    finally:
        undo = f"loginctl disable-linger alice; systemctl stop 'user@*'; touch {masked}"
        lab.front.run(f"{undo}; sed -i '$d' /etc/systemd/logind.conf; {logind}")


def test_an_agent_that_dies_takes_its_job_along_and_says_why(lab):
    provider = front_of(lab)
    provider.launch(launch := launch_of(one_gpu(provider), boot_script="env -i setsid sleep 7777 & echo No room; exit"))
    assert eventually(lambda: provider.machines(launch.group)[0].detail) == "front: its agent ended: No room"
    assert not lab.front.works("pgrep -fx 'sleep 7777'")


def test_a_folder_that_a_job_has_mounted_is_not_emptied(lab):
    provider = front_of(lab)
    provider.launch(launch := launch_of(one_gpu(provider)))
    point = f"$(echo {HOME}/.skyfare-jobs/*/*)/tmp"
    lab.front.run(f"install -D -o alice /etc/issue /srv/data/theirs; chown alice /srv/data; mount -B /srv/data {point}")
    assert provider.terminate(launch.group) and free(provider) == 4
    assert "is still mounted" in admin.listed(provider)[0]["notes"][0]
    lab.front.run(f"test -e /srv/data/theirs; umount {point}")
    eventually(lambda: provider.catalog() and not lab.leftovers())
