"""What the CLI and the Python API do with no server."""

import json
import re

import pytest

import skyfare
from skyfare import cli
from tests.needs import ROOT


def error_of(capsys, *words):
    assert cli.main(["--json", *words]) in (1, 2)
    return json.loads(capsys.readouterr().out)["error"]["message"]


def test_the_manual_names_all_of_the_python_api_and_nothing_else():
    rows = re.findall(r"^\| (`.*?) \|", (ROOT / "docs/python.md").read_text(), re.MULTILINE)
    named = set(re.findall(r"`([\w.]+)[(`]", " ".join(rows)))
    members = {f"run.{name}" for name in dir(skyfare.Run({"name": "x"})) if not name.startswith("_")}
    assert named == {*skyfare.__all__, *members, "Task.from_yaml", "task.overridden"}


@pytest.mark.parametrize("function", [skyfare.runs, skyfare.costs, skyfare.set_budget, skyfare.import_bills])
def test_a_mistyped_keyword_is_refused_and_not_ignored(function):
    with pytest.raises(TypeError, match="teem"):
        function(teem="vision")


@pytest.mark.parametrize("url", ["http://[::1", "http://localhost:port", f"http://{'a' * 70}.localhost", "localhost:1"])
def test_a_broken_address_says_so(url, capsys, monkeypatch):
    monkeypatch.setenv("SKYFARE_URL", url)
    assert "is not a server's address" in error_of(capsys, "status")


def test_a_file_that_cannot_be_used_is_named(capsys, monkeypatch, tmp_path):
    monkeypatch.setenv("SKYFARE_HOME", str(tmp_path))
    (tmp_path / "login.json").mkdir()
    assert error_of(capsys, "api", "logout") == f"Cannot use {tmp_path}/login.json: Is a directory."


def test_no_copies_of_a_job_is_an_error(capsys):
    assert "--num-jobs is from 1" in error_of(capsys, "jobs", "launch", "--num-jobs", "0", "true")


@pytest.mark.parametrize(
    ("typed", "passed", "as_json"),
    [
        ("status -o json", "status", True),
        ("--json status x --output json", "status x", True),
        ("exec dev -- train --json", "exec dev -- train --json", False),
        ("ssh dev kubectl get pods -o json", "ssh dev kubectl get pods -o json", False),
    ],
)
def test_whose_json_flag_it_is(typed, passed, as_json, monkeypatch):
    seen = []
    monkeypatch.setattr(cli, "_dispatch", seen.append)
    cli.main(typed.split())
    assert (seen, cli.output.as_json) == ([passed.split()], as_json)
