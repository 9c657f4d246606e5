"""Makes the one call to its cloud that an attempt needs next."""

import logging
from datetime import timedelta

from django.utils import timezone

from core import sql
from jobs import pulses
from jobs.extensions import attempt_ended, drivers
from jobs.models import Attempt, EndReason, Kind, LaunchState, Phase, Power, State
from jobs.reconciler.machines import inspection, launches
from jobs.reconciler.machines.lease import CloudCall, LeaseLost
from jobs.runs.accrual import accrue, note_states
from jobs.scheduling import send, wake
from jobs.storage.history import note
from providers.base import Machine, Provider
from providers.calls import optional
from providers.errors import BadCredentials, ProviderError
from providers.leases import LEASE, leased
from providers.registry import provider_for
from skyfare.errors import SkyfareError

OPEN = "id = %s AND ended_at IS NULL"
UNDER_WAY = (State.PROVISIONING, State.STARTING, State.RUNNING)
log = logging.getLogger(__name__)


def call_cloud(attempt_id: int) -> None:
    with leased(Attempt, attempt_id) as lease:
        if not lease:
            return
        fallback = timezone.now() + LEASE
        if not (found := sql.changed(Attempt, f"due_at = %s WHERE {OPEN}", fallback, attempt_id)):
            return
        call = CloudCall(found[0], lease, fallback)
        try:
            _make(call)
        except LeaseLost:
            log.warning("Lost the lease on %s during a call to its cloud", call.attempt)
            send("sweep_account", "long", call.attempt.offer.account_id)  # a late launch may have left machines
    if sql.execute(f"SELECT 1 FROM jobs_attempt WHERE {OPEN} AND due_at <= %s", attempt_id, timezone.now()):
        send("call_cloud", "long", attempt_id)


def _make(call: CloudCall) -> None:
    attempt = call.attempt
    try:
        if attempt.phase == Phase.RELEASED and attempt.launch == LaunchState.NEW:
            _end(call)
            return
        provider = provider_for(attempt.offer.account)
        if attempt.launch == LaunchState.NEW:
            launches.launch(call, provider)
        elif attempt.launch == LaunchState.CALLED:
            launches.settle(call, provider)
        elif attempt.phase == Phase.RELEASED:
            _terminate(call, provider)
        elif attempt.power != Power.ON:
            drivers[attempt.run.kind].switch_power(call, provider)
        else:
            inspection.inspect(call, provider)
    except (ProviderError, SkyfareError) as error:
        barred = isinstance(error, BadCredentials) and error.scope == "region"
        if barred and attempt.launch == LaunchState.NOTHING and attempt.phase == Phase.RELEASED:
            _end(call)  # the policy that refused the launch also keeps us from confirming that it made nothing
            return
        with call.recording() as (run, attempt):
            if attempt.launch == LaunchState.NEW:
                launches.refused(call, run, BadCredentials(str(error)))
                return
            doing = "terminate" if attempt.phase == Phase.RELEASED else "check"
            message = f"Could not {doing} the machines on {attempt.place}, and will keep trying: {error}"
            if attempt.started_at and not run.events.filter(at__gte=attempt.started_at, reason=message).exists():
                note(run, message)
            pause = max(_backoff(attempt), getattr(error, "retry_after", 0))
            attempt.due_at = timezone.now() + timedelta(seconds=pause)


def _terminate(call: CloudCall, provider: Provider) -> None:
    """Rule 2: asked again and again, until the cloud confirms that nothing is left."""
    may_be_hidden = _may_be_hidden(call, provider)
    if provider.terminate(call.attempt.group) and not may_be_hidden:
        _end(call)
        return
    machines = _look_while_billed(call.attempt, provider)
    with call.recording() as (_, attempt):
        if machines is not None:
            attempt.sighted |= len(machines) >= attempt.num_nodes
            note_states(attempt, machines, timezone.now())
        call.schedule_next(_backoff(attempt))


def _look_while_billed(attempt: Attempt, provider: Provider) -> list[Machine] | None:
    """A large machine takes many minutes to go, for which most clouds do not charge."""
    settled = attempt.unbilled_nodes == attempt.num_nodes and not attempt.unbilled_until
    if attempt.started_at and attempt.offer.account.descriptor.unbilled_states and not settled:
        with optional("the states of leaving machines"):
            return provider.machines(attempt.group)
    return None


def _may_be_hidden(call: CloudCall, provider: Provider) -> bool:
    """A cloud may not yet list a machine that it has just granted, and then "nothing is left" proves nothing."""
    attempt, settling = call.attempt, timedelta(seconds=provider.settle_seconds)
    if attempt.sighted or not attempt.started_at or timezone.now() >= attempt.started_at + settling:
        return False
    if len(provider.machines(attempt.group)) >= attempt.num_nodes:
        with call.recording() as (_, attempt):
            attempt.sighted = True
    return not attempt.sighted


def _backoff(attempt: Attempt) -> float:
    if attempt.released_at is None:
        return launches.poll_seconds(attempt)
    return min(30, max(1, (timezone.now() - attempt.released_at).total_seconds() / 4))


def _end(call: CloudCall) -> None:
    with call.recording() as (run, attempt):
        attempt.ended_at, attempt.due_at = timezone.now(), None
        if attempt.started_at:
            accrue(attempt, attempt.ended_at)
            sql.save(attempt, "ended_at")
            attempt_ended.send(Attempt, attempt=attempt)
        else:
            attempt.launch = LaunchState.NOTHING
        # A job that already has its next machines waits for nothing of these.
        if not (attempt.end_reason == EndReason.RECLAIMED and run.kind == Kind.JOB and run.state in UNDER_WAY):
            pulses.bump(pulses.of_run(run.pk))
            wake(run)
