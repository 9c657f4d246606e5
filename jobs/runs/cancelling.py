"""Cancelling many runs at once."""

from collections import Counter
from collections.abc import Iterable, Sequence
from datetime import timedelta
from typing import Any

from django.db import transaction
from django.db.models import Exists, OuterRef, Q
from django.utils import timezone

from accounts.access import require_member
from accounts.models import AuditEntry, User
from jobs.models import Attempt, Command, CommandState, EndReason, Execution, Kind, Phase, Run, Stage, State
from jobs.runs import actions, descriptions, lookup
from jobs.runs.ending import STOP_SECONDS
from jobs.runs.states import end_together, set_state
from skyfare.errors import Refused

MOST = 500  # in one request, which bounds how long their rows are locked


def cancel_all(user: User, names: Sequence[str]) -> list[dict[str, Any]]:
    """Describes each as it then is. If one of them is unknown or not the user's to cancel, none is cancelled."""
    by_name = {run.name: run for run in lookup.visible_runs(user).filter(name__in=names).defer("document")}
    named = {name: by_name.get(name) or lookup.find(user, name) for name in names}
    for team in {run.team for run in named.values()}:
        require_member(user, team, "cancel its runs")
    refuse_replicas(named.values())
    # Those that only wait go first, or they would be given the capacity that the others free.
    done = _cancel_waiting(user, list(named.values()))
    done |= _cancel_running(user, list(named.values()))
    for name, run in named.items():
        if run.pk not in done:
            actions.cancel_named(user, name if run.pipeline == name else f"id:{run.pk}")
    fresh = lookup.visible_runs(user).defer("document").in_bulk([run.pk for run in named.values()])
    described = {each["id"]: each for each in descriptions.describe(list(fresh.values()))}
    return [
        descriptions.describe_named(user, run, name) if run.pipeline == name else described[run.pk]
        for name, run in named.items()
    ]


def refuse_replicas(runs: Iterable[Run]) -> None:
    for run in runs:
        if run.kind == Kind.REPLICA and not run.ended:
            service = run.replica.service
            raise Refused(
                f"{run} is a replica, and the service {service} would buy another in its place. `skyfare serve down "
                f"{service}` ends them all, and `skyfare serve update` changes how many. To get a new one, press "
                "Replace on its page.",
                code="is_replica",
            )


def _lock_plain_jobs(runs: Sequence[Run], which: Q) -> list[Run]:
    """It skips a run that is locked: see jobs.locks."""
    plain = Run.objects.filter(which, pk__in=[run.pk for run in runs], kind=Kind.JOB, pipeline="")
    return list(plain.select_for_update(no_key=True, skip_locked=True).defer("document").order_by("team", "pk"))


@transaction.atomic
def _cancel_waiting(user: User, runs: Sequence[Run]) -> set[int]:
    """The plain jobs that have no machines, in one transaction."""
    held = _lock_plain_jobs(runs, Q(state=State.WAITING) | Q(state=State.QUEUED, sweep__isnull=False))
    with_machines = set(Attempt.objects.filter(run__in=held, ended_at=None).values_list("run", flat=True))
    if held := [run for run in held if run.pk not in with_machines]:
        end_together(held, State.CANCELLED, f"Cancelled by {user}.")
    return _record(user, held)


@transaction.atomic
def _cancel_running(user: User, runs: Sequence[Run]) -> set[int]:
    """As `actions.cancel`, for the plain jobs whose one attempt is at work with all its machines."""
    held, reason, now = _lock_plain_jobs(runs, Q(state=State.RUNNING)), f"Cancelled by {user}.", timezone.now()
    attempts = Attempt.objects.filter(run__in=held, ended_at=None)
    busy = Execution.objects.filter(node__attempt=OuterRef("pk"), stage=Stage.RUNNING)
    counts = Counter(attempts.values_list("run", flat=True))
    working = set(attempts.filter(Exists(busy), phase=Phase.LIVE, machines_gone=0).values_list("run", flat=True))
    held = [run for run in held if run.pk in working and counts[run.pk] == 1]
    for run in held:
        set_state(run, State.CANCELLED, reason)  # which also tells its nodes
    until = now + timedelta(seconds=STOP_SECONDS)
    leaving = attempts.filter(run__in=held)
    leaving.update(phase=Phase.DRAINING, end_reason=EndReason.CANCELLED, detail=reason, drain_until=until)
    Run.objects.filter(pk__in=[run.pk for run in held]).update(due_at=now)
    return _record(user, held)


def _record(user: User, runs: Sequence[Run]) -> set[int]:
    Command.objects.filter(run__in=runs, ended_at=None).update(state=CommandState.CANCELLED, ended_at=timezone.now())
    AuditEntry.objects.bulk_create(AuditEntry(user=user, action="run.cancel", target=run.name) for run in runs)
    return {run.pk for run in runs}
