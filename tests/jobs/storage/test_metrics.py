"""A node's reports of metrics, made by the agent's code and taken by the server's views."""

import json
import math
import random
import time
from datetime import timedelta
from decimal import Decimal

import pytest
from django.test import Client
from django.utils import timezone

from bench.checkpoints import rig
from jobs.extensions import attempt_started
from jobs.models import Attempt, EndReason, Execution, Extremes, Kind, Run, Series, Stage, State
from jobs.runs import descriptions
from jobs.runs.routing import situation
from jobs.storage import metrics
from jobs.storage.metrics import reports, writing
from operations import retention, tables
from skyfare.agent.metrics.tracks import Track, Tracks
from tests.cast import signed_in
from tests.lab import write_metric
from web import curves


class Node:
    def __init__(self, run, token, rank=0, number=1, saved_at=None):
        self.token, self.saved_at, self.sequence, self.tracks = token, saved_at, 0, Tracks(print)
        self.path, attempt = f"/agent/v1/nodes/{rank}/commands/{number}/report", run.attempts.last()
        command = run.commands.get_or_create(number=number, document=run.document)[0]
        node = attempt.nodes.get_or_create(rank=rank)[0]
        Execution.objects.create(command=command, node=node, stage=Stage.RUNNING)

    def log(self, values, name="loss", at=None, **more):
        """`values` is by step, or a list for a script that gives none."""
        for step, value in values.items() if isinstance(values, dict) else ((None, each) for each in values):
            self.tracks.add(name, 0, step, at or time.time(), value)
        self.sequence += 1
        return self.send({"sequence": self.sequence, "series": self.tracks.take(), "saved_at": self.saved_at, **more})

    def send(self, batch):
        self.last, body = batch, {"stage": Stage.RUNNING, "metrics": batch}
        return Client().post(self.path, body, "application/json", headers={"Authorization": f"Bearer {self.token}"})


def attempt(run, **options):
    token, began = rig.new_attempt(run), timezone.now() - timedelta(hours=1)
    facts = {"number": run.attempts.count(), "started_at": began, "running_at": began, "num_nodes": 2}
    Attempt.objects.filter(pk=run.attempts.last().pk).update(**facts)
    attempt_started.send(Attempt, attempt=run.attempts.last())
    return Node(run, token, **options)


def summary(run, name="loss"):
    return metrics.summaries([run])[run.pk][name]


def curve(run, name="loss"):
    return {step: value for step, _, value in metrics.curves([run], name)[run.pk]}


@pytest.fixture
def run(db):
    run = rig.new_run()
    run.team.members.add(run.user)
    run.state, run.created_at = State.RUNNING, timezone.now() - timedelta(hours=2)
    run.save()
    return run


@pytest.mark.parametrize("seed", range(2))
def test_the_summary_stays_exact_through_thinning_and_reclaims(run, seed):
    chance, truth = random.Random(seed), {}
    for _ in range(5):
        first, node = chance.randrange(len(truth) + 1), attempt(run, saved_at=time.time())
        truth, drift = {step: truth[step] for step in range(first)}, chance.choice([-1, 0, 1])
        for size in (1, chance.randrange(1, 2500), chance.randrange(1, 2500)):  # the first shows what was undone
            new = {step: drift * step + chance.gauss(0, 3) for step in range(len(truth), len(truth) + size)}
            node.log(new)
            truth |= new
            assert summary(run) == (len(truth) - 1, truth[len(truth) - 1], min(truth.values()), max(truth.values()))
            assert curve(run).items() <= truth.items() and len(curve(run)) <= writing.MOST_POINTS
    assert Extremes.objects.exists()


def test_a_resent_report_and_a_released_attempt_change_nothing(run):
    old = attempt(run)
    old.log([3, 2])
    first = old.last
    old.log([1])
    assert old.send(first).status_code == 200 and curve(run) == {1: 3, 2: 2, 3: 1}
    attempt(run).log([7])  # with nothing saved, the script starts again
    assert old.log([-1], links={"https://wandb.ai/a/b/runs/c": "W&B"}).json()["error"]["code"] == "superseded"
    assert curve(run) == {1: 7} and summary(run) == (1, 7, 7, 7) and not run.tracker_links.exists()


def test_points_with_no_step_go_on_from_the_save(run):
    node, began = attempt(run), time.time() - 100
    for second in range(1, 9):
        node.log([second], at=began + second)
    attempt(run, saved_at=began + 5.5).log([60, 70])
    assert curve(run) == {1: 1, 2: 2, 3: 3, 4: 4, 5: 5, 6: 60, 7: 70}


def test_a_count_that_began_again_lines_up_after_a_reclaim(run):
    node = attempt(run)
    node.log({1: 1, 5: 2, 9: 3})
    node.log({1: 4, 5: 5})
    attempt(run, saved_at=time.time()).log({5: 6})
    assert curve(run) == {1: 1, 5: 2, 9: 3, 10: 4, 14: 6}


@pytest.mark.parametrize("kept", [15, 10, 5])
def test_a_script_that_counts_each_epoch_anew_goes_on_from_the_epoch_that_it_saved(run, kept):
    node, began = attempt(run), time.time() - 100
    for done in range(15):  # three epochs of five steps
        node.log({done % 5: done}, at=began + done)
    attempt(run, saved_at=began + kept - 0.5).log({0: -1, 1: -2})
    assert curve(run) == {**{step: step for step in range(kept)}, kept: -1, kept + 1: -2}


def test_the_lowest_node_that_logs_a_name_counts(run):
    head = attempt(run)
    other = Node(run, head.token, rank=1)
    other.log({1: 9})
    head.log({1: 1})
    other.log({2: 9})
    other.log({2: 5}, "only_there")
    assert curve(run) == {1: 1} and curve(run, "only_there") == {2: 5}


def test_a_clusters_jobs_have_metrics_of_their_own(run):
    Run.objects.filter(pk=run.pk).update(kind=Kind.CLUSTER)
    first = attempt(run)
    first.log({5: 1})
    Node(run, first.token, number=2).log({1: 2})
    assert curve(run, "job-1/loss") == {5: 1} and curve(run, "job-2/loss") == {1: 2}
    page = signed_in(run.user).get(f"/runs/{run.name}/metrics/?command=1")
    assert [row[:1] + row[2:4] for row in page.context["metrics"]["rows"]] == [("loss", 5, "1")]


def test_a_run_that_resumes_another_takes_over_its_curve(run):
    attempt(run).log({1: 5, 2: 4, 3: -9})
    follower = rig.new_run()
    follower.resumed_from = run
    follower.save()
    attempt(follower, saved_at=time.time()).log({3: 3})
    assert curve(follower) == {1: 5, 2: 4, 3: 3} and summary(follower) == (3, 3, 3, 5) and summary(run).least == -9


def test_later_names_get_short_curves_and_exact_summaries(run, monkeypatch):
    monkeypatch.setattr(reports, "FULL_CURVES", 1)
    monkeypatch.setattr(reports, "MOST_NAMES", 2)
    node, values = attempt(run), {step: (step * 37) % 101 for step in range(1, 301)}
    for name in "abc":
        node.log(values, name)
    assert len(curve(run, "a")) == 300 and len(curve(run, "b")) <= reports.FEWER_POINTS
    assert summary(run, "b") == summary(run, "a") and run.series.count() == 2


def test_what_is_not_finite_is_kept_in_valid_json_and_in_a_backup(run, tmp_path):
    node, client = attempt(run), signed_in(run.user)
    node.log({1: 2, 2: math.inf, 3: math.nan})
    node.log({1: math.nan}, "broken")
    with open(tmp_path / "rows", "w+b") as file:
        tables.dump(Series, file)
        file.seek(0)
        tables.load(Series, file)
    shown = json.loads(client.get(f"/api/v1/runs/{run.name}/metrics/").content, parse_constant=pytest.fail)["metrics"]
    assert [each["value"] for each in shown["loss"].pop("points")] == [2, "Infinity", "NaN"]
    assert shown["loss"] == {"last": "NaN", "min": 2, "max": "Infinity", "step": 3} and shown["broken"]["min"] == "NaN"
    assert "Did you mean `loss`?" in client.get(f"/api/v1/runs/{run.name}/metrics/?name=los").text
    line, cross = json.loads(json.dumps(curves.figure([run], "loss"), allow_nan=False))["data"]
    assert line["y"] == [2, None, None] and (cross["x"], cross["text"]) == ([2], ["Infinity"])


@pytest.mark.parametrize(
    "flaw",
    [
        {"links": {"javascript:alert(1)//": "W&B"}},
        {"series": {"loss": {"points": "AAAA"}}},
        {"series": {"a\0": {"points": "A" * 32}}},
    ],
)
def test_a_malformed_batch_is_refused(run, flaw):
    assert attempt(run).send({"sequence": 1, **flaw}).status_code == 400


def test_logged_steps_give_a_pace_and_a_forecast_but_never_count_as_a_hook(run, monkeypatch):
    node, now = attempt(run), timezone.now()
    Attempt.objects.update(accrued=2, accrued_until=now + timedelta(seconds=200), num_nodes=1)
    for step in (10, 20, 30):
        monkeypatch.setattr(timezone, "now", lambda step=step: now + timedelta(seconds=(step - 10) * 10))
        node.log({step: 1}, step=step, total_steps=390)
    (shown,) = descriptions.describe([run])
    assert shown["progress"] == {"step": 30, "total_steps": 390}
    assert (shown["forecast"]["cost"], shown["forecast"]["basis"]) == ("3.00", "steps")  # an hour more, at $1
    assert not situation.can_move(run, run.attempts.get(), now)
    assert "about 1 h to go" in signed_in(run.user).get(run.get_absolute_url()).text


def test_with_no_pace_the_forecast_is_the_expected_duration_until_that_has_passed(run):
    attempt(run)
    Attempt.objects.update(accrued=1, accrued_until=timezone.now(), num_nodes=1)
    for duration, cost in (("3h", Decimal(3)), ("30m", None)):
        run.commands.update(document={"expected_duration": duration})
        forecast = descriptions.describe([Run.objects.get(pk=run.pk)])[0]["forecast"]
        assert (forecast and round(Decimal(forecast["cost"]), 2)) == cost


def test_a_curve_is_drawn_against_step_time_and_cost_with_its_reclaim(run):
    start = timezone.now().replace(microsecond=0) - timedelta(minutes=50)

    def at(minutes):
        return start + timedelta(minutes=minutes)

    attempt(run).log({1: 9}, at=at(5).timestamp())
    attempt(run, saved_at=1).log({2: 8}, at=at(35).timestamp())
    spans = {1: (0, 10, 1, EndReason.RECLAIMED), 2: (30, 40, 4, "")}
    for number, (began, ended, cost, why) in spans.items():
        ends = dict.fromkeys(["released_at", "ended_at", "accrued_until"], at(ended))
        run.attempts.filter(number=number).update(started_at=at(began), accrued=cost, end_reason=why, **ends)
    for against, xs, mark in (("step", [1, 2], 2), ("time", [5, 15], 10), ("cost", [0.5, 3], 1)):
        figure = curves.figure([run], "loss", against)
        assert figure["data"][0]["x"] == xs and [each["x0"] for each in figure["layout"]["shapes"]] == [mark]


def test_a_refresh_with_nothing_new_is_empty(run):
    node, client = attempt(run), signed_in(run.user)
    node.log({1: 1}, "<b>", links={"https://wandb.ai/a/b/runs/c": "W&B"})
    page = client.get(run.get_absolute_url())
    assert "<b>" not in page.text and "W&amp;B on wandb.ai</a>" in page.text
    again = f"/runs/{run.name}/metrics/{page.context['metrics']['refresh']}"
    assert client.get(again).status_code == 204
    node.log({2: 1}, "<b>")
    assert client.get(again).status_code == 200


def test_retention_keeps_the_summary_and_the_curve(run):
    write_metric(run, "loss", [(step, 0, -step) for step in range(600)])
    assert Extremes.objects.exists()
    Run.objects.update(ended_at=timezone.now() - timedelta(days=10_000))
    retention.apply()
    assert not Extremes.objects.exists() and summary(run) == (599, -599, -599, 0)
    assert metrics.curves([run], "loss")[run.pk][300] == (300, 0, -300)


def test_an_evaluation_that_counts_its_own_steps_does_not_shift_the_training():
    track = Track(0, counted=False)
    for step in (10, 20, 1, 2, 30, 40, 1, 2, 50):
        track.add(step, 0, 1.0)
    assert [step for step, _, _ in track.points] == [10, 20, 21, 22, 30, 40, 41, 42, 50]
