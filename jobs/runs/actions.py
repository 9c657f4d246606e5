"""What a user can do with a run."""

from datetime import timedelta
from typing import Any

from django.utils import timezone

from accounts.access import require_member
from accounts.models import User, audit
from jobs.locks import locked, locked_sweep
from jobs.models import CommandState, Kind, Phase, Run, Standing, State, Sweep
from jobs.runs import limits, lookup
from jobs.runs.ending import STOP_SECONDS, finish, release
from jobs.runs.states import set_state
from jobs.scheduling import send, wake
from jobs.storage import uploads
from providers.registry import require_sandbox
from skyfare.display import money
from skyfare.errors import Refused


def cancel(user: User, run: Run) -> Run:
    """Works in every state. A run that has ended stays as it is, but gives up any machines that it has kept."""
    require_member(user, run.team, "cancel this run")
    with locked(run.pk) as run:
        if not run.ended:
            finish(run, State.CANCELLED, f"Cancelled by {user}.", grace=STOP_SECONDS)
            audit(user, "run.cancel", run)
        for attempt in run.attempts.filter(phase=Phase.KEPT):
            release(run, attempt)
    return run


def cancel_named(user: User, name: str) -> Run:
    """A pipeline's stage may succeed just before it is cancelled, and then the next one is."""
    run = cancel(user, lookup.find(user, name))
    while run.pipeline == name and run.state == State.SUCCEEDED and (follower := Run.objects.filter(after=run).first()):
        run = cancel(user, follower)
    return run


def retry(user: User, run: Run, new_limits: dict[str, Any] | None = None, only_from: State | None = None) -> Run:
    """Go on from the last checkpoint, under the same name. `new_limits` replace those of the task."""
    require_member(user, run.team, "retry this run")
    if run.simulated:
        require_sandbox(user)
    with locked_sweep(run.sweep_id) as sweep, locked(run.pk) as run:
        if only_from not in (None, run.state):
            raise Refused(f"{run} is {run.state} now.")
        if run.kind != Kind.JOB:
            raise Refused(f"{run} is a {run.kind}, and only a job can be retried. Launch it again.")
        if not run.ended:
            raise Refused(f"{run} is {run.state}. Only a run that has ended can be retried.")
        changes = _set_limits(run, new_limits) if new_limits else ""
        if (most := run.task.limits.max_cost) and (spent := limits.spent(list(run.attempts.all()))) >= most:
            raise Refused(
                f"{run} has spent {money(spent)}, and its cost limit of {money(most)} counts all its tries. Retry it "
                "with a higher `max_cost`.",
                code="over_limit",
                field="limits.max_cost",
            )
        uploads.require_kept(run)
        if sweep:
            _rejoin(sweep, run)
        how = "Retried" if run.stopped_at_step is None else "Continued"
        run.exit_code = run.stopped_at_step = None
        # Limits count the attempts made since `queued_at`, and earlier ones may be from a host whose clock is ahead.
        earlier = [each.created_at + timedelta.resolution for each in run.attempts.all()]
        run.queued_at = run.seeking_since = max([timezone.now(), *earlier])
        run.save()
        run.commands.update(state=CommandState.PENDING, exit_code=None, ended_at=None, log_removed=False)
        set_state(run, State.QUEUED, f"{how} by {user}{changes}.{f' {sweep.why_held_back}' if sweep else ''}")
        audit(user, "run.retry", run, **(new_limits or {}))
        for attempt in run.attempts.filter(phase=Phase.KEPT):
            release(run, attempt)
        wake(run)
        for pk in Run.objects.filter(after=run).values_list("pk", flat=True):
            with locked(pk) as follower:  # it may be being cancelled this moment, because this stage had ended
                if follower.state == State.CANCELLED:
                    retry(user, follower)
    return run


def _rejoin(sweep: Sweep, run: Run) -> None:
    """At the end of its line, so that the sweep's limits hold for every try."""
    if sweep.used_up:
        raise Refused(
            f"{run} is in a sweep that has reached its cost limit of {money(sweep.max_cost)}. Raise that with "
            "`skyfare retry --experiment NAME --max-cost X`.",
            code="over_limit",
            field="max_cost",
        )
    if run.stopped_at_step is not None:
        Standing.objects.update_or_create(run=run, defaults={"continued": True})
    run.held_back, sweep.due_at = True, timezone.now()
    sweep.save(update_fields=["due_at"])
    send("drive_sweep", "short", sweep.pk)


def _set_limits(run: Run, new: dict[str, Any]) -> str:
    """Returns the change in words."""
    run.task = run.task.overridden(limits=new)
    run.document = run.task.without_secrets()
    run.commands.update(document=run.document)
    return ", with " + " and ".join(f"no {name}" if value is None else f"{name} {value}" for name, value in new.items())
