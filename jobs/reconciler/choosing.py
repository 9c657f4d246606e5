"""Asks the router where a run should go, and writes the rows for what it chooses."""

import secrets
from collections.abc import Sequence
from datetime import timedelta
from decimal import Decimal
from typing import cast

from accounts.models import Team
from jobs.extensions import admission_checks
from jobs.models import Attempt, EndReason, Node, Run, State
from jobs.reconciler import limits
from jobs.reconciler.ending import finish
from jobs.reconciler.scheduling import wake_cloud
from jobs.states import move, note
from pricing import router
from pricing.offers import Match
from pricing.quotes import Advice, advise
from skyfare.errors import Refused
from skyfare.spec import units


def wants_spot(run: Run) -> bool:
    return run.policy is not None and any(each.resources.use_spot is not False for each in run.task.candidates)


def advice_for(run: Run, attempts: Sequence[Attempt]) -> Advice:
    """Works on a run that is not stored yet, too."""
    task = run.task
    job = router.Job(
        spot=wants_spot(run),
        duration=units.duration(task.expected_duration) if task.expected_duration else None,
        max_price_per_hour=task.limits.max_price_per_hour,
        max_cost=task.limits.max_cost,
    )
    policy = router.Policy()
    if run.policy:
        policy = router.Policy(mode=cast(router.Mode, run.policy.mode), wait=timedelta(minutes=run.policy.wait_minutes))
    held = [each for each in attempts if each.number and each.created_at >= run.queued_at]
    progress = router.Progress(
        spent=limits.spent(attempts),
        waiting_since=run.seeking_since,
        reclaims=sum(each.end_reason == EndReason.RECLAIMED for each in held),
        reclaimed_from=held[-1].offer_id if held and held[-1].end_reason == EndReason.RECLAIMED else None,
    )
    return advise(task, run.simulated, job, policy, progress)


def admit(run: Run, hourly: Decimal) -> None:
    """Raises Refused. The team's lock makes runs that arrive together take their turns."""
    Team.objects.select_for_update(no_key=True).get(pk=run.team_id)
    for check in admission_checks:
        check(run, hourly)


def choose(run: Run, attempts: Sequence[Attempt]) -> None:
    advice = advice_for(run, attempts)
    try:
        if advice.chosen:
            admit(run, advice.chosen.price_per_hour + advice.chosen.extras_per_hour)
    except Refused as refusal:
        move(run, State.WAITING, refusal.message)
    else:
        follow(run, advice)


def follow(run: Run, advice: Advice) -> None:
    reason = advice.quote.reason[:1].upper() + advice.quote.reason[1:].rstrip(".") + "."
    if advice.chosen or not run.reason.endswith(
        reason
    ):  # a run that goes on waiting for the same thing keeps its quote
        advice.quote.save()
        run.quote = advice.quote
        run.save(update_fields=["quote"])
    if advice.chosen:
        _place(run, advice.chosen)
    elif advice.decision.give_up:
        finish(run, State.FAILED, f"The {run.policy} policy gave up. {reason}")
    else:
        move(run, State.WAITING, f"Waiting for {'spot ' * wants_spot(run)}capacity. {reason}")


def _place(run: Run, match: Match) -> None:
    """Rule 1: the rows and the key are committed before any worker calls the cloud."""
    attempt = Attempt.objects.create(
        run=run,
        key=f"skyfare-{secrets.token_hex(8)}",
        quote=run.quote,
        offer=match.offer,
        candidate=match.index,
        num_nodes=run.task.num_nodes,
        price_per_hour=match.price_per_hour,
        extras_per_hour=match.extras_per_hour,
        price_seen_at=match.offer.seen_at,
    )
    Node.objects.bulk_create(Node(attempt=attempt, rank=rank) for rank in range(attempt.num_nodes))
    wake_cloud(attempt)
    offer, price = match.offer, f"${match.price_per_hour:,.2f}/hr{' (simulated)' * run.simulated}"
    reason = f"Launching {offer.instance_type} ({offer.market}) on {attempt.place} at {price}."
    if run.state == State.MIGRATING and run.attempts.filter(phase="draining").exists():
        note(run, reason)  # it is still migrating until the old attempt has saved
    else:
        move(run, State.PROVISIONING, reason)
