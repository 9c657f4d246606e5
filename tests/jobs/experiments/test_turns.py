"""A sweep's limits on runs at once and on cost."""

# ruff: noqa: F811
from decimal import Decimal

import pytest
from django.db import connection
from django.db.models import Sum
from django.test.utils import CaptureQueriesContext
from django.utils import timezone

from billing.models import Budget
from jobs.experiments import cancelling, retrying, sweeps, turns
from jobs.experiments.lookup import Experiment
from jobs.models import Attempt, EndReason, Phase, Run, State, Sweep
from jobs.reconciler import waiting
from jobs.reconciler.step import reconcile
from jobs.runs import actions
from pricing.models import Offer
from skyfare.errors import Refused
from skyfare.spec.sweeps import Options
from tests.jobs.experiments.sweeping import asked, fail, go_on, states, sweep_of
from tests.jobs.runs.routing.conftest import world  # noqa: F401
from tests.jobs.test_locks import interleavings


def retry_failed(run, **limits):
    return retrying.retry_failed(run.user, Experiment(run.team, run.experiment), Options(**limits))


def accrued():
    return Attempt.objects.aggregate(sum=Sum("accrued"))["sum"]


def test_runs_take_turns_in_order_and_keep_their_place_until_their_machines_are_gone(world):
    runs = sweep_of(world, 4, max_parallel=2)
    assert world.running() == runs[:2]
    assert world.reason(runs[2]) == "Waiting for its turn in its sweep, which runs 2 at a time."
    world.reclaim(runs[0])
    go_on(world)
    assert world.running() == runs[:2] and len(world.path(runs[0])) == 2

    world.cloud.slow = True
    fail(world, runs[1])
    go_on(world, seconds=5)
    assert states(runs) == ["running", "failed", "queued", "queued"]
    assert retry_failed(runs[1]) == ([runs[1].name], {})
    world.cloud.slow = False
    go_on(world, minutes=1)
    assert world.running() == [runs[0], runs[2]]
    for ending, then in ((0, [2, 3]), (2, [1, 3]), (1, [3]), (3, [])):
        world.finish(runs[ending])
        go_on(world)
        assert world.running() == [runs[each] for each in then]
    assert Sweep.objects.get().due_at is None

    actions.retry(runs[0].user, runs[0])
    go_on(world)
    assert world.running() == runs[:1]


def test_a_run_that_is_held_back_costs_nothing_and_is_cancelled_without_starting(world):
    def queries(count):
        runs = sweep_of(world, 1, max_parallel=1)
        with CaptureQueriesContext(connection) as submitting:
            sweep = sweeps.submit(*asked(world, count, max_parallel=1))
        turns.drive(sweep.pk)
        reconcile(sweep.runs.earliest("pk").pk)
        with CaptureQueriesContext(connection) as waiting_for_a_turn:
            turns.drive(sweep.pk)
            waiting.look()
        assert sweep.runs.filter(held_back=True, due_at=None, state=State.QUEUED).count() == count - 1
        cancelling.cancel(runs[0].user, "study")
        go_on(world)
        assert set(states(sweep.runs.all())) == {"cancelled"}
        assert Attempt.objects.filter(run__sweep=sweep).count() == 1
        return len(submitting), len(waiting_for_a_turn)

    assert queries(2) == queries(25)


def test_the_cost_limit_holds_through_a_reclaim_and_a_retry_and_runs_save_first(world):
    world.connect("real", "gcp,us-central1-a,a2-highgpu-8g,A100,8,spot,6,50")  # ten cents a minute
    runs = sweep_of(world, 3, max_parallel=2, max_cost="10")
    go_on(world, minutes=20)
    world.reclaim(runs[0])
    go_on(world, minutes=11)
    go_on(world, minutes=17)
    assert world.running() == runs[:2] and accrued() == pytest.approx(Decimal("9.6"), abs=Decimal("0.01"))

    world.clock.shift(61)  # no run has accrued this yet
    turns.drive(runs[0].sweep_id)
    leaving = Attempt.objects.filter(phase=Phase.DRAINING, end_reason=EndReason.LIMIT, drain_until__gt=timezone.now())
    assert leaving.count() == 2
    go_on(world, seconds=30)
    assert states(runs) == ["failed"] * 3 and not world.cloud.groups and not runs[2].attempts.exists()
    assert Decimal("9.8") < accrued() <= 10
    assert "its sweep's cost limit of $10.00" in world.reason(runs[2])

    with pytest.raises(Refused, match="reached its cost limit"):
        actions.retry(runs[0].user, runs[0])
    with pytest.raises(Refused, match="counts all that the sweep has spent"):
        retry_failed(runs[0], max_cost="10.20")
    assert retry_failed(runs[0], max_cost="11")[0] == [run.name for run in runs]
    go_on(world)
    assert world.running() == runs[:1], "what is left pays for the start of one run, and not of two"
    for _ in range(22):
        go_on(world, seconds=30)
    assert states(runs) == ["failed"] * 3 and Decimal("10.8") < accrued() <= 11


def test_what_was_spent_while_the_server_was_down_counts_before_any_run_gets_a_turn(world):
    runs = sweep_of(world, 3, max_parallel=2, max_cost="10")
    world.finish(runs[0])
    world.clock.shift(2 * 3600)
    turns.drive(runs[0].sweep_id)
    go_on(world)
    assert states(runs) == ["succeeded", "failed", "failed"] and not runs[2].attempts.exists()


def test_a_sweep_that_is_refused_leaves_nothing_and_one_sent_again_is_the_first(world):
    with pytest.raises(Refused, match="would be spent before a run"):
        sweeps.submit(*asked(world, 3, max_cost="0.001"))
    budget = Budget.objects.create(experiment="study", hourly=1, action=Budget.Action.REFUSE)
    with pytest.raises(Refused, match=r"allows \$1.00/hr"):
        sweeps.submit(*asked(world, 3, key="once"))
    assert not (Run.objects.exists() or Sweep.objects.exists())
    budget.hourly = 15
    budget.save()
    assert sweeps.submit(*asked(world, 3, key="once")) == sweeps.submit(*asked(world, 3, key="once"))
    go_on(world)
    assert sorted(states(Run.objects.all())) == ["running", "running", "waiting"]


def drive(runs):
    turns.drive(runs[0].sweep_id)


def retry(runs):
    retry_failed(runs[0])


def cancel(runs):
    cancelling.cancel(runs[0].user, "study")


@pytest.mark.postgres
@pytest.mark.django_db(transaction=True)
@pytest.mark.parametrize(("first", "second"), [(drive, drive), (drive, retry), (retry, drive), (drive, cancel)])
def test_racing_workers_give_no_turn_too_many(world, first, second):
    def prepare():
        Run.objects.update(state=State.SUCCEEDED, ended_at=timezone.now())
        runs = sweep_of(world, 3, max_parallel=1)
        fail(world, runs[0])
        reconcile(runs[0].pk)
        world.settle()
        return runs

    for runs in interleavings(prepare, first, second):
        with_a_turn = list(Run.objects.filter(ended_at=None, held_back=False))
        assert with_a_turn == ([] if second is cancel else [runs[1]])


@pytest.mark.postgres
@pytest.mark.django_db(transaction=True)
def test_a_sweep_that_is_sent_twice_at_once_is_stored_once(world):
    keys = iter(range(100))

    def submit(sent):
        sent["got"].append(sweeps.submit(*asked(world, 2, key=sent["key"])))

    world.submit()  # which makes the user and the team
    for sent in interleavings(lambda: {"key": f"key {next(keys)}", "got": []}, submit, submit, locking="^INSERT"):
        assert sent["got"] == [Sweep.objects.latest("pk")] * 2 and sent["got"][0].runs.count() == 2


def test_a_cancel_in_several_batches_frees_no_place_for_a_run_that_it_has_yet_to_reach(world, monkeypatch):
    world.cloud.dry_zones = set(Offer.objects.values_list("zone", flat=True))
    runs, cancel_all = sweep_of(world, 3, max_parallel=1), cancelling.cancelling.cancel_all
    assert states(runs) == ["waiting", "queued", "queued"]
    monkeypatch.setattr("jobs.runs.cancelling.MOST", 1)
    monkeypatch.setattr("jobs.runs.cancelling.cancel_all", lambda *given: (cancel_all(*given), drive(runs)))
    cancel(runs)
    assert list(Run.objects.filter(held_back=False)) == runs[:1]
