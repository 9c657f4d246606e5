"""What is offered of hosts as they were last seen, and an admin's three ways to change them."""

from decimal import Decimal

import pytest

import skyfare
from accounts import tokens
from accounts.models import AuditEntry
from jobs.reconciler.machines.sharing import fixed_ports
from providers.gpu_names import from_driver
from providers.models import CloudAccount
from providers.registry import connection_for
from providers.ssh import pool, shapes
from skyfare import cli
from skyfare.agent import activity, sharing
from skyfare.errors import BadInput, Forbidden, NotFound, Refused
from skyfare.spec import Task
from tests.cast import cast, market  # noqa: F401
from tests.doors import as_member  # noqa: F401
from tests.standins.gpus import gpu_list, nvidia_smi

NEW_KEY = "ssh-ed25519 AAAAC3NzaC1lZDI1NTE5AAAAIAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAA"


def seen(*uses, cpus=32, **more):
    card = {"name": "NVIDIA GeForce RTX 4090", "memory_mib": 24564}
    gpus = [{"index": index, "uuid": f"GPU-{index}", "use": use, **card} for index, use in enumerate(uses)]
    size = {"cpus": cpus, "cpus_taken": 0, "memory_gb": 125.7, "disk_gb": 900, "python": "3.12.3"}
    return {"survey": {**size, "gpus": gpus, "gpu_problem": "", "engines": [], "nodes": [], "unfit": ""}, **more}


@pytest.fixture
def lab(db):
    settings = {"hosts": ["big=alice@10.0.0.1", "alice@small:2222", "alice@new"], "rate": 2}
    connection = connection_for(
        CloudAccount.objects.create(name="lab", cloud="ssh", settings=settings), credentials=False
    )
    changed = seen("free", problem="The host key has changed.", new_key=["new:22", NEW_KEY])
    hosts = {"big": seen("free", "other", "free", "free"), "small:2222": seen("free", "job", cpus=8), "new": changed}
    connection.records.write({pool.SEEN + name: each for name, each in hosts.items()})
    return connection


@pytest.fixture
def as_admin(cast, as_member, monkeypatch):  # noqa: F811
    monkeypatch.setenv("SKYFARE_TOKEN", tokens.issue(cast.admin.user, "tests", 1, None))


def room(lab):
    return {each.instance_type: each.available for each in shapes.last_seen(lab).listings if each.count}


def test_a_shape_costs_its_share_of_a_host_and_one_more_spans_hosts_of_all_sizes(lab):
    prices = shapes.last_seen(lab)
    assert {each.instance_type: (each.available, each.price_per_hour) for each in prices.listings if each.count} == {
        "1xRTX4090-8cpu-31gb-of4": (3, Decimal("0.5")),
        "2xRTX4090-16cpu-62gb-of4": (1, 1),
        "3xRTX4090-24cpu-94gb-of4": (1, Decimal("1.5")),
        "4xRTX4090-32cpu-125gb-of4": (0, 2),
        "1xRTX4090-4cpu-62gb-of2": (1, 1),
        "2xRTX4090-8cpu-125gb-of2": (0, 2),
        "1xRTX4090-32cpu-125gb-of1": (0, 2),
        "1xRTX4090-4cpu-31gb": (4, 2),
        "2xRTX4090-8cpu-62gb": (1, 2),
    }
    assert prices.capacity == [("RTX4090", 7)] and prices.problems == ["new: The host key has changed."]


def test_an_admin_drains_in_python_the_cli_and_on_the_page(lab, cast, as_admin, capsys):  # noqa: F811
    assert skyfare.drain_host("alice@10.0.0.1")["state"] == "drained" and room(lab)["1xRTX4090-8cpu-31gb-of4"] == 0
    assert (
        cli.main(["hosts", "undrain", "big"]) == cli.main(["hosts"]) == 0 and room(lab)["1xRTX4090-8cpu-31gb-of4"] == 3
    )
    assert "RTX4090:4  3 free, 1 someone else's" in capsys.readouterr().out
    page = cast.admin.post("/clouds/lab/hosts/", {"host": "small:2222", "action": "drain"}, follow=True).text
    assert all(each in page for each in ("Undrain small:2222", "1 of 3 hosts unusable", "Trust the new key"))
    actions = AuditEntry.objects.filter(action__startswith="host").order_by("pk").values_list("action", flat=True)
    assert list(actions) == ["host.drain", "host.undrain", "host.drain"]


def test_only_a_changed_key_is_trusted_and_the_last_host_stays(lab, as_admin):
    offered = skyfare.list_hosts()[2]["new_host_key"]
    assert skyfare.trust_host("new")["host_key"] == offered and offered.startswith("SHA256:")
    with pytest.raises(Refused, match="has not changed"):
        skyfare.trust_host("big")
    with pytest.raises(NotFound, match="Did you mean"):
        skyfare.drain_host("bigg")
    with pytest.raises(BadInput, match="big is there twice"):
        skyfare.add_hosts("lab", "big=bob@elsewhere")
    assert [skyfare.remove_host(name)["state"] for name in ("big", "new")] == ["removed"] * 2
    with pytest.raises(Refused, match="last host"):
        skyfare.remove_host("small:2222")
    assert CloudAccount.objects.get(name="lab").settings == {"hosts": ["alice@small:2222"], "rate": 2}


@pytest.mark.usefixtures("as_member")
def test_a_member_drains_nothing(lab):
    with pytest.raises(Forbidden):
        skyfare.drain_host("big")
    assert not pool.drained(lab)


def test_the_ports_that_a_task_fixes_are_found():
    def ports(run, **task):
        read = Task.model_validate({"run": run, **task})
        return fixed_ports(read, read.candidates[0])

    assert ports("torchrun --master_port=8008 a.py; torchrun --rdzv_endpoint=$HEAD:29400 b.py") == [8008, 29400]
    assert ports("torchrun --master-port $MASTER_PORT a.py", envs={"MASTER_PORT": 1234}) == [1234]
    assert ports("serve --port 8000", resources={"ports": [8000, 6006]}) == [8000, 6006]
    assert ports("serve --port $SKYFARE_PORT", resources={"ports": [8000, 6006]}) == [6006]


def test_a_node_counts_and_watches_only_its_own_gpus(tmp_path):
    settings = {"SHARED": "sky-0", "DEVICES": "1,3", "SERVICE_PORT": "1", "RENDEZVOUS_PORT": "2"}
    share = sharing.share_of(settings, contained=False)
    assert sharing.devices_for(share, {sharing.DEVICES: "1,2"})[sharing.DEVICES] == "3"
    script = 'CUDA_VISIBLE_DEVICES={} a ${{#b}} & CUDA_VISIBLE_DEVICES="{}" c  # CUDA_VISIBLE_DEVICES=7'
    assert sharing.with_own_devices(share, script.format("0", "1,0")) == script.format("1", "3,1")
    with pytest.raises(BadInput, match="has 2 of the GPUs"):
        sharing.with_own_devices(share, "export CUDA_VISIBLE_DEVICES=3")
    assert sharing.share_of(settings, contained=True).devices == ["0", "1"]
    (tmp_path / "gpus").write_text(gpu_list("host", ["T4"] * 4))
    (program := tmp_path / "nvidia-smi").write_text(nvidia_smi(tmp_path))
    program.chmod(0o755)
    assert [gpu["utilization"] for gpu in activity.sample(str(program), share)] == [11, 13]


def test_a_card_is_known_by_what_its_driver_calls_it():
    cards = {
        ("NVIDIA A100 80GB PCIe", 81920): "A100-80GB",
        ("NVIDIA A100-SXM4-40GB", 40960): "A100",
        ("NVIDIA H100 80GB HBM3", 81559): "H100",
        ("NVIDIA H100 NVL", 95830): "H100-NVL",
        ("NVIDIA RTX 6000 Ada Generation", 49140): "RTX6000-ADA",
        ("Quadro RTX 6000", 24576): "RTX6000",
        ("NVIDIA GeForce RTX 2080 Ti", 11264): "RTX2080TI",
        ("NVIDIA GeForce RTX 4090 Laptop GPU", 16376): None,
        ("NVIDIA GeForce GTX 1080", 8192): None,
    }
    assert {card: from_driver(*card) for card in cards} == cards
