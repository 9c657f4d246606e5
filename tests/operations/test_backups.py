import errno
import json
import os
import zipfile
from contextlib import nullcontext

import pytest

from accounts.models import Team
from operations import backups, tables
from skyfare.errors import BadInput
from tests.databases import PAIRS
from tests.needs import ROOT
from tests.services import eventually

RELEASES = sorted((ROOT / "tests/operations/releases").glob("*.zip"))
SAVES = 'cd $SKYFARE_CHECKPOINT_DIR; cat f && echo "${#WORD} letters" || { echo kept >f; exit 1; }'


def fill(server):
    """A failed run with a log, a checkpoint, a secret and a final bill."""
    server.market()
    name = server.until_ended(server.submit(SAVES, secrets={"WORD": "swordfish"}, team="vision"), "failed")["name"]
    server.json("sandbox", "bill")
    return name


def swept(server, name, folder):
    """What a run of the stored sweep must still show."""
    server.json("download", name, folder)
    points = server.get(f"runs/{name}/metrics/", name="loss")
    return {"params": server.run(name)["params"], "metrics": points, "kept": (folder / "workdir/rate").read_text()}


def assert_goes_on(server, name):
    server.json("retry", name)
    server.until_ended(name)
    assert "kept\n9 letters\n" in server.log(name)


def test_a_live_backup_restores_to_either_database_and_holds_machines_it_does_not_know(new_server, tmp_path):
    server, file = new_server().start(), tmp_path / "backup.zip"
    name = fill(server)
    before = server.run(name), server.log(name), server.json("bills", "list")["totals"]
    assert server.json("backup", file)["runs"] == 1
    assert not file.stat().st_mode & 0o077
    assert "exists" in server.json("backup", file, status=1)["error"]["message"]
    server.until_log(server.submit("echo up; sleep 600"), "up\n")
    assert "server stop" in server.json("restore", file, status=1)["error"]["message"]
    server.json("server", "stop")
    assert "not empty" in server.json("restore", file, status=1)["error"]["message"]

    elsewhere = new_server(PAIRS[1], migrated=False)
    assert "no installation" in elsewhere.json("backup", tmp_path / "nothing.zip", status=1)["error"]["message"]
    assert elsewhere.json("restore", file)["checkpoints"] == 1
    elsewhere.start()
    assert (elsewhere.run(name), elsewhere.log(name), elsewhere.json("bills", "list")["totals"]) == before
    assert_goes_on(elsewhere, name)
    assert elsewhere.json("backup", tmp_path / "from-postgres.zip")["runs"] == 1

    # The first home again, with its machine still running and its database from before that run.
    for path in server.home.glob("skyfare.sqlite3*"):
        path.unlink()
    server.json("restore", tmp_path / "from-postgres.zip")
    server.start()
    eventually(lambda: server.get("status/")["held_resources"] == 1)
    assert server.python("from jobs.models import Stray; print(Stray.objects.get().condemned)") == "False"
    assert [(node["state"], node["run"]) for node in server.nodes()] == [("running", None)]
    private = [path for path in server.home.rglob("*") if "machines" not in path.parts]
    assert [path for path in [server.home, *private] if path.exists() and path.stat().st_mode & 0o077] == []


@pytest.mark.parametrize("release", RELEASES, ids=lambda path: path.stem)
def test_what_each_release_stored_opens_whole_and_its_secrets_outlive_a_change_of_key(new_server, release, tmp_path):
    """scripts/store-release made these, and what they must show."""
    expected, server = json.loads(release.with_suffix(".json").read_text()), new_server()
    server.json("restore", release)
    first = (server.home / "secret.key").read_text().strip()
    assert server.json("rotate-key") == {"resealed": 1, "keys": 2}
    assert server.json("rotate-key", "--forget-old")["keys"] == 1
    assert first not in (server.home / "secret.key").read_text()
    server.start().market()
    assert "server stop" in server.json("rotate-key", status=1)["error"]["message"]
    run = server.run(expected["run"]["name"])
    assert {key: run["cost"][key] for key in expected["run"]["cost"]} == expected["run"]["cost"]
    rows = server.get("statement/", month=server.get("bills/")["results"][0]["period"][:7])["rows"]
    assert [row["runs"] for row in rows if row["key"] == run["team"]] == [expected["run"]["cost"]["billed"]]
    for name, stored in expected.get("swept", {}).items():
        assert swept(server, name, tmp_path / name) == stored
    assert server.log(run["name"]) == expected["log"]
    assert_goes_on(server, run["name"])


def test_a_damaged_or_newer_backup_changes_nothing(db, tmp_path):
    Team.objects.create(name="vision")
    data = RELEASES[-1].read_bytes()
    (tmp_path / "cut").write_bytes(data[: len(data) // 2])
    (tmp_path / "flipped").write_bytes(data[:2000] + bytes(200) + data[2200:])
    with zipfile.ZipFile(tmp_path / "newer", "w") as newer, zipfile.ZipFile(RELEASES[-1]) as good:
        manifest = json.loads(good.read("manifest.json"))
        newer.writestr("manifest.json", json.dumps({**manifest, "migrations": [["jobs", "9999_later"]]}))
    for name, words in (("cut", "cut short"), ("flipped", "damaged"), ("newer", "Upgrade"), ("none", "Cannot read")):
        with pytest.raises(BadInput, match=words):
            backups.restore(tmp_path / name)
    assert Team.objects.count() == 1


def test_a_backup_can_go_to_a_disk_that_has_no_links(db, tmp_path, monkeypatch):
    def link(*_):
        raise PermissionError(errno.EPERM, "Operation not permitted")

    monkeypatch.setattr(os, "link", link)
    monkeypatch.setattr(tables, "snapshot", nullcontext)  # the test is in a transaction already
    backups.backup(tmp_path / "backup.zip")
    assert os.listdir(tmp_path) == ["backup.zip"] and zipfile.ZipFile(tmp_path / "backup.zip").testzip() is None
