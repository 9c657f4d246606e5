"""Runs that a shared host cannot take, and runs whose host is out of reach."""

from datetime import timedelta

import pytest
from django.utils import timezone

from jobs.models import Node
from jobs.reconciler.machines import calls
from pricing.quotes import selected
from providers.base import Machine
from tests.owned.lab import OWNED, PINNED


def test_a_task_that_a_shared_host_would_refuse_is_quoted_a_cloud(lab):
    quote = lab.quote(resources={"image_id": "ami-0123"})
    assert selected(quote)["provider"] == "aws" and "ssh/lab cannot run it" in quote.notes[0]
    assert selected(lab.quote(file_mounts={"/data": "."}))["provider"] == "aws"
    assert selected(lab.quote(file_mounts={"~/data": "."}))["provider"] == OWNED
    assert selected(lab.quote(resources={"image_id": "docker:a"}, file_mounts={"/data": "."}))["provider"] == OWNED


@pytest.mark.parametrize(
    ("unreachable", "resources", "silent", "ends"),
    [
        ("machine", PINNED, False, ""),
        ("machine", PINNED, True, "lost"),
        ("account", PINNED, True, ""),
        ("account", {}, True, "lost"),
    ],
)
def test_a_machine_out_of_reach_is_given_up_only_if_silent_and_that_can_help(
    lab, monkeypatch, unreachable, resources, silent, ends
):
    attempt = lab.start(resources=resources).attempts.get()
    assert Node.objects.update(silent_at=timezone.now() + timedelta(seconds=-1 if silent else 60)) == 1
    monkeypatch.setattr(lab.world.cloud, "machines", lambda _: [Machine("m", "gone", unreachable=unreachable)])
    calls.call_cloud(attempt.pk)
    attempt.refresh_from_db()
    assert (attempt.end_reason or "") == ends
