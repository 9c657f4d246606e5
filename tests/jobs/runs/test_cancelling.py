"""Cancelling many runs at once."""

from datetime import timedelta

import pytest

from accounts.models import AuditEntry, Role, Team, User
from bench.kit import seeding
from jobs import pulses
from jobs.models import Attempt, Run, State, Ticket
from jobs.reconciler.step import reconcile
from jobs.runs import actions, cancelling, pipelines
from jobs.services import actions as services
from jobs.services import replicas
from jobs.storage import logs
from notifications import subscriptions
from notifications.models import Delivery
from skyfare.errors import Forbidden, NotFound
from tests.jobs.runs.routing.conftest import world  # noqa: F401

ONE_MACHINE = "gcp,us-central1-a,a2-highgpu-8g,A100,8,spot,7.41,1"


def traces(run):
    run.refresh_from_db()
    command = run.commands.get()
    told = Delivery.objects.filter(body__data__name=run.name).values_list("body__type", "body__data__previous_state")
    return {
        "run": (run.state, run.reason, run.ended_at, run.exit_code),
        "command": (command.state, command.ended_at, logs.read(command, 0), logs.extent(command)),
        "history": list(run.events.values_list("old", "new", "reason")),
        "audit": list(AuditEntry.objects.filter(target=run.name).values_list("user", "action", "detail")),
        "told": list(told),
    }


def test_runs_cancelled_together_are_left_as_one_cancelled_alone_and_none_gets_the_freed_machine(world):  # noqa: F811
    world.market(ONE_MACHINE)
    running, alone, *waiting = (world.submit() for _ in range(4))
    world.settle()
    user = running.user
    subscriptions.subscribe(user, ["run.ended"], 1, url="https://hooks.invalid/")
    actions.cancel(user, alone)
    described = cancelling.cancel_all(user, [running.name, waiting[0].name, str(waiting[1].pk), alone.name])
    assert [(each["name"], each["state"]) for each in described] == [
        (run.name, "cancelled") for run in (running, *waiting, alone)
    ]
    assert traces(alone)["told"] == [("run.ended", "waiting")]
    assert traces(waiting[0]) == traces(waiting[1]) == traces(alone)
    world.settle(minutes=1)
    reconcile(running.pk)
    world.settle()
    assert not (world.cloud.groups or Ticket.objects.exists() or waiting[0].attempts.exists())
    assert actions.retry(user, waiting[0]).state == State.QUEUED


def test_running_jobs_cancelled_together_are_left_as_one_cancelled_alone(world, monkeypatch):  # noqa: F811
    def whole(run):
        attempt = run.attempts.values_list("phase", "end_reason", "detail", "drain_until").get()
        return traces(run), attempt, run.due_at, pulses.serial(pulses.of_run(run.pk)) > 0

    user = world.submit().user
    world.market(seeding.market(10).split("\n", 1)[1])
    seeding.running([1, 1, 2], timedelta(days=1))
    alone, *together = Run.objects.filter(state=State.RUNNING).order_by("pk")
    subscriptions.subscribe(user, ["run.ended"], 1, url="https://hooks.invalid/")
    actions.cancel(user, alone)
    monkeypatch.setattr(actions, "cancel", None)
    cancelling.cancel_all(user, [run.name for run in together])
    assert whole(together[0]) == whole(together[1]) == whole(alone) and traces(alone)["told"]
    world.settle(minutes=1)
    for run in together:
        reconcile(run.pk)
    world.settle()
    assert not Attempt.objects.filter(run__in=together, ended_at=None).exists()


def test_a_pipeline_is_cancelled_and_described_whole(world):  # noqa: F811
    user, stage = world._asked("ada", {})
    name = pipelines.submit(user, "stages", [stage, stage], None).pipeline
    (described,) = cancelling.cancel_all(user, [name])
    assert (described["name"], described["state"], len(described["stages"])) == (name, "cancelled", 2)


def test_one_name_that_is_unknown_or_anothers_cancels_nothing(world):  # noqa: F811
    world.market(ONE_MACHINE.replace(",1", ",0"))
    ours, theirs = world.submit(team="vision"), world.submit(team="speech")
    manager = User.objects.create(username="bo", role=Role.MANAGER)
    Team.objects.get(name="vision").members.add(manager)
    for other, error in (("nothing", NotFound), (theirs.name, Forbidden)):
        with pytest.raises(error):
            cancelling.cancel_all(manager, [ours.name, other])
    assert set(Run.objects.values_list("state", flat=True)) == {State.WAITING}


def test_a_replica_is_not_cancelled_only_to_be_bought_again(world, client):  # noqa: F811
    job = world.submit()
    task = {"resources": {"gpus": "A100:8", "ports": 80}, "service": {"readiness_probe": "/"}}
    user, asked = world._asked("ada", task)
    replicas.adjust(services.up(user, "chat", asked).pk)
    replica = Run.objects.get(kind="replica")
    client.force_login(user)
    for path, body in ((f"{replica}/cancel/", {}), ("cancel/", {"runs": [job.name, replica.name]})):
        reply = client.post(f"/api/v1/runs/{path}", body, "application/json")
        assert reply.status_code == 409 and "`skyfare serve down chat`" in reply.json()["error"]["message"]
    assert not Run.objects.exclude(ended_at=None).exists()
