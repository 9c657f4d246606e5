"""Rule 1: the cloud is asked for an attempt's machines once. If its answer is lost, we look for their tag."""

import logging
import secrets
from collections.abc import Sequence
from datetime import timedelta

from django.utils import timezone

from accounts.tokens import digest
from jobs.extensions import launch_obstacles
from jobs.models import WANTED, Attempt, EndReason, LaunchState, Phase, Run
from jobs.pacing import calm_seconds
from jobs.reconciler.machines import tunnels
from jobs.reconciler.machines.boot import launch_request
from jobs.reconciler.machines.lease import CloudCall, record_machines
from jobs.runs import ending
from jobs.runs.routing import refusals
from jobs.scheduling import wake
from jobs.storage.history import note
from pricing.cooldowns import cool_down
from providers.base import Machine, Provider
from providers.errors import BadCredentials, BadRequest, NoCapacity, NoQuota, ProviderError, Throttled

OBSTACLE_SECONDS = 5
PUT_OFF = "No machine is bought for now"
CHOICE_LASTS = timedelta(minutes=5)
THROTTLE_TIMEOUT = timedelta(minutes=5)
log = logging.getLogger(__name__)


def launch(call: CloudCall, provider: Provider) -> None:
    if why := next(filter(None, (ask() for ask in launch_obstacles)), ""):
        _put_off(call, why)
        return
    if _was_put_off_for_long(call.attempt):
        with call.recording() as (run, attempt):
            attempt.launch = LaunchState.NOTHING
            _give_up(run, attempt, f"The launch on {attempt.place} was put off for so long that it is chosen afresh.")
            call.schedule_next(0)
        return
    token = "node_" + secrets.token_urlsafe(32)
    request = launch_request(call.attempt, token)
    with call.recording() as (run, attempt):
        if attempt.phase not in WANTED:
            return
        attempt.launch, attempt.called_at, attempt.token_digest = LaunchState.CALLED, timezone.now(), digest(token)
    try:
        machines = provider.launch(request)
    except (NoCapacity, NoQuota, BadCredentials, BadRequest, Throttled) as error:
        with call.recording() as (run, attempt):
            refused(call, run, error)
    except Exception as error:
        if not isinstance(error, ProviderError):
            log.exception("Launching %s failed", call.attempt)
        with call.recording() as (run, attempt):
            attempt.unsure_since = timezone.now()
            cause = str(error) if isinstance(error, ProviderError) else f"It failed with {type(error).__name__}."
            attempt.detail = attempt.detail or cause
            note(run, f"The launch on {attempt.place} gave no clear answer, so we are looking for it. {cause}")
            call.schedule_next(0)
    else:
        with call.recording() as (run, attempt):
            if _is_queued(machines):
                call.schedule_next(1)
                return
            attempt.launch = LaunchState.GRANTED
            record_machines(run, attempt, machines, timezone.now())
            awaited = attempt.unbilled_until or tunnels.lacks_an_address(attempt)
            call.schedule_next(max(poll_seconds(attempt), 0 if awaited else calm_seconds()))


def _put_off(call: CloudCall, why: str) -> None:
    with call.recording() as (run, attempt):
        message = f"{PUT_OFF}, because {why}."
        if not run.events.filter(at__gte=attempt.created_at, reason=message).exists():
            note(run, message)
        call.schedule_next(OBSTACLE_SECONDS)


def _was_put_off_for_long(attempt: Attempt) -> bool:
    """By now its price may have changed, and its deadline may no longer allow spot."""
    if timezone.now() < attempt.created_at + CHOICE_LASTS:
        return False
    return attempt.run.events.filter(at__gte=attempt.created_at, reason__startswith=PUT_OFF).exists()


def poll_seconds(attempt: Attempt) -> float:
    """How often the cloud is asked about machines that are booting or silent."""
    if attempt.started_at and tunnels.lacks_an_address(attempt):  # a cloud gives one seconds after the launch
        return min(15, max(2, (timezone.now() - attempt.started_at).total_seconds() / 4))
    return 2 if attempt.offer.account.simulated else 15


def refused(call: CloudCall, run: Run, error: ProviderError) -> None:
    attempt = call.attempt
    if isinstance(error, Throttled) and timezone.now() < attempt.created_at + THROTTLE_TIMEOUT:
        attempt.launch = LaunchState.NEW  # the cloud did nothing, so the same key may be sent again
        call.schedule_next(error.retry_after)
        return
    attempt.launch = LaunchState.NOTHING
    refusals.record(run, attempt, error)
    _give_up(run, attempt, f"{attempt.place} refused the launch: {error}")


def _give_up(run: Run, attempt: Attempt, why: str) -> None:
    if attempt.phase == Phase.LIVE:  # the job has not noticed a move or a probe
        note(run, why)
    if attempt.phase in WANTED:
        ending.retire(run, attempt, EndReason.REFUSED, why)
        wake(run)


def _is_queued(machines: Sequence[Machine]) -> bool:
    return any(machine.state == "queued" for machine in machines)


def _wait_in_queue(call: CloudCall, run: Run, machines: Sequence[Machine], *, whole: bool) -> None:
    """The provider says when it has been long enough. Whatever was started meanwhile is terminated with the rest."""
    attempt = call.attempt
    refusal = next((machine.refusal for machine in machines if machine.refusal), None)
    if not whole:
        refusal = NoCapacity("One of its machines was removed before all had started.", cooldown_seconds=30)
    if attempt.phase not in WANTED:
        attempt.launch = LaunchState.NOTHING
        call.schedule_next(0)
    elif refusal:
        refused(call, run, refusal)
    else:
        why = next((machine.detail for machine in machines if machine.state == "queued" and machine.detail), "")
        message = f"The machines on {attempt.place} have not started yet: {why}"
        told = run.events.filter(at__gte=attempt.created_at, reason=message)
        if why and attempt.phase == Phase.LIVE and not told.exists():
            note(run, message)
        waited = (timezone.now() - (attempt.called_at or attempt.created_at)).total_seconds()
        call.schedule_next(min(10, max(1, waited / 8)))


def settle(call: CloudCall, provider: Provider) -> None:
    """Find out what became of a launch that was queued, or whose reply or worker was lost."""
    asked_at = timezone.now()
    machines = provider.machines(call.attempt.group)
    with call.recording() as (run, attempt):
        attempt.unsure_since = attempt.unsure_since or asked_at
        settled = asked_at >= attempt.unsure_since + timedelta(seconds=provider.settle_seconds)
        if _is_queued(machines):
            _wait_in_queue(call, run, machines, whole=len(machines) >= attempt.num_nodes or not settled)
            return
        # Machines that had to queue cost nothing before we saw them start.
        queues = "queued" in attempt.offer.account.descriptor.unbilled_states
        record_machines(run, attempt, machines, asked_at if queues else attempt.called_at or asked_at)
        if len(machines) >= attempt.num_nodes or (settled and attempt.started_at):
            attempt.launch = LaunchState.GRANTED
            wake(run)
            call.schedule_next(0)
        elif settled:
            attempt.launch = LaunchState.NOTHING
            if attempt.detail and attempt.phase in WANTED:  # it was the cloud that failed, not our worker
                cool_down(attempt.offer, "offer", refusals.UNEXPLAINED_SECONDS, attempt.detail)
            _give_up(run, attempt, f"The launch on {attempt.place} made no machine.")
            call.schedule_next(0)
        else:
            call.schedule_next(min(poll_seconds(attempt), provider.settle_seconds))
