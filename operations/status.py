"""Whether the server's background work is getting done, and what a new installation still lacks."""

import socket
from datetime import datetime, timedelta
from typing import Any

from celery import current_app
from django.db import connection
from django.db.models import Count, Min
from django.utils import timezone

from accounts import people
from accounts.access import require_admin
from accounts.models import User
from billing.bills import ledger
from billing.models import Export
from core import disk
from jobs import pulses
from jobs.models import Attempt, Phase, Run, Stray
from notifications import outbox
from operations.demo.history import DEMO_OWNER
from operations.models import WorkerSighting
from providers.models import CloudAccount
from providers.registry import any_cloud_connected
from skyfare import __version__

PING_SECONDS = 30
QUEUES = {"short": "Reconciling, routing and accrual", "long": "Calls to clouds, and bill imports"}
MINUTE = timedelta(minutes=1)


def record_ping(queue: str) -> None:
    now, who = timezone.now(), {"queue": queue, "host": socket.gethostname()}
    if not WorkerSighting.objects.filter(**who).update(seen_at=now):
        WorkerSighting.objects.filter(seen_at__lt=now - timedelta(days=1)).delete()
        WorkerSighting.objects.get_or_create(**who, defaults={"seen_at": now})


def why_nodes_are_unserved() -> str:
    """Empty if a new machine could call home and be served. Otherwise it would only cost money."""
    if disk.is_full():
        return "the server's disk is full"
    if disk.database_is_full():
        return "the disk of the server's database is full"
    heard_at = pulses.last_at(pulses.WEB)
    if not heard_at or heard_at < timezone.now() - MINUTE:
        return "no web process of the server is up for it to call"
    return ""


def warn_of_disk() -> None:
    """Each admin is told once a day, and again whenever it gets worse."""
    if level := disk.level():
        host = socket.gethostname()
        outbox.tell_admins(f"disk {level} {timezone.now():%F} {host}"[:100], f"{host} needs room: {disk.warning()}")


def _health(at: datetime | None, patience: timedelta, problem: str = "") -> str:
    if problem:
        return "failing"
    if at is None:
        return "not yet"
    return "healthy" if at > timezone.now() - patience else "late"


def accounts() -> list[dict[str, Any]]:
    kept = ("name", "cloud", "simulated", "polled_at", "poll_problem", "swept_at", "sweep_problem")
    return [
        {
            **{name: getattr(account, name) for name in kept},
            "poll": _health(account.polled_at, 5 * MINUTE, account.poll_problem) if account.enabled else "off",
            "sweep": _health(account.swept_at, 15 * MINUTE, account.sweep_problem),
        }
        for account in CloudAccount.objects.order_by("name")
    ]


def _lengths() -> dict[str, int]:
    """Empty if the broker does not answer."""
    with current_app.connection_for_write() as broker:
        try:
            broker.ensure_connection(max_retries=0)
            channel = broker.default_channel
            return {name: channel.queue_declare(name, auto_delete=False).message_count for name in QUEUES}
        except Exception:  # each transport has errors of its own
            return {}


def _queues() -> list[dict[str, Any]]:
    lengths = _lengths()
    sightings = list(WorkerSighting.objects.order_by("-seen_at").values("queue", "host", "seen_at"))
    queues = []
    for name, duty in QUEUES.items():
        workers = [each for each in sightings if each["queue"] == name]
        problem = "" if lengths else "The broker does not answer."
        health = _health(workers[0]["seen_at"] if workers else None, 2 * MINUTE, problem)
        state = {"health": health, "problem": problem, "waiting": lengths.get(name), "workers": workers}
        queues.append({"name": name, "duty": duty, **state})
    return queues


def report(user: User) -> dict[str, Any]:
    require_admin(user, "see the server's status")
    now, open_attempts = timezone.now(), Attempt.objects.filter(ended_at=None)
    overdue = Run.objects.filter(due_at__lt=now - MINUTE).aggregate(runs=Count("pk"), since=Min("due_at"))
    queues, polled = _queues(), accounts()
    lingering = open_attempts.filter(phase=Phase.RELEASED, released_at__lt=now - 10 * MINUTE).count()
    held = Stray.objects.filter(ours=True).count()
    checks = [each["health"] for each in queues] + [each[key] for each in polled for key in ("poll", "sweep")]
    return {
        "healthy": not ({"failing", "late"} & set(checks) or overdue["runs"] or lingering or held or disk.level()),
        "disk": {"free_bytes": disk.free(), "warning": disk.warning() or None},
        "version": __version__,
        "database": connection.display_name,
        "queues": queues,
        "accounts": polled,
        "overdue_runs": overdue["runs"],
        "overdue_since": overdue["since"],
        "open_attempts": open_attempts.count(),
        "lingering_attempts": lingering,
        "held_resources": held,
    }


def checklist() -> list[dict[str, Any]]:
    billed = ledger.current_bills().filter(simulated=False).exists() or Export.objects.exists()
    invited = User.objects.filter(is_service=False, is_active=True).count() > 1 or people.open_invitations().exists()
    launched = Run.objects.filter(user__in=User.objects.exclude(username=DEMO_OWNER)).exists()
    connected = any_cloud_connected()
    steps = [
        ("Connect a cloud", "Until then, runs go to the sandbox, at simulated prices.", "/clouds/", connected),
        ("Set up its bill", "Then every run shows what it was really billed.", "/bills/", billed),
        ("Invite the team", "Each person gets a link, a role and their teams.", "/teams/#invite", invited),
        ("Launch a run", "See the quote before anything is bought.", "/runs/new/", launched),
    ]
    return [dict(zip(("title", "why", "url", "done"), step, strict=True)) for step in steps]
