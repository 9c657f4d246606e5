"""The agent's checkpoint code against the server's, with faults put between them."""

import functools
import hashlib
import os
import shutil
import subprocess
import threading
from concurrent.futures import ThreadPoolExecutor
from types import SimpleNamespace
from unittest.mock import Mock

import pytest

from accounts.models import Installation
from bench.checkpoints import rig
from bench.kit.services import free_port
from jobs.models import SaveState
from jobs.storage import workdirs
from jobs.storage.checkpoints import manifests, pruning
from providers import buckets, stores
from skyfare import meter, objects, trees
from skyfare.agent.checkpoints import Checkpointer
from skyfare.agent.keeper import Keeper, LastingKeeper
from skyfare.agent.link import Link, Superseded
from skyfare.agent.machine import Machine
from skyfare.agent.writers import Writers
from skyfare.errors import BadInput, Unavailable
from skyfare.spec import Task
from tests.needs import small_disk
from tests.providers.buckets.servers import REGIONS
from tests.services import eventually


@pytest.fixture
def start(views, run, tmp_path_factory):
    """Starts the run's next attempt, and returns its node once that has restored."""

    def start(**where):
        machine = Machine(tmp_path_factory.mktemp("node"), "sandbox", Link(views, rig.new_attempt(run, **where)))
        node = Checkpointer(machine, Writers())
        node.restore(print)
        return node

    return start


def save(node, **files):
    for name, content in files.items():
        (node.folder / name).write_text(content)
    return node.save(still=True)


def held(node):
    return {path.name: path.read_text() for path in node.folder.iterdir()}


def history(run):
    return "\n".join(run.events.values_list("reason", flat=True))


def test_each_attempt_saves_in_its_own_region_and_any_cloud_restores_it(start, run, bucket_server, monkeypatch):
    monkeypatch.setattr("secrets.token_hex", lambda size: os.urandom(size).hex() if size != 4 else "0000")
    seed = hashlib.sha256(f"{Installation.get().tag} azure-0000".encode()).hexdigest()
    azure_account = buckets.class_for("azure").name_for(seed, REGIONS["azure"]).split("/")[0]
    expected = {}
    for cloud, options in {"aws": {}, "gcp": {}, "azure": {"accounts": [azure_account]}}.items():
        account = rig.connect(bucket_server(cloud, **options))
        node = start(account=account, region=REGIONS[cloud])
        assert held(node) == expected
        new = {cloud: f"saved on {cloud}", "latest": cloud}
        eventually(functools.partial(save, node, **new))  # the first try asks for the bucket
        expected |= new
        assert run.checkpoints.last().store == f"{account.name}@{buckets.Location(cloud, account.buckets.get().name)}"
    assert held(start()) == expected
    pruning.sweep()
    # What did not change was not sent again, and stayed where it was.
    places = {store for store, _ in manifests.read(run.checkpoints.last())["chunks"].values()}
    assert len(places) == 3 and held(start()) == expected


def test_a_bucket_that_cannot_be_made_falls_back_to_the_servers_store(start, run, bucket_server):
    account = rig.connect(bucket_server("gcp"))
    account.settings["storage_endpoint"] += "/forbidden"
    account.save()
    node = start(account=account)
    eventually(lambda: save(node, weights="1"))
    assert run.checkpoints.last().store == stores.DISK and "go to the server's own store" in history(run)


def test_a_save_made_while_the_server_was_away_outlives_its_node(start, run, bucket_server):
    node = start(account=rig.connect(bucket_server("gcp")))
    eventually(lambda: save(node, weights="1"))
    node.machine.link.transport.url = f"http://127.0.0.1:{free_port()}"
    assert not save(node, weights="2") and not save(node, weights="3")
    assert held(start()) == {"weights": "3"}
    assert "was saved while the server was away" in history(run)


@pytest.fixture
def jam(monkeypatch):
    """From then on the node's calls to the server wait in a queue, though its store still answers."""
    monkeypatch.setattr("skyfare.agent.link.BRIEF_SECONDS", 0)
    over = threading.Event()

    def jam(node):
        queued = threading.Event()

        def wait_in_the_queue(*_, **__):
            queued.set()
            over.wait()
            raise Unavailable("The test is over.")

        node.machine.link.transport.call = wait_in_the_queue
        return queued

    yield jam
    over.set()


@pytest.mark.parametrize("store", ["disk", "gcp"])
@pytest.mark.parametrize("waiting_for", ["nothing", "an earlier save", "slots", "a remark"])
def test_a_save_on_notice_needs_no_answer_from_a_busy_server(start, jam, bucket_server, store, waiting_for):
    node = start() if store == "disk" else start(account=rig.connect(bucket_server(store)))
    eventually(lambda: save(node, weights="1"))
    queued = jam(node)
    node._uploader._stale_at = 0
    earlier = {
        "an earlier save": lambda: save(node, weights="2"),
        "slots": node._stock_slots,
        "a remark": lambda: node.machine.link.remark("Something is amiss."),
    }
    with ThreadPoolExecutor() as pool:
        if waiting_for in earlier:
            pool.submit(earlier[waiting_for])
            assert queued.wait(60)
        node.machine.give_notice(120)
        (node.folder / "weights").write_text("on notice")
        assert node.save(final=True)
    assert held(start()) == {"weights": "on notice"}


def test_what_is_left_in_the_store_after_the_next_attempt_has_looked_is_never_used(start, run, jam):
    old = start()
    assert save(old, weights="1")
    jam(old)
    new = start()
    old.machine.give_notice(120)
    assert save(old, weights="too late")
    pruning.sweep()
    assert held(new) == held(start()) == {"weights": "1"} and run.checkpoints.count() == 1


def test_a_superseded_attempt_commits_nothing(start, run):
    old = start()
    assert save(old, weights="1")
    new = start()
    with pytest.raises(Superseded):
        save(old, weights="2")
    assert held(new) == held(start()) == {"weights": "1"}


def test_a_damaged_manifest_is_passed_over_and_with_none_left_the_run_begins_again(start, run):
    node = start()
    assert save(node, weights="1") and save(node, weights="2")
    first, second = (stores.disk_store().path(each.manifest_key) for each in run.checkpoints.all())
    second.write_bytes(second.read_bytes().replace(b"weights", b"heights"))
    assert held(start()) == {"weights": "1"}
    first.unlink()
    assert held(start()) == {}
    assert "Checkpoint 1 is damaged: its manifest is missing. Falling back to the beginning." in history(run)


def test_a_full_disk_keeps_the_last_checkpoint_and_is_reported(start, run, monkeypatch):
    node = start()
    assert save(node, weights="whole")
    with monkeypatch.context() as patch:
        patch.setattr(shutil, "disk_usage", lambda _: SimpleNamespace(free=0))
        assert not save(node, weights="cut sh")
    assert "The disk of node 0 is full" in history(run)
    assert held(start()) == {"weights": "whole"}


def test_an_emptied_folder_is_not_a_checkpoint(start):
    node = start()
    assert save(node, weights="1")
    (node.folder / "weights").unlink()
    assert save(node)
    assert held(start()) == {"weights": "1"}


def test_a_large_file_written_over_during_its_upload_is_not_committed_torn(start, run, monkeypatch):
    monkeypatch.setattr("skyfare.agent.snapshots.COPIED_BYTES", 0)
    node = start()
    upload, versions = node.machine.link.upload, iter("BC")

    def meddle(url, data):
        (node.folder / "weights").write_text(next(versions) * 2)
        return upload(url, data)

    node.machine.link.upload = meddle
    assert not save(node, weights="AA") and not run.checkpoints.exists()
    assert save(node)  # from a copy this time
    assert held(start()) == {"weights": "BB"}


def test_urls_that_have_expired_are_all_renewed_at_once(start):
    node = start()
    assert save(node, weights="1")
    upload, expired = node.machine.link.upload, {slot["url"] for slot in node._uploader._slots}

    def as_gcs_would(url, data):
        if url in expired:
            raise BadInput("The reply was HTTP 400. ExpiredToken")
        return upload(url, data)

    node.machine.link.upload = as_gcs_would
    assert save(node, weights="2")
    assert held(start()) == {"weights": "2"}


def test_a_restore_that_breaks_off_leaves_no_folder_to_be_taken_for_whole(start):
    assert save(start(), weights="1")
    node = start()

    def down(url):
        raise Unavailable("The store is down.")

    node.machine.link.download = down
    with pytest.raises(Unavailable):
        node.restore(print)
    assert not node.folder.exists()


def test_attempts_whose_bucket_is_gone_are_tidied_once(start, run, bucket_server):
    account = rig.connect(bucket_server("gcp"))
    rig.new_attempt(run, store=f"{account.name}@gs://deleted", account=account)
    start()
    pruning.sweep()
    assert SaveState.objects.get(store__endswith="deleted").swept


@pytest.mark.parametrize("change", [{"files": [{"path": "../up"}]}, {"chunks": {"0" * 64: "checkpoints/0/theirs/1"}}])
def test_the_server_refuses_a_part_that_reaches_outside(start, run, change):
    part = {"sequence": 1, "files": [], "deleted": [], "chunks": {}} | change
    with pytest.raises(BadInput):
        start().machine.link.post("nodes/0/checkpoint", part)


FILE = {"mode": 0o644, "chunks": [hashlib.sha256(b"x").hexdigest()]}


@pytest.mark.parametrize(
    "entries",
    [
        [{"path": "../outside/f", **FILE}],
        [{"path": "{outside}/f", **FILE}],
        [{"path": "link", "link": "{outside}"}, {"path": "link/f", **FILE}],
        [{"path": "link", "link": "{outside}"}, {"path": "link/f", "link": "x"}],
        [{"path": "earlier/f", **FILE}],
    ],
)
def test_no_path_writes_outside_its_folder(entries, tmp_path):
    root, outside = tmp_path / "root", tmp_path / "outside"
    root.mkdir()
    outside.mkdir()
    (root / "earlier").symlink_to(outside)
    entries = [
        {key: value.format(outside=outside) if key in ("path", "link") else value for key, value in entry.items()}
        for entry in entries
    ]
    with pytest.raises(trees.Damaged):
        trees.restore(root, entries, lambda _: b"x")
    if len(entries) == 1:
        with pytest.raises(trees.Damaged):
            objects.download(root, [{"size": 1, "modified": 0, "url": "", **entries[0]}], lambda *_: b"x", print)
    assert not list(outside.iterdir())


def test_what_a_failing_store_kept_from_being_pruned_is_swept_later(start, run, monkeypatch):
    assert save(start(), weights="1")
    start()
    run.attempts.update(phase="released", ended_at=run.created_at)
    pruning.sweep()
    with monkeypatch.context() as patch, pytest.raises(OSError):
        patch.setattr(stores.DiskStore, "delete", Mock(side_effect=OSError))
        pruning.prune(run.pk, kept=0)
    assert list(stores.disk_store().keys("checkpoints/"))
    pruning.sweep()
    assert not list(stores.disk_store().keys("checkpoints/"))


def test_a_job_that_has_finished_hands_in_its_checkpoint_from_a_disk_with_no_room(views, start, run, tmp_path):
    (tmp_path / "node").mkdir()
    with small_disk(tmp_path / "node", 1) as root:
        keeper = Keeper(Machine(root, "sandbox", Link(views, rig.new_attempt(run))), "")
        keeper.restore([], print, bool)
        results = {f"result-{number}": str(number) for number in range(33)}  # enough to be packed, given room
        for name, content in results.items():
            (root / "checkpoint" / name).write_text(content)
        with pytest.raises(OSError, match="No space"):
            (root / "filler").write_bytes(bytes(2**20))
        used = (room := os.statvfs(root)).f_files - room.f_ffree
        subprocess.run(["mount", "-o", f"remount,nr_inodes={used}", root], check=True)  # nor for a folder or a link
        assert keeper.hand_in(succeeded=True) == ""
    assert held(start()) == results


def test_a_clusters_job_hands_in_its_own_results_from_a_full_disk_and_no_other_jobs(views, run, tmp_path, monkeypatch):
    monkeypatch.setattr("skyfare.agent.keeper._in_background", Mock())
    monkeypatch.setattr("skyfare.agent.folder_sync.FULL_BYTES", 2**60)
    monkeypatch.setattr("skyfare.agent.keeper.settling.CHURN_SECONDS", 0.5)
    machine = Machine(tmp_path / "agent", "sandbox", Link(views, rig.new_attempt(run)))
    machine.home, machine.workdir = tmp_path, tmp_path / "work"
    machine.workdir.mkdir()
    keeper = LastingKeeper(machine)
    brief = {"keep": workdirs.orders(run, Task()), "mounts": [], "upload": None, "git": None}

    def begin(job):
        keeper.prepare("", [], print)
        keeper.restore_workdir(brief | {"rerun": False, "sets_keep": False}, print)
        keeper.watch(os.getpid(), exited := threading.Event())
        (machine.checkpoint_dir / job).mkdir()
        for file in (machine.checkpoint_dir / job / "weights", machine.workdir / f"{job}.txt"):
            file.write_text(job)
        return exited

    def end(job, exited, succeeded):
        exited.set()
        keeper.record_end(job, succeeded)
        keeper.hand_in(succeeded)
        return {entry["path"] for each in run.checkpoints.all() for entry in manifests.read(each)["files"]}

    assert end("job-1", begin("job-1"), succeeded=False) == set()
    assert end("job-2", begin("job-2"), succeeded=True) == {"job-2/weights", "job-2.txt"}
    begin("job-3")
    assert end("job-4", begin("job-4"), succeeded=True) == {"job-2/weights", "job-2.txt", "job-4/weights"}
    assert "The disk of node 0 is full" in history(run)


def test_a_long_save_says_how_far_it_is(start, monkeypatch):
    node, said = start(), []
    node.say = said.append
    monkeypatch.setattr(meter, "EVERY_SECONDS", 3600)
    assert save(node, weights="quick") and said == []
    monkeypatch.setattr(meter, "EVERY_SECONDS", 0)
    assert save(node, weights="slower")
    assert said[0].startswith("Saving the checkpoint: 6 B of 6 B, at ") and "6 B in " in said[1]
