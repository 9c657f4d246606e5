"""An experiment through REST, the Python API and the CLI."""

import csv
import io
import json
from decimal import Decimal

import pytest
from django.db import connection
from django.test.utils import CaptureQueriesContext

import skyfare
from billing.models import CostRecord
from jobs.models import Run, State
from skyfare import experiments, transport
from skyfare.cli import main
from skyfare.errors import BadInput, NotFound
from tests.cast import post

pytestmark = pytest.mark.usefixtures("as_member")
AWKWARD = ["a b/c", "..", ".", "a/cancel", "a/../b//", "50% é 学習 ?x=1#y", "a%2Fb", "<b>&\"'</b>", "two\nlines"]


def states():
    return dict(Run.objects.values_list("name", "state"))


def test_an_experiment_has_its_runs_results_and_costs(lab, capsys):
    lab.rates()
    lab.run("elsewhere", experiment="other", cost=100)
    assert main(["experiment", "rates", "--json"]) == 0
    found = json.loads(capsys.readouterr().out, parse_constant=pytest.fail)
    runs = {run["name"]: run for run in found["runs"]}
    assert list(runs) == list("abcde") and found["varied"] == ["LR"]
    assert runs["b"]["params"] == {"LR": "1e-2", "SEED": "1"}
    assert runs["d"]["metrics"] == {"loss": {"last": "NaN", "min": 3, "max": 3, "step": 2}}
    assert found["cost"].keys() == runs["a"]["cost"].keys()
    assert Decimal(found["cost"]["accrued"]) == sum(Decimal(run["cost"]["accrued"]) for run in runs.values()) == 20
    assert (found["best"]["run"], found["goal"]) == ("b", {"metric": "loss", "direction": "min"})
    assert main(["experiment", "rates"]) == 0
    text = capsys.readouterr().out
    assert [line.split()[0] for line in text.splitlines()[2:7]] == list("baecd") and "SEED" not in text
    assert "4 succeeded, 1 stopped early" in text and "b (LR=1e-2), with the lowest last loss, 0.25" in text


def test_the_goal_is_what_is_asked_or_the_sweeps_or_a_guess(lab):
    lab.rates()
    assert skyfare.experiment("rates", metric="acc")["best"]["run"] == "a"
    assert skyfare.experiment("rates", metric="loss", direction="max")["best"]["run"] == "c"
    with pytest.raises(BadInput, match="Did you mean `loss`"):
        skyfare.experiment("rates", metric="los")
    Run.objects.update(sweep=lab.sweep(metric="acc", maximize=False))
    assert skyfare.experiment("rates")["best"]["run"] == "c"


def test_a_run_that_was_cut_short_or_is_infinite_is_not_the_best(lab):
    lab.run("crashed", logged={"loss": [0.1]}, state=State.FAILED)
    lab.run("endless", logged={"loss": ["-inf"]})
    assert skyfare.experiment("rates")["best"]["run"] == "crashed"
    lab.run("whole", logged={"loss": [0.2]})
    assert skyfare.experiment("rates")["best"]["run"] == "whole"


def test_simulated_spend_and_currencies_stay_apart(lab, books):
    for name in "abc":
        lab.run(name, cost=3)
    lab.run("trial", cost=100, simulated=True)
    for name, currency in ("a", "EUR"), ("b", "USD"):
        CostRecord.objects.filter(attempt__run__name=name).update(billed=2, covered=3, currency=currency)
    found = skyfare.experiment("rates")
    assert (found["simulated"], found["cost"]["accrued"], found["simulated_cost"]["accrued"]) == (
        False,
        "9.00",
        "100.00",
    )
    assert found["cost"]["billed_by_currency"] == {"EUR": "2.00", "USD": "2.00"}
    assert (found["cost"]["total"], found["cost"]["unbilled"]) == (None, "3.00")
    (listed,) = skyfare.list_experiments()
    assert (listed["runs"], listed["accrued"], listed["simulated_accrued"]) == (4, "9.00", "100.00")


def test_any_name_finds_its_own_runs(lab):
    for n, name in enumerate(AWKWARD):
        lab.run(f"run-{n}", experiment=name, state=State.QUEUED)
    assert [each["name"] for each in skyfare.list_experiments()] == AWKWARD[::-1]
    for n, name in enumerate(AWKWARD):
        assert not {"", ".", ".."} & set(experiments.segment(name).split("/"))
        assert [run["name"] for run in skyfare.cancel_experiment(name)["runs"]] == [f"run-{n}"]
        assert list(states().values()).count("cancelled") == n + 1


def test_two_teams_with_one_name_stay_apart(lab, cast):
    lab.run("ours", cost=1, state=State.QUEUED)
    lab.run("theirs", cost=50, state=State.QUEUED, team="speech")
    found = skyfare.experiment("rates")
    assert ([run["name"] for run in found["runs"]], found["cost"]["accrued"]) == (["ours"], "1.00")
    with pytest.raises(NotFound):
        skyfare.cancel_experiment("rates", team="speech")
    cast.speech.members.add(cast.member.user)
    for client in (cast.member, cast.admin):
        error = post(client, "experiments/rates/cancel/").json()["error"]
        assert error["code"] == "ambiguous" and "speech, vision" in error["message"]
    assert set(states().values()) == {"queued"}
    assert main(["cancel", "--experiment", "rates", "--team", "Speech", "-y"]) == 0
    assert states() == {"ours": "queued", "theirs": "cancelled"}


def test_an_admin_cancels_another_teams_experiment_only_by_naming_the_team(lab, cast):
    lab.run("theirs", state=State.QUEUED, team="speech")
    assert cast.admin.get("/api/v1/experiments/rates/").json()["team"] == "speech"
    assert "which you are not in" in post(cast.admin, "experiments/rates/cancel/").json()["error"]["message"]
    lab.run("ours", state=State.QUEUED)
    cast.vision.members.add(cast.admin.user)
    assert post(cast.admin, "experiments/rates/cancel/").json()["team"] == "vision"
    assert states() == {"ours": "cancelled", "theirs": "queued"}
    assert post(cast.admin, "experiments/rates/cancel/", {"team": "speech"}).json()["state"] == "cancelled"


def test_cancelling_leaves_clusters_and_results_alone(lab, capsys):
    lab.run("done")
    lab.run("waits", state=State.WAITING)
    lab.run("dev", state=State.IDLE, kind="cluster")
    assert main(["cancel", "--experiment", "rates"]) == 0
    assert states() == {"done": "succeeded", "waits": "cancelled", "dev": "idle"}
    assert "go on: dev" in capsys.readouterr().err


def test_waiting_exits_as_the_worst_of_its_runs(lab):
    wait = ["wait", "--experiment", "rates", "--timeout", "0"]
    assert main(wait) == 102
    lab.rates()
    assert main(wait) == 0
    for state, status in (State.CANCELLED, 103), (State.FAILED, 100), (State.WAITING, 101):
        lab.run(state.value, state=state)
        assert main(wait) == status
    assert main(["wait"]) == main([*wait, "a"]) == main(["cancel", "a", "--team", "vision"]) == 2


def test_waiting_outlasts_a_restart_and_reads_the_runs_once(lab, monkeypatch):
    lab.run("slow", state=State.RUNNING)
    asked, once = [], transport.Transport._once

    def restarting(self, method, url, *request):
        asked.append(url.partition("rates/")[2])
        if len(asked) in (2, 3):
            raise ConnectionRefusedError
        if len(asked) == 5:
            Run.objects.update(state=State.SUCCEEDED)
            lab.run("namesake", team="speech", state=State.RUNNING).team.members.add(lab.cast.member.user)
        return once(self, method, url, *request)

    monkeypatch.setattr(transport.Transport, "_once", restarting)
    monkeypatch.setattr("time.sleep", lambda seconds: None)
    assert skyfare.wait_experiment("rates")["state"] == "succeeded"
    assert asked == ["progress/", *["progress/?team=vision"] * 4, "?team=vision"]


def test_more_runs_take_no_more_queries(lab):
    def queries():
        with CaptureQueriesContext(connection) as made:
            skyfare.experiment("rates")
        return len(made)

    lab.run("first", cost=1, logged={"loss": [1]})
    queries()
    few = queries()
    lab.rates()
    assert queries() == few


def test_the_csv_holds_no_formula_and_keeps_text_as_written(lab, capsys):
    envs = {"run": "=1+1", "ID": "007", "LR": "-1e-4", "X": "-2+3", "NOTE": 'é,"\n'}
    lab.run("a", envs, cost=2, logged={"=loss": [-0.5], "gain": ["-inf"]})
    assert main(["experiment", "rates", "--csv", "-"]) == 0
    (row,) = csv.DictReader(io.StringIO(capsys.readouterr().out))
    assert [row[f"param.{name}"] for name in envs] == ["'=1+1", "007", "-1e-4", "'-2+3", 'é,"\n']
    assert (row["run"], row["last.=loss"], row["last.gain"]) == ("a", "-0.5", "'-Infinity")
    assert (row["accrued_usd"], row["billed"], row["simulated"]) == ("2.00", "", "False")
