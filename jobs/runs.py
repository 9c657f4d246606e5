"""What a user can do with a run, and how a run looks to them."""

from collections.abc import Sequence
from datetime import timedelta
from typing import Any

from django.db.models import Prefetch, Q, QuerySet, prefetch_related_objects
from django.utils import timezone

from accounts.access import require_member, visible
from accounts.models import User, audit
from jobs import pipelines, uploads
from jobs.extensions import run_describers
from jobs.models import Attempt, CommandState, Kind, Phase, Run, State
from jobs.reconciler import limits
from jobs.reconciler.ending import STOP_SECONDS, finish, release
from jobs.reconciler.scheduling import wake
from jobs.states import locked, move
from pricing.offers import iso, offer_json
from providers.registry import require_sandbox
from skyfare.errors import NotFound, Refused


def visible_runs(user: User) -> QuerySet[Run]:
    return Run.objects.filter(visible(user)).select_related("team", "user", "policy")


def matching(text: str) -> Q:
    return Q(name__icontains=text) | Q(experiment__icontains=text) | Q(model_family__icontains=text)


def find(user: User, name: str) -> Run:
    """By its name or id. A pipeline's name finds the stage that it has reached. Another team's run is not there."""
    runs = visible_runs(user) if name and "\0" not in name else Run.objects.none()
    if run := runs.filter(name=name).first():
        return run
    if stages := list(runs.filter(pipeline=name).order_by("pk")):
        return pipelines.current(stages)
    if name.isascii() and name.isdigit() and len(name) < 18 and (run := runs.filter(pk=int(name)).first()):
        return run
    raise NotFound(f"There is no run named {name}. `skyfare status` lists yours.", code="no_such_run")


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


def retry(user: User, run: Run) -> Run:
    """Go on from the last checkpoint, under the same name."""
    require_member(user, run.team, "retry this run")
    if run.simulated:
        require_sandbox(user)
    with locked(run.pk) as run:
        if run.kind != Kind.JOB:
            raise Refused(f"{run} is a {run.kind}, and only a job can be retried. Launch it again.")
        if not run.ended:
            raise Refused(f"{run} is {run.state}. Only a run that has ended can be retried.")
        if (most := run.task.limits.max_cost) and limits.spent(list(run.attempts.all())) >= most:
            raise Refused(f"{run} has spent its cost limit of ${most:,.2f}. Launch it again with a higher one.")
        uploads.require_kept(run)
        run.exit_code = None
        # Limits count the attempts made since `queued_at`, and earlier ones may be from a host whose clock is ahead.
        earlier = [each.created_at + timedelta.resolution for each in run.attempts.all()]
        run.queued_at = run.seeking_since = max([timezone.now(), *earlier])
        run.save()
        run.commands.update(state=CommandState.PENDING, exit_code=None, ended_at=None, log_removed=False)
        move(run, State.QUEUED, f"Retried by {user}.")
        audit(user, "run.retry", run)
        for attempt in run.attempts.filter(phase=Phase.KEPT):
            release(run, attempt)
        wake(run)
        for follower in Run.objects.filter(after=run, state=State.CANCELLED):
            retry(user, follower)
    return run


def describe(runs: Sequence[Run]) -> list[dict[str, Any]]:
    """Launches that got no machine are in a run's history, and not among its attempts."""
    held = Attempt.objects.filter(number__isnull=False).select_related("offer").order_by("number")
    prefetch_related_objects(list(runs), Prefetch("attempts", held, to_attr="held"))
    described = [_run_json(run) for run in runs]
    for describer in run_describers:
        describer(runs, described)
    return described


def describe_named(run: Run, name: str) -> dict[str, Any]:
    """The run, or all of its pipeline if that is what was named."""
    if run.pipeline != name:
        return describe([run])[0]
    return pipelines.whole(name, describe(list(Run.objects.filter(pipeline=name).order_by("pk"))))


def _run_json(run: Any) -> dict[str, Any]:
    return {
        "id": run.pk,
        "name": run.name,
        "kind": run.kind,
        "pipeline": run.pipeline or None,
        "state": run.state,
        "reason": run.reason,
        "exit_code": run.exit_code,
        "user": run.user.username,
        "team": run.team.name,
        "experiment": run.experiment or None,
        "model_family": run.model_family or None,
        "fallback": run.policy and run.policy.name,
        "simulated": run.simulated,
        "created_at": iso(run.created_at),
        "ended_at": iso(run.ended_at),
        "attempts": [
            {
                **offer_json(attempt.offer, run.simulated, attempt.price_seen_at, attempt.price_per_hour),
                "number": attempt.number,
                "num_nodes": attempt.num_nodes,
                "started_at": iso(attempt.started_at),
                "ended_at": iso(attempt.ended_at),
                "kept_until": iso(attempt.kept_until) if attempt.phase == Phase.KEPT else None,
                "end_reason": attempt.end_reason or None,
            }
            for attempt in run.held
        ],
    }
