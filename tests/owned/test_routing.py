"""Own first, then burst, then home again."""

from datetime import timedelta

import pytest

from accounts.models import Team
from jobs.experiments import sweeps, turns
from jobs.locks import locked
from jobs.models import Attempt, EndReason, FallbackPolicy, Folder, GpuCap, Phase, Run, Sweep
from jobs.nodes.agent.messages import Progress
from jobs.reconciler import waiting
from jobs.reconciler.step import reconcile
from jobs.runs import submission
from jobs.runs.ending import fail, relocate
from jobs.storage.data import sources
from pricing import confirmations
from pricing.models import CoolDown, Evidence
from pricing.quotes import selected
from skyfare.errors import Refused
from skyfare.spec.sweeps import Options
from tests.owned.lab import OWNED, PINNED

LONG = {"expected_duration": "10h"}
DATA = {"uri": "s3://data/set", "region": "us-east-1"}


def policy(name="patient", **fields):
    return FallbackPolicy.objects.create(name=name, mode="auto-upgrade", **fields)


def evict(lab, run):
    """Someone else takes the run's GPU."""
    with locked(run.pk) as run:
        relocate(run, run.attempts.get(phase=Phase.LIVE), EndReason.RECLAIMED, "Evicted.")
    lab.outsiders += 1
    lab.settle()


def burst(lab, **task):
    """A run that reports its progress in the cloud, and the run that fills the pool."""
    filler, run = lab.start(4), lab.start(**LONG | task)
    assert (lab.where(filler), lab.where(run)) == (OWNED, "aws")
    lab.world.report(run, 1, 1000)
    return filler, run


@pytest.mark.parametrize(
    "task",
    [
        {},
        {"resources": {"use_spot": True}},
        {"resources": {"use_spot": False, "max_hourly_cost": 1}, "limits": {"max_price_per_hour": 1}},
        {"fallback": "fail-fast"},
        {"fallback": "auto-upgrade", "deadline": "30h", "limits": {"max_cost": 1}, **LONG},
    ],
)
def test_a_free_owned_machine_wins_though_its_rate_is_higher(lab, task):
    chosen = selected(lab.quote(**task))
    assert (chosen["provider"], chosen["internal"]) == (OWNED, True)
    assert (chosen["price_per_hour"], chosen["expected_cost"]) == ("5.00", "0.00")


def test_limits_on_money_neither_stop_nor_move_a_run_there(lab):
    limits = {"max_cost": 1, "max_price_per_hour": 1}
    run = lab.start(fallback="auto-upgrade", deadline="30h", limits=limits, **LONG)
    lab.world.report(run, 1, 1000)
    lab.settle(hours=1)
    assert lab.world.path(run) == [(OWNED, "")]


def test_pins_are_obeyed_both_ways(lab):
    in_cloud = lab.start(1, {"cloud": "aws"}, **LONG)
    lab.world.report(in_cloud, 1, 1000)
    lab.settle(minutes=5)
    lab.start(4)
    assert "never goes to a cloud" in " ".join(lab.quote(1, PINNED).notes)
    at_home = lab.start(1, PINNED, fallback="auto-upgrade", deadline="11h", **LONG)
    lab.settle(hours=2)
    assert (lab.where(in_cloud), lab.where(at_home)) == ("aws", "waiting")
    assert "room on your own machines" in at_home.reason


def test_egress_can_cost_more_than_a_cloud_does(lab):
    small, large = (selected(lab.quote(dataset={**DATA, "size_gb": size}, **LONG)) for size in (100, 1000))
    assert (small["provider"], small["expected_cost"], small["expected_internal"]) == (OWNED, "9.00", "50.50")
    assert large["provider"] == "aws"  # $90 of egress, against $40 of machine


def test_a_pools_shapes_do_not_hide_a_clouds_larger_machine(lab):
    lab.start(4)
    assert selected(lab.quote(2))["instance_type"] == "g-four"


def test_a_quote_for_a_full_pool_is_for_a_cloud_and_says_so(lab):
    free = selected(lab.quote())
    lab.start(4)
    quote = lab.quote()
    assert "This is a cloud, which bills for it: your own machines have no room" in " ".join(quote.notes)
    with pytest.raises(Refused, match="owned"):
        confirmations.require_kept(confirmations.of(free), selected(quote))
    confirmations.require_kept(confirmations.of(selected(quote)), free)


def test_a_run_that_was_quoted_owned_machines_buys_none_unless_its_task_says_so(lab):
    assert "it waits, and does not go to a cloud" in " ".join(lab.quote().notes)
    assert "at once to a cloud, which would now be AWS at $1.50/hr" in " ".join(
        lab.quote(fallback="auto-upgrade").notes
    )
    lab.start(2)
    plain, named = lab.start(1, {"use_spot": True}), lab.start(fallback="auto-upgrade")
    evict(lab, plain)
    evict(lab, named)
    lab.settle(hours=5)
    assert (lab.where(plain), lab.where(named)) == ("waiting", "aws")
    assert named.events.filter(reason__contains="has left your own machines, and is now billed").count() == 1
    lab.outsiders = 0
    lab.settle(minutes=1)
    assert lab.where(plain) == OWNED


def test_a_deadline_is_what_takes_such_a_run_to_a_cloud(lab):
    task = {"deadline": "12h", **LONG}
    assert "Only to meet its deadline does it go to a cloud" in " ".join(lab.quote(**task).notes)
    lab.start(2), lab.start(1)
    run = lab.start(**task)
    evict(lab, run)
    lab.settle(minutes=90)
    assert lab.where(run) == "waiting"
    assert run.review_at == run.queued_at + timedelta(hours=2, minutes=-22)  # two restarts and a save's worth
    lab.settle(minutes=9)
    assert lab.where(run) == "aws"


def test_the_policy_says_how_long_to_wait_and_a_teams_default_covers_on_demand(lab):
    policy("never", owned_wait_minutes=None)
    policy(owned_wait_minutes=30).default_for.add(Team.objects.create(name="vision"))
    lab.start(4)
    quote = lab.quote(team="vision")
    assert quote.action == "wait" and "after 30 min to a cloud, which would now be AWS at $4.00/hr" in quote.notes[-1]
    timed, never = lab.start(team="vision"), lab.start(fallback="never")
    lab.settle(minutes=29)
    assert lab.where(timed) == "waiting"
    lab.settle(minutes=2)
    assert (lab.where(timed), lab.where(never)) == ("aws", "waiting")


def test_a_run_does_not_wait_for_a_pool_that_is_too_small_for_it(lab):
    policy("never", owned_wait_minutes=None)
    assert selected(lab.quote(4, num_nodes=2, fallback="never"))["provider"] == "aws"


def test_one_that_may_go_nowhere_else_is_refused(lab):
    with pytest.raises(Refused, match="lab: it has only 4 of the 8 GPUs"):
        lab.quote(4, PINNED, num_nodes=2)


def test_a_pool_that_shrinks_does_not_send_a_run_to_a_cloud_before_its_deadline_does(lab):
    run = lab.start(2, num_nodes=2, deadline="30h", **LONG)
    evict(lab, run)
    lab.gpus, lab.outsiders = 3, 0
    lab.settle(minutes=1)
    assert lab.where(run) == "waiting" and "only 3 of the 4 GPUs" in run.reason
    lab.settle(hours=19, minutes=50)
    assert lab.where(run) == "aws"


def test_ten_runs_routed_together_for_four_gpus_place_four(lab):
    plans = [submission.plan(*lab.world._asked("ada", lab.task(fallback="auto-upgrade"))) for _ in range(10)]
    runs = [submission.store(plan) for plan in plans]
    lab.settle()
    assert [lab.where(run) for run in runs] == [OWNED] * 4 + ["aws"] * 6
    assert not Attempt.objects.filter(end_reason=EndReason.REFUSED).exists()


def test_a_sweep_that_was_quoted_owned_machines_takes_turns_on_them(lab):
    user, base = lab.world._asked("ada", lab.task(2, experiment="rates"))
    sweeps.submit(user, sweeps.Asked(base, [{"envs": {"RATE": str(n)}} for n in range(3)], Options()))
    turns.drive(Sweep.objects.get().pk)
    lab.settle()
    assert sorted(map(lab.where, Run.objects.all())) == [OWNED, OWNED, "waiting"]


def test_freed_gpus_go_to_waiting_runs_in_their_turn_with_no_poll(lab):
    first = [lab.start(2), lab.start(2)]
    late, urgent, last = (lab.start(2, PINNED | {"priority": priority}) for priority in (0, 5, 0))
    lab.poll()
    lab.world.exit(first[0])
    lab.world.step(first[0])
    waiting.look()
    assert [run.attempts.count() for run in (late, urgent, last)] == [0, 1, 0]
    lab.finish(first[1])
    assert [lab.where(run) for run in (late, urgent, last)] == [OWNED, OWNED, "waiting"]


def test_a_run_waits_a_moment_for_gpus_that_are_being_given_back(lab):
    before = lab.start(4)
    lab.world.cloud.slow = True
    lab.finish(before)
    run = lab.start(4)
    assert lab.where(run) == "waiting"
    lab.world.cloud.slow = False
    lab.settle(seconds=5, polled=False)
    assert lab.where(run) == OWNED


def test_small_runs_pass_a_large_one_for_an_hour_and_no_longer(lab):
    holder, large = lab.start(1), lab.start(4, PINNED)
    early = lab.start(1, PINNED)
    assert lab.where(early) == OWNED
    lab.settle(minutes=61)
    later = lab.start(1, PINNED)
    assert lab.where(later) == "waiting"
    lab.finish(holder)
    lab.finish(early)
    assert (lab.where(large), lab.where(later)) == (OWNED, "waiting")


def test_a_pool_that_refuses_is_asked_again_within_seconds(lab):
    lab.outsiders = 4  # since the poll
    run = lab.start()
    assert lab.where(run) == "waiting" and CoolDown.objects.exists() and not Evidence.objects.exists()
    lab.outsiders = 0
    lab.settle(seconds=21, polled=False)
    assert lab.where(run) == OWNED


def test_a_gpu_cap_counts_owned_gpus(lab):
    GpuCap.objects.create(team=Team.objects.create(name="vision"), gpus=1)
    assert [lab.where(lab.start(team="vision")) for _ in range(2)] == [OWNED, "waiting"]


@pytest.mark.parametrize("task", [{}, {"resources": {"use_spot": True}}])
def test_a_run_that_went_out_comes_home_and_stays(lab, task):
    filler, run = burst(lab, **task)
    lab.finish(filler)
    for _ in range(2):
        lab.settle(minutes=30)
        lab.world.report(run, 1, 1000)
    assert lab.world.path(run) == [("aws", "moved"), (OWNED, "")]


def test_it_comes_home_only_just_after_a_save_if_it_has_no_hooks(lab):
    filler, run = lab.start(4), lab.start(**LONG)
    lab.world.save(run)
    lab.finish(filler)
    lab.settle(minutes=10)
    assert lab.where(run) == "aws"
    lab.world.save(run)
    lab.world.clock.shift(61)
    reconcile(run.pk)
    lab.settle(minutes=5)  # the machines took this long to be granted
    assert lab.world.path(run) == [("aws", ""), (OWNED, "probed")]
    lab.world.save(run)
    lab.settle(seconds=61)
    assert lab.where(run) == OWNED


@pytest.mark.parametrize("save", [{"logs_only": True}, {"folder": Folder.WORKDIR}])
def test_logs_and_kept_files_are_nothing_to_come_home_with(lab, save):
    filler, run = lab.start(4), lab.start(**LONG)
    lab.finish(filler)
    lab.world.save(run)
    run.checkpoints.update(**save)
    lab.settle(seconds=61)
    assert lab.world.path(run) == [("aws", "")]


def test_a_job_whose_saves_are_failing_is_not_moved(lab):
    filler, run = burst(lab)
    lab.finish(filler)
    for error, place in (("The save after 1 steps failed: no space", "aws"), ("", OWNED)):
        reported = Progress.model_validate({"step": 1, "total_steps": 1000, "save_error": error})
        lab.world._executions(run).update(progress=reported.model_dump())
        lab.settle(minutes=2)
        assert lab.where(run) == place


@pytest.mark.parametrize("saved_there", [False, True])
def test_a_job_that_cannot_run_at_home_goes_back_out_for_good(lab, saved_there):
    def crash():
        with locked(run.pk) as held:
            fail(held, held.attempts.get(phase=Phase.LIVE), "sudo: a password is required.", 1)
        lab.settle()

    filler, run = burst(lab)
    lab.finish(filler)
    lab.settle(minutes=2)
    if saved_there:
        lab.world.save(run)
    crash()
    if not saved_there:
        lab.world.report(run, 1, 1000)
        lab.settle(hours=1)
        assert lab.world.path(run) == [("aws", "moved"), (OWNED, "failed"), ("aws", "")]
        crash()
    assert lab.where(run) == "failed"


@pytest.mark.parametrize("why", ["egress", "nearly done", "deadline", "policy"])
def test_it_stays_out_where_coming_home_does_not_pay(lab, why, monkeypatch):
    monkeypatch.setattr(sources, "resolve", lambda *_, **__: [])  # or a launch would ask the dataset's bucket
    policy("settled", come_home=False)
    task = {
        "egress": {"dataset": {**DATA, "size_gb": 1000}},
        "nearly done": {"expected_duration": "5m"},
        "deadline": {"deadline": "610m"},
        "policy": {"fallback": "settled", "resources": {"use_spot": False}},
    }
    filler, run = burst(lab, **task[why])
    lab.finish(filler)
    lab.settle(minutes=5)
    assert lab.world.path(run) == [("aws", "")]


def test_runs_that_wait_for_the_pool_come_before_one_that_would_come_home(lab):
    small, other = lab.start(2), lab.start(2)
    out = lab.start(**LONG)
    lab.world.report(out, 1, 1000)
    large = lab.start(4, PINNED)
    lab.finish(small)
    lab.settle(minutes=2)
    assert lab.where(out) == "aws"
    lab.finish(other)
    lab.finish(large)
    lab.settle(minutes=2)
    assert lab.where(out) == OWNED


def test_a_run_that_keeps_losing_owned_machines_stays_out_longer_each_time(lab):
    lab.start(2), lab.start(1)
    run = lab.start(fallback="auto-upgrade", **LONG)
    for minutes in (10, 20):
        evict(lab, run)
        lab.world.report(run, 1, 1000)
        lab.outsiders = 0
        lab.settle(minutes=minutes - 1)
        assert lab.where(run) == "aws"
        lab.settle(minutes=2)
        assert lab.where(run) == OWNED
