"""A run as JSON, for the API and the pages."""

from collections import defaultdict
from collections.abc import Sequence
from typing import Any

from accounts.models import User
from core import sql
from core.times import iso
from jobs.extensions import run_describers
from jobs.models import Attempt, Phase, Run
from jobs.runs import lookup, pipelines
from pricing.offers import offer_json
from skyfare.dimensions import labels_of


def describe(runs: Sequence[Run]) -> list[dict[str, Any]]:
    """Launches that got no machine are in a run's history, and not among its attempts."""
    _add_attempts(runs)
    sql.attach(runs, "resumed_from")
    described = [_run_json(run) for run in runs]
    for describer in run_describers:
        describer(runs, described)
    return described


def describe_named(user: User, run: Run, name: str) -> dict[str, Any]:
    """The run, or the stages of its pipeline that this user may see, if that is what was named."""
    if run.pipeline != name:
        return describe([run])[0]
    return pipelines.whole(name, describe(lookup.stages(user, name)))


def _add_attempts(runs: Sequence[Any]) -> None:
    attempts = list(Attempt.objects.filter(run__in=sql.ids(runs), number__isnull=False).order_by("number"))
    sql.attach(attempts, "offer")
    held = defaultdict(list)
    for attempt in attempts:
        held[attempt.run_id].append(attempt)
    for run in runs:
        run.held = held[run.pk]


def _run_json(run: Any) -> dict[str, Any]:
    return {
        "id": run.pk,
        "name": run.name,
        "kind": run.kind,
        "pipeline": run.pipeline or None,
        "resumed_from": run.resumed_from_id and run.resumed_from.name,
        "state": run.state,
        "reason": run.reason,
        "exit_code": run.exit_code,
        "user": run.user.username,
        **labels_of(run),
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
