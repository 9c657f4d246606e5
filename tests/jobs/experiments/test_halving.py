"""Stopping a sweep's runs early."""

# ruff: noqa: F811
import math
from datetime import timedelta
from decimal import Decimal

import pytest
from django.utils import timezone
from hypothesis import given
from hypothesis import strategies as st

from jobs.experiments import progress, retrying, savings, turns
from jobs.experiments.halving import Entry, losers, value_at
from jobs.experiments.lookup import Experiment
from jobs.models import Phase, Run
from jobs.runs import actions
from operations import retention
from skyfare.errors import Refused
from tests.jobs.experiments.sweeping import fail, go_on, report, states, sweep_of
from tests.jobs.runs.routing.conftest import world  # noqa: F401

HALVING = {"minimize": "loss", "halve_from": 10}


def stopped(*curves, factor=2):
    entries = [Entry(run, curve[-1], curve) for run, curve in enumerate(curves)]
    return {each.run for each, _ in losers(entries, len(entries), factor)}


def test_half_pass_each_rung_and_a_run_is_compared_only_with_those_that_have_reached_it():
    assert stopped([4], [1], [3], [2]) == {0, 2}
    assert stopped([4], [1], [3], [2], [5], [6], factor=3) == {0, 2, 4, 5}
    assert stopped([1, 0.9], [2, 0.5], [3], [4]) == {0, 2, 3}
    assert stopped([1], [1], [1], [1]) == set()
    assert stopped([1, 1], [2, 0.5]) == {0}, "it started worse, and has caught up"
    assert stopped([2, 0.5], [1]) == set(), "it has the best value so far"
    assert stopped([None, 3], [1]) == set()


@given(st.lists(st.lists(st.integers(0, 9), min_size=1, max_size=4), min_size=1, max_size=9), st.integers(2, 4))
def test_the_best_run_so_far_is_never_stopped(curves, factor):
    best = min(curve[-1] for curve in curves)
    assert all(curves[run][-1] > best for run in stopped(*curves, factor=factor))


def test_a_value_between_two_reports_is_on_the_line_between_them_unless_they_are_far_apart():
    points = [(8, 0, 4.0), (12, 0, 2.0), (100, 0, 1.0), (110, 0, math.nan)]
    assert [value_at(points, step) for step in (5, 8, 10, 20, 105, 120)] == [None, 4, 3, None, None, None]


@pytest.mark.parametrize("goal", ["minimize", "maximize"])
def test_runs_that_take_turns_and_report_at_different_steps(world, goal):
    runs = sweep_of(world, 6, max_parallel=2, **{goal: "loss"}, halve_from=10)
    quality, every, steps = [3, 5, 1, 6, 2, 4], [1, 3, 5, 2, 7, 4], dict.fromkeys(runs, 0)
    while running := world.running():
        assert len(running) <= 2
        for run in running:
            at, before, steps[run] = runs.index(run), steps[run], steps[run] + 21
            curve = {step: quality[at] + 5 / step for step in range(before + 1, steps[run]) if step % every[at] == 0}
            report(run, {step: -value if goal == "maximize" else value for step, value in curve.items()})
            if steps[run] >= 105:
                world.finish(run)
        go_on(world, minutes=1)
    assert states(runs)[1:] == ["cancelled", "succeeded", "cancelled", "cancelled", "cancelled"]
    assert sum(steps.values()) <= 6 * 105 / 2
    assert progress.progress(Experiment(runs[0].team, "study"))["state"] == "succeeded"


def test_a_stopped_run_saves_keeps_its_checkpoint_and_once_continued_is_left_alone(world, settings):
    best, loser = sweep_of(world, 2, **HALVING)
    world.save(loser)
    report(best, {10: 1.0})
    report(loser, {10: 2.0, 25: 1.9})
    turns.drive(best.sweep_id)
    assert loser.attempts.get(phase=Phase.DRAINING).drain_until == timezone.now() + timedelta(seconds=120)
    assert world.reason(loser).startswith("Stopped early: its loss of 2 at step 10 is not the best of 2 runs.")
    assert savings.saved_by_stopping(Run.objects.all()) == {loser.pk: None}

    settings.KEEP_DAYS = {**settings.KEEP_DAYS, "checkpoints": 0.01}
    go_on(world, hours=1)
    retention.apply()
    assert not loser.checkpoints.get().pruned
    report(best, {100: 0.5})
    world.finish(best)
    saved = savings.saved_by_stopping(Run.objects.all())[loser.pk]
    assert (round(saved.cost, 4), saved.gpu_hours) == (Decimal("7.41") * 3 / 4, 8 * 3 / 4)

    with pytest.raises(Refused, match="not stopped early"):
        retrying.continue_stopped(best.user, best)
    retrying.continue_stopped(loser.user, loser)
    go_on(world)
    report(loser, {40: 1.8, 80: math.nan})
    go_on(world)
    assert states([loser]) == ["running"] and savings.saved_by_stopping(Run.objects.all()) == {}


def test_a_run_that_diverges_is_stopped_at_once_and_sets_no_bar(world):
    first, second, third = sweep_of(world, 3, **HALVING)
    report(first, {10: 0.1, 20: 0.1, 21: math.nan})
    report(second, {10: 5.0, 20: 4.0})
    report(third, {0: math.inf})
    go_on(world)
    assert states([first, second, third]) == ["cancelled", "running", "running"]
    assert "it has diverged. Its loss was nan at step 21" in world.reason(first)


def test_a_failed_run_sets_no_bar_and_its_retry_is_not_stopped_for_its_last_try(world):
    first, second = sweep_of(world, 2, **HALVING)
    report(first, {10: 1.0})
    fail(world, first)
    report(second, {10: 2.0})
    go_on(world)
    assert states([second]) == ["running"]
    report(first, {11: math.nan})
    world.clock.shift(1)
    actions.retry(first.user, first)
    go_on(world, seconds=1)
    assert states([first, second]) == ["running", "running"]


def test_steps_that_a_reclaim_undid_are_judged_as_they_are_done_again(world):
    first, second = sweep_of(world, 2, **HALVING)
    report(first, {5: 9.5, 10: 9.0})
    go_on(world)
    world.reclaim(first)
    report(first, {6: 9.2})
    report(second, {10: 2.0})
    go_on(world)
    assert states([first, second]) == ["running", "running"]
    report(first, {10: 1.0})
    go_on(world)
    assert states([first, second]) == ["running", "cancelled"]


def test_the_owner_hears_once_of_a_metric_that_no_run_reports(world):
    first, _ = sweep_of(world, 2, **HALVING)
    report(first, {10: 1.0}, name="val_loss")
    world.finish(first)
    go_on(world)
    told = first.events.get(reason__contains="can stop no run early").reason
    assert told.endswith("none has reported loss. This run reported val_loss.")


def test_a_long_runs_value_at_an_early_rung_outlasts_the_thinning_of_its_curve(world):
    first, second = sweep_of(world, 2, max_parallel=1, **HALVING)
    report(first, {1: 10.0, 10: 1.0})
    go_on(world)
    report(first, {step: 10 / step for step in range(11, 20_000)})
    world.finish(first)
    go_on(world)
    report(second, {10: 2.0})
    go_on(world)
    assert states([first, second]) == ["succeeded", "cancelled"]


def test_a_run_is_not_stopped_at_its_last_step(world):
    best, reporting, silent = sweep_of(world, 3, **HALVING, halving_factor=3)
    report(best, {10: 1.0})
    report(reporting, {10: 2.0})
    world.report(reporting, 10, 10)
    go_on(world)
    assert states([reporting]) == ["running"]
    world.finish(best)
    report(silent, {10: 3.0})
    go_on(world)
    assert states([silent]) == ["running"]
    report(silent, {11: 3.0})
    go_on(world)
    assert states([reporting, silent]) == ["running", "cancelled"]
