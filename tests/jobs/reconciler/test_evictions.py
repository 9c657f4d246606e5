"""What the reconciler makes of a provider that takes on-demand machines back, or queues them."""

from dataclasses import replace
from datetime import timedelta
from unittest.mock import patch

import pytest
from django.utils import timezone

from jobs.clouds import checks
from jobs.models import Attempt, Execution, Stage
from jobs.runs.actions import cancel
from jobs.runs.resolution import Submission
from jobs.runs.submission import submit
from providers import lambda_cloud
from providers.base import Failure
from providers.descriptors import describe
from providers.errors import NoCapacity
from providers.lambda_cloud.provider import Lambda
from skyfare.spec import Task

pytestmark = pytest.mark.parametrize("cloud", ["lambda"], indirect=True)
TASK = Task(run="true", resources={"accelerators": "A100:8"})


@pytest.fixture
def says(cloud, monkeypatch):
    """The fields that the provider's machines have from now on."""
    says, launch, find = {}, Lambda.launch, Lambda.machines
    monkeypatch.setattr(Lambda, "launch", lambda *asked: [replace(each, **says) for each in launch(*asked)])
    monkeypatch.setattr(Lambda, "machines", lambda *asked: [replace(each, **says) for each in find(*asked)])
    evicting = replace(lambda_cloud.DESCRIPTOR, evicts=True, unbilled_states=("queued",))
    monkeypatch.setattr(lambda_cloud, "DESCRIPTOR", evicting)
    describe.cache_clear()
    yield says
    describe.cache_clear()


def test_a_change_of_settings_that_drains_a_machine_is_a_reclaim_with_its_notice(cloud, says, admin, advance):
    advance(run := submit(admin, Submission(TASK)), 1)
    attempt = run.attempts.get()
    attempt.nodes.update(agent_id="a")
    advance(run, 20)
    Execution.objects.update(stage=Stage.RUNNING)
    assert Attempt.objects.get().due_at is None

    says |= {"reclaimed": True, "notice_seconds": 300, "detail": "it is being drained"}
    checks.perform(checks.configure(admin, cloud.account, {"settle_seconds": 100}).pk)
    advance(run, 0)
    attempt.refresh_from_db()
    assert (attempt.offer.market, attempt.end_reason, attempt.phase) == ("on-demand", "reclaimed", "draining")
    assert "(it is being drained)" in attempt.detail
    assert attempt.drain_until == timezone.now() + timedelta(seconds=300)


def test_a_machine_that_is_gone_before_anyone_could_ask_why_was_reclaimed(cloud, says, admin, advance, monkeypatch):
    advance(run := submit(admin, Submission(TASK)), 1)
    monkeypatch.setattr(Lambda, "machines", lambda *_: [])
    advance(run, 150)
    assert run.attempts.first().end_reason == "reclaimed"


@pytest.mark.parametrize(("later", "reason"), [({"reclaimed": True}, "reclaimed"), ({}, "failed")])
def test_an_exit_is_judged_only_once_the_cloud_lists_its_machine(cloud, says, admin, advance, later, reason):
    advance(run := submit(admin, Submission(TASK)), 1)
    attempt = run.attempts.get()
    attempt.nodes.update(agent_id="a")
    with patch.object(Lambda, "machines", lambda *_: []):
        advance(run, 3)
        Execution.objects.update(stage=Stage.EXITED, exit_code=1, exited_at=timezone.now() - timedelta(seconds=2))
        advance(run, 40)
    assert Attempt.objects.get().end_reason == ""
    says |= later
    advance(run, 15)
    assert run.attempts.get(pk=attempt.pk).end_reason == reason


def test_a_machine_that_its_job_brought_down_fails_the_run(cloud, says, admin, advance):
    advance(run := submit(admin, Submission(TASK)), 1)
    says |= {"state": "halted", "failure": Failure("Memory ran out", 137)}
    advance(run, 30)
    assert (run.state, run.exit_code, run.attempts.get().detail) == ("failed", 137, "Memory ran out.")


def test_queued_machines_cost_nothing_until_they_start(cloud, says, admin, advance):
    says |= {"state": "queued", "detail": "no room yet."}
    advance(run := submit(admin, Submission(TASK)), 200)
    assert (run.state, run.attempts.get().started_at) == ("provisioning", None)
    assert run.events.filter(reason__endswith="have not started yet: no room yet.").count() == 1
    says.clear()
    waited_until = timezone.now()
    advance(run, 11)
    assert run.state == "starting" and run.attempts.get().started_at >= waited_until


@pytest.mark.parametrize("ending", ["refused", "cancelled"])
def test_queued_machines_that_are_given_up_are_removed_unpaid(cloud, says, admin, advance, ending):
    says["state"] = "queued"
    advance(run := submit(admin, Submission(TASK)), 20)
    attempt, [vm] = run.attempts.get(), cloud.alive()
    if ending == "refused":
        says["refusal"] = NoCapacity("It never fitted.")
    else:
        cancel(admin, run)
    advance(run, 30)
    attempt.refresh_from_db()
    assert (attempt.end_reason, attempt.accrued, attempt.number, vm.state) == (ending, 0, None, "gone")
    assert attempt.ended_at
