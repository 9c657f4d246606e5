import json
import zipfile

import pytest

from tests.conftest import PAIRS
from tests.needs import ROOT
from tests.services import eventually

SAVES = 'cd $SKYFARE_CHECKPOINT_DIR; cat f && echo "${#WORD} letters" || { echo kept >f; exit 1; }'


def fill(server):
    """A failed run with a log, a checkpoint, a secret and a final bill."""
    server.market()
    name = server.until_ended(server.submit(SAVES, secrets={"WORD": "swordfish"}, team="vision"), "failed")["name"]
    server.json("sandbox", "bill")
    return name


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

    elsewhere = new_server(PAIRS[1])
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
    held = "from jobs.models import Stray; print(list(Stray.objects.values_list('ours', 'condemned')))"
    eventually(lambda: server.python(held) == "[(True, False)]")
    assert [(node["state"], node["run"]) for node in server.nodes()] == [("running", None)]
    private = [path for path in server.home.rglob("*") if "machines" not in path.parts]
    assert [path for path in [server.home, *private] if path.exists() and path.stat().st_mode & 0o077] == []


@pytest.mark.parametrize(
    "release", sorted((ROOT / "tests/operations/releases").glob("*.zip")), ids=lambda path: path.stem
)
def test_what_each_release_stored_opens_whole(new_server, release):
    """scripts/store-release made these, and what they must show."""
    expected, server = json.loads(release.with_suffix(".json").read_text()), new_server()
    server.json("restore", release)
    server.start().market()
    run = server.run(expected["run"]["name"])
    assert {key: run["cost"][key] for key in expected["run"]["cost"]} == expected["run"]["cost"]
    assert server.log(run["name"]) == expected["log"]
    assert_goes_on(server, run["name"])


def test_a_damaged_or_newer_backup_changes_nothing(server, new_server, tmp_path):
    good, empty = tmp_path / "good.zip", new_server()
    server.json("backup", good)
    data = good.read_bytes()
    (tmp_path / "cut").write_bytes(data[: len(data) // 2])
    (tmp_path / "flipped").write_bytes(data[:2000] + bytes(200) + data[2200:])
    with zipfile.ZipFile(tmp_path / "newer", "w") as newer:
        manifest = json.loads(zipfile.ZipFile(good).read("manifest.json"))
        newer.writestr("manifest.json", json.dumps({**manifest, "migrations": [["jobs", "9999_later"]]}))
    for name, words in (("cut", "cut short"), ("flipped", "damaged"), ("newer", "Upgrade"), ("none", "Cannot read")):
        assert words in empty.json("restore", tmp_path / name, status=2)["error"]["message"]
    assert "no installation" in empty.json("backup", tmp_path / "nothing.zip", status=1)["error"]["message"]


def test_secrets_outlive_a_change_of_key(new_server):
    server = new_server().start()
    name, first = fill(server), (server.home / "secret.key").read_text().strip()
    assert "server stop" in server.json("rotate-key", status=1)["error"]["message"]
    server.json("server", "stop")
    assert server.json("rotate-key") == {"resealed": 1, "keys": 2}
    assert server.json("rotate-key", "--forget-old")["keys"] == 1
    assert first not in (server.home / "secret.key").read_text()
    assert_goes_on(server.start(), name)


def test_retention_removes_logs_checkpoints_quotes_and_prices_and_keeps_costs(new_server):
    server = new_server(**{f"SKYFARE_KEEP_{kind}_DAYS": "30" for kind in ("LOGS", "CHECKPOINTS", "QUOTES", "PRICES")})
    name = fill(server.start())
    server.market("gcp,us-central1-a,a2-highgpu-8g,A100,8,spot,9.99,50")
    recent, cost = server.submit("echo up; sleep 600"), server.run(name)["cost"]
    server.until_log(recent, "up\n")
    eventually(lambda: server.python("from jobs.models import Saving; print(Saving.objects.first().swept)") == "True")
    left = server.python(f"""
        from datetime import timedelta
        from django.db.models import F
        from jobs import logs
        from jobs.models import Run
        from operations import retention
        from pricing.models import PriceChange, Quote
        logs.archive()
        ago = timedelta(days=31)
        Run.objects.update(ended_at=F("ended_at") - ago)
        Quote.objects.update(created_at=F("created_at") - ago)
        PriceChange.objects.update(at=F("at") - ago)
        retention.apply()
        prices = Run.objects.get(name={recent!r}).attempts.get().offer.history.values_list("price_per_hour", flat=True)
        print(Quote.objects.count(), *map(float, prices))""")
    assert left == "1 9.99"
    assert server.log(name) == "[skyfare] This log was removed 30 days after the run ended.\n"
    assert server.json("download", name, status=1)["error"]["code"] == "no_results"
    assert not [path for path in server.home.glob("store/checkpoints/1/**/*") if path.is_file()]
    assert server.run(name)["cost"] == cost and "up\n" in server.log(recent)
