import json
from datetime import timedelta

import pytest
import time_machine
from django.utils import timezone

from jobs.locks import locked
from jobs.models import Run, State
from jobs.runs import actions
from jobs.runs.ending import end_unstarted
from jobs.storage.history import tell_owner
from notifications import experiments, outbox
from notifications.models import Delivery, ExperimentMark
from tests.cast import post
from tests.notifications.test_notifications import change, send


@pytest.fixture(autouse=True)
def _mail_server(monkeypatch):
    for module in ("outbox", "subscriptions"):
        monkeypatch.setattr(f"notifications.{module}.can_email", lambda: True)


def subscribe(client, *events, **more):
    asked = {"url": "https://hooks.invalid/"} if "email" not in more else {}
    return post(client, "notifications/", {**asked, **more, **({"events": events} if events else {})}).json()["id"]


def told(subscription):
    experiments.notice_ends()
    return [each.body["type"] for each in Delivery.objects.filter(subscription=subscription).order_by("pk")]


def under_way(lab, count, state=State.RUNNING, **fields):
    return [
        lab.run(f"r{n}", {"LR": str(n)}, cost=n + 1, logged={"val_acc": [n / 10]}, state=state, **fields)
        for n in range(count)
    ]


def test_a_sweep_sends_one_message_with_the_best_run_and_the_cost(lab, cast, hook):
    made = subscribe(cast.member, url=hook.url)
    *runs, last = under_way(lab, 3, sweep=lab.sweep(), simulated=True)
    lab.run("namesake", team="speech", state=State.RUNNING, cost=50)
    for run in runs:
        change(run, State.SUCCEEDED)
    assert told(made) == [] and ExperimentMark.objects.count() == 1
    change(last, State.FAILED)
    assert told(made) == told(made) == ["experiment.ended"] and not ExperimentMark.objects.exists()
    send()
    (body,) = [json.loads(body) for _, _, body in hook.got]
    assert body["text"] == (
        "The experiment rates has ended: 2 succeeded, 1 failed. Best: r1 (LR=1), with the highest last val_acc, 0.1. "
        "It cost $6.00 (simulated)."
    )
    assert (body["data"]["best"]["run"], body["data"]["cost"]["accrued"]) == ("r1", "6.00")
    assert body["data"]["url"].endswith("/experiments/rates/?team=vision")


def test_a_bulk_cancel_is_one_mail_and_a_retry_that_ends_is_another(lab, cast):
    mail, each_run = subscribe(cast.member, "run.ended", email="m@example.com"), subscribe(cast.member, "run.ended")
    others = subscribe(cast.outsider)
    runs = under_way(lab, 4, State.WAITING, sweep=lab.sweep())
    post(cast.member, "experiments/rates/cancel/")
    assert (told(mail), told(each_run), told(others)) == (["experiment.ended"], ["run.ended"] * 4, [])
    actions.retry(cast.member.user, runs[0])
    assert len(told(mail)) == 1
    change(runs[0], State.SUCCEEDED)
    assert told(mail) == ["experiment.ended"] * 2


def test_workers_that_race_write_one_message(lab, cast, monkeypatch):
    made = subscribe(cast.member)
    for run in under_way(lab, 2, sweep=lab.sweep()):
        change(run, State.SUCCEEDED)
    body = experiments._body

    def overtaken(experiment):
        monkeypatch.setattr(experiments, "_body", body)
        assert told(made) == ["experiment.ended"]
        return body(experiment)

    monkeypatch.setattr(experiments, "_body", overtaken)
    assert told(made) == ["experiment.ended"] and experiments._body is body


def test_plain_launches_are_told_one_by_one_and_then_together(lab, cast):
    both, whole = subscribe(cast.member), subscribe(cast.manager, "experiment.ended", team="vision")
    runs = under_way(lab, 2)
    for run in runs:
        change(run, State.SUCCEEDED)
    assert told(both) == ["run.ended", "run.ended", "experiment.ended"]
    change(lab.run("later", state=State.RUNNING), State.FAILED)
    assert (told(both)[3:], told(whole)) == (["run.ended"], ["experiment.ended"] * 2)


def test_the_message_waits_a_while_for_the_last_machines(lab, cast, books):
    made, run = subscribe(cast.member, "experiment.ended"), lab.run("slow", state=State.RUNNING)
    books.attempt(run, ended=False)
    change(run, State.SUCCEEDED)
    assert told(made) == []
    with time_machine.travel(timezone.now() + experiments.SETTLE):
        assert told(made) == ["experiment.ended"]


def test_a_sweeps_owner_gets_one_mail_of_each_kind(lab, cast, mailoutbox):
    cast.member.user.email = "member@example.com"
    cast.member.user.save()
    runs = under_way(lab, 3, State.WAITING, sweep=lab.sweep())
    for run in runs:
        with locked(run.pk) as run:
            tell_owner(run, "It saves nothing.")
    waits = subscribe(cast.member, "run.waiting_long", email="waits@example.com")
    Run.objects.update(queued_at=timezone.now() - timedelta(hours=1))
    outbox.notice_long_waits()
    post(cast.member, "experiments/rates/cancel/")
    assert told(waits) == ["run.waiting_long"]
    send()
    assert sorted(mail.subject for mail in mailoutbox if mail.to == ["member@example.com"]) == [
        "Skyfare: The experiment rates has ended",
        "Skyfare: r0 needs attention",
    ]
    assert all("/experiments/rates/?team=vision" in mail.body for mail in mailoutbox)


def test_the_messages_say_that_a_sweep_reached_its_limit_and_that_its_runs_were_queued(lab, cast):
    whole, each_run = subscribe(cast.member), subscribe(cast.member, "run.ended")
    runs = under_way(lab, 2, State.QUEUED, sweep=lab.sweep(max_cost=3, used_up=True))
    end_unstarted(runs, State.FAILED, "Not started.")
    assert told(whole) == ["experiment.ended"]
    assert Delivery.objects.get(subscription=whole).body["text"].endswith("stopped at its cost limit of $3.00.")
    assert [each.body["data"]["previous_state"] for each in Delivery.objects.filter(subscription=each_run)] == [
        *("queued", "queued")
    ]
