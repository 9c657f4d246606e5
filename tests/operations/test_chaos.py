"""The simulation passes on the code as it is, and fails when any one rule is broken in it."""

import json
import shutil
import subprocess
import sys

import pytest

from tests.needs import ROOT
from tests.operations.breakages import BREAKAGES


def play(home, url, *rules):
    command = [sys.executable, "-m", "tests.operations.breakages", home, url, *rules]
    environment = {"PYTHONPATH": f"{ROOT}/client:{ROOT}/tests/guard"}
    return json.loads(subprocess.check_output(command, cwd=ROOT, env=environment))


@pytest.fixture
def home(tmp_path, _migrated_file):
    shutil.copy(_migrated_file, tmp_path)
    return tmp_path


def test_the_rules_hold(home):
    played = play(home, "")
    assert played["failures"] == []
    assert {"crashes", "commands", "overtaken", "reclaims", "price changes"} <= played["seen"].keys()


@pytest.mark.postgres
def test_the_rules_hold_on_postgres(tmp_path, postgres, _migrated_database):
    played = play(tmp_path, postgres.new_database(_migrated_database))
    assert played["failures"] == []
    assert {"crashes", "commands"} <= played["seen"].keys()


def test_breaking_each_rule_is_caught_and_its_seed_replays(home):
    for rule, caught in play(home, "", *BREAKAGES).items():
        assert caught, f"no history noticed that the rule {rule!r} was broken"
        assert [each["rule"] for each in caught["replayed"]] == [each["rule"] for each in caught["found"]]
