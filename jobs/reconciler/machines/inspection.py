"""Asks the cloud about machines that are booting, have gone silent, or whose job has just failed."""

from dataclasses import replace
from datetime import datetime, timedelta

from django.conf import settings
from django.utils import timezone

from core import sql
from jobs import pulses
from jobs.locks import locked
from jobs.models import Attempt, EndReason, Execution, Kind, Node, Phase, Pulse, Stage
from jobs.pacing import calm_seconds, heartbeat_seconds
from jobs.reconciler.machines.launches import poll_seconds
from jobs.reconciler.machines.lease import CloudCall, record_machines
from jobs.runs.ending import SAVE_SECONDS, fail, relocate
from jobs.scheduling import wake, wake_cloud
from pricing.offers import matching
from providers.base import Machine, Provider
from providers.errors import OutcomeUnknown
from providers.models import CloudAccount
from skyfare.display import duration_text

ABSENCE = timedelta(minutes=2)  # a longer gap between checks means that the server was down


def inspect(call: CloudCall, provider: Provider) -> None:
    # The exits are read before the cloud is asked. Comparing their times would not work, because hosts' clocks differ.
    asked_at, exits = timezone.now(), _unchecked_exits(call.attempt)
    machines = _doubting(call.attempt, provider.machines(call.attempt.group), asked_at)
    with call.recording() as (run, attempt):
        record_machines(run, attempt, machines, asked_at)
        down = [machine for machine in machines if machine.state not in ("pending", "running")]
        visible = asked_at > (attempt.started_at or asked_at) + timedelta(seconds=provider.settle_seconds)
        gone_before = attempt.machines_gone
        attempt.machines_gone = len(down) + (max(0, attempt.num_nodes - len(machines)) if visible else 0)
        silence = _silence(attempt, asked_at)
        attempt.checked_at = asked_at
        attempt.sighted |= len(machines) >= attempt.num_nodes
        sql.save(attempt, "machines_gone")
        # Rule 5: a cloud that does not list a new machine yet has not said whether it took it.
        too_soon = bool(exits) and not visible and len(machines) < attempt.num_nodes
        if exits and not too_soon:
            sql.update(Execution, exits, checked=True)
        if attempt.phase == Phase.LIVE:
            # Azure deletes what it evicts, and says why only minutes later.
            evicts = attempt.offer.account.descriptor.evicts
            vanished = attempt.machines_gone > len(down) and (evicts or attempt.group.market == "spot")
            taken = next((machine for machine in machines if machine.reclaimed), None)
            if vanished or taken:
                why = f" ({taken.detail})" if evicts and taken and taken.detail else ""
                notice = taken.notice_seconds if taken and taken.notice_seconds is not None else SAVE_SECONDS
                relocate(run, attempt, EndReason.RECLAIMED, f"{attempt.place} reclaimed a machine{why}.", notice)
            elif failure := next((machine.failure for machine in machines if machine.failure), None):
                fail(run, attempt, f"{failure.reason}.", failure.exit_code, can_keep=False)
                attempt.refresh_from_db()  # ending the run has changed its row
            elif attempt.machines_gone:
                why = f" ({down[0].detail})" if down and down[0].detail else ""
                relocate(run, attempt, EndReason.LOST, f"A machine on {attempt.place} was lost{why}.", SAVE_SECONDS)
            elif silence is not None and silence > settings.SILENCE_SECONDS:
                why = f"A machine on {attempt.place} has not called the server for {duration_text(silence)}."
                relocate(run, attempt, EndReason.LOST, why, SAVE_SECONDS)
        # In a large fleet, silence often means that we are overloaded, and looking more often would add to that.
        pause = None if silence is None else max(poll_seconds(attempt), heartbeat_seconds() / 2, calm_seconds())
        awaited = too_soon or attempt.unbilled_until  # for it to be listed, or for its billing to begin
        call.schedule_next(poll_seconds(attempt) if awaited else pause)
        has_news = not too_soon and (exits or run.kind != Kind.JOB or _unchecked_exits(attempt))
        if has_news or attempt.machines_gone != gone_before:
            wake(run)


def _doubting(attempt: Attempt, machines: list[Machine], now: datetime) -> list[Machine]:
    """Rule 4: a machine that its provider cannot reach may have a healthy job, which giving it up would end."""
    if not any(each.unreachable for each in machines):
        return machines
    calling = [node for node in sql.find(Node, attempt=attempt.pk) if node.silent_at and node.silent_at >= now]
    # Rule 5: a peer's exit may be the first sign of the loss, before any heartbeat is overdue.
    if len(calling) == attempt.num_nodes and not (attempt.num_nodes > 1 and _unchecked_exits(attempt)):
        return [replace(each, state="running", detail="") if each.unreachable else each for each in machines]
    if all(each.unreachable == "account" for each in machines):
        offers = (match.offer for match in matching(attempt.run.task, attempt.run.simulated))
        if all(offer.account_id == attempt.offer.account_id for offer in offers):
            raise OutcomeUnknown(f"{machines[0].detail}. The run has nowhere else to go, so it waits for that machine.")
    return machines


def _unchecked_exits(attempt: Attempt) -> list[int]:
    return [each.pk for each in sql.find(Execution, node__attempt=attempt.pk, stage=Stage.EXITED, checked=False)]


def look_again(account: CloudAccount) -> None:
    """Its owner may have asked for machines back, which their nodes cannot know."""
    for attempt in Attempt.objects.filter(offer__account=account, ended_at=None, phase=Phase.LIVE):
        with locked(attempt.run_id):
            wake_cloud(attempt)


def reclaim_ruled_out(attempt: Attempt, failed: Execution, now: datetime) -> bool:
    """Rule 5: a job also dies when one of its machines is taken, so the cloud is asked before it counts as failed."""
    if failed.checked:
        return True
    # There is no timeout, because a cloud that cannot answer could not terminate the machines either.
    if attempt.due_at is None or now < (failed.exited_at or now) + timedelta(seconds=2):
        wake_cloud(attempt)
    return False


def _silence(attempt: Attempt, now: datetime) -> float | None:
    """Rule 4: seconds that a node has been silent while the server was up, or None if no node is silent."""
    if all(node.agent_id and (node.silent_at or now) >= now for node in sql.find(Node, attempt=attempt.pk)):
        attempt.silent_since = None
        return None
    listening = sql.exists(Pulse, key=pulses.WEB, at__gt=now - ABSENCE)
    if not listening or not attempt.silent_since or not attempt.checked_at or attempt.checked_at < now - ABSENCE:
        attempt.silent_since = now
    return (now - attempt.silent_since).total_seconds()
