"""Stopping and starting a cluster's machines. Their disks stay, and are all that accrues meanwhile.

A cluster can also be stopped with no machines: it had none yet, or lost them. Starting it then gets new ones.
"""

from collections.abc import Sequence
from datetime import timedelta
from decimal import Decimal

from django.db import transaction
from django.db.models import Q, QuerySet
from django.utils import timezone

from jobs.clusters import commands
from jobs.locks import locked
from jobs.models import Attempt, Cluster, CommandState, EndReason, Execution, Folder, Phase, Power, Run, Stage, State
from jobs.reconciler.machines.launches import poll_seconds
from jobs.reconciler.machines.lease import CloudCall
from jobs.runs import intake
from jobs.runs.accrual import accrue, hourly_cost, note_states
from jobs.runs.ending import relocate, retire
from jobs.runs.routing import choice, queue, refusals
from jobs.runs.states import set_state
from jobs.scheduling import wake, wake_cloud
from jobs.storage.checkpoints import restoring
from pricing.models import Quote
from providers.base import Provider
from providers.errors import BadRequest, NoCapacity, NoQuota


def _used(run: Run) -> QuerySet[Attempt]:
    """The attempts whose disks may hold someone's work. New machines that are still being set up hold none."""
    work = Execution.objects.filter(Q(command__replay=False) | Q(stage=Stage.EXITED), command__run=run)
    return run.attempts.filter(pk__in=work.values("node__attempt"))


def machines_to_keep(run: Run) -> Attempt | None:
    """Those that a stop would switch off. Any others it gives up."""
    live = run.attempts.filter(phase=Phase.LIVE) if run.state in (State.IDLE, State.RUNNING) else _used(run)
    return live.filter(phase=Phase.LIVE).select_related("offer").first()


def begin_stop(run: Run, reason: str) -> None:
    if not machines_to_keep(run):
        for attempt in run.attempts.filter(phase=Phase.LIVE):
            retire(run, attempt, EndReason.CANCELLED, reason)
        queue.leave(run)
    _mark_stopping(run, reason)


def _mark_stopping(run: Run, reason: str) -> None:
    for command in run.commands.filter(ended_at=None):
        commands.end(command, CommandState.CANCELLED, reason)
    Cluster.objects.filter(run=run).update(stop_asked_at=timezone.now())
    set_state(run, State.STOPPING, reason)


def watch_without_machines(run: Run, attempts: Sequence[Attempt]) -> None:
    """Once the last of them has stopped costing money, the cluster is stopped, and says what it lost."""
    if run.state == State.STOPPING and not all(each.ended_at for each in attempts):
        return
    start = f"`skyfare start {run}` gets new machines"
    if not (lost := _used(run).last()):
        set_state(run, State.STOPPED, f"Stopped before it had a disk, so it costs nothing. {start}.")
        return
    saved = restoring.usable(run, Folder.WORKDIR).last()  # a later save may still be waiting in the store
    kept = f"its workdir as of {saved.taken_at:%Y-%m-%d %H:%M} UTC or later" if saved else "any kept workdir"
    set_state(run, State.STOPPED, f"Stopped, but its disk is lost. {lost.detail} {start}, and restores {kept}.")


def switch_off(attempt: Attempt) -> None:
    attempt.power = Power.STOPPING
    attempt.save(update_fields=["power"])
    left = Execution.objects.filter(node__attempt=attempt, stage__lt=Stage.EXITED)
    left.update(stage=Stage.EXITED, interrupted=True, exited_at=timezone.now())
    wake_cloud(attempt)


def _require_room(run: Run, attempt: Attempt) -> None:
    attempt.power = Power.STARTING  # which its hourly cost goes by
    choice.admit(run, hourly_cost(attempt), owned=attempt.offer.owned)
    queue.require_room_to_start(run, attempt.offer.count * attempt.num_nodes)


def quote_start(run: Run) -> Quote | None:
    """Raises what `begin_start` would, and changes nothing. There is a quote only if it would get new machines."""
    attempts = list(run.attempts.select_related("offer"))
    live = next((each for each in attempts if each.phase == Phase.LIVE), None)
    run.seeking_since = timezone.now()
    advice = None if live else choice.advice_for(run, attempts)
    with locked(run.pk) as run:
        if live and run.state == State.STOPPED:  # until then, its own machines are among those that take room
            _require_room(run, live)
        elif advice:
            choice.foresee(run, advice, starts_now=True)
        transaction.set_rollback(True)
    return advice.quote if advice else None


def begin_start(run: Run, reason: str) -> None:
    intake.require_disk()
    if not (attempt := run.attempts.filter(phase=Phase.LIVE).first()):
        choice.admit(run, Decimal(0))
        run.seeking_since = timezone.now()
        run.save(update_fields=["seeking_since"])
        set_state(run, State.QUEUED, reason)
        return
    _require_room(run, attempt)
    attempt.save(update_fields=["power"])
    wake_cloud(attempt)
    set_state(run, State.STARTING, reason)


def switch(call: CloudCall, provider: Provider) -> None:
    """The cloud's side. Both calls may be repeated, so a lost reply is settled by making them again."""
    group, wanted, refusal = call.attempt.group, call.attempt.power, None
    try:
        if wanted == Power.STOPPING:
            provider.stop(group)
        elif wanted == Power.STARTING:
            provider.start(group)
    except (BadRequest, NoCapacity, NoQuota) as error:
        refusal = error
    listed_since = timezone.now() - timedelta(seconds=provider.settle_seconds)
    machines = provider.machines(group)
    states = [machine.state for machine in machines]
    with call.recording() as (run, attempt):
        call.schedule_next(None if wanted == Power.STOPPED else poll_seconds(attempt))
        if attempt.phase != Phase.LIVE or attempt.power != wanted:
            return
        accrue(attempt, timezone.now())
        note_states(attempt, machines, timezone.now())
        missing = len(states) < attempt.num_nodes
        if missing and listed_since <= (attempt.started_at or listed_since):
            return  # a cloud may not yet list machines that it has just granted
        if missing or {"gone", "terminating"} & set(states):
            taken = any(machine.reclaimed for machine in machines) or (missing and group.market == "spot")
            why = f"{attempt.place} reclaimed a machine." if taken else f"A machine on {attempt.place} is gone."
            relocate(run, attempt, EndReason.RECLAIMED if taken else EndReason.LOST, why)
        elif refusal and wanted == Power.STARTING:
            attempt.power = Power.STOPPING  # some of its machines may have started
            _mark_stopping(run, f"{attempt.place} would not start the cluster. Try again later: {refusal}")
        elif refusal:
            attempt.power = Power.ON
            Cluster.objects.filter(run=run).update(idle_minutes=None, wait_for="jobs_and_ssh", stop_refused=True)
            why = f"{attempt.place} would not stop the cluster, which still costs money: {refusal}"
            set_state(run, State.IDLE, why)
        elif wanted == Power.STOPPING and set(states) == {"stopped"}:
            attempt.power, attempt.due_at = Power.STOPPED, None
            attempt.nodes.update(silent_at=None, agent_id="")
            set_state(run, State.STOPPED, "Stopped. Only its disks cost money.")
            refusals.on_machines_gone(attempt)  # stopped machines take no GPU quota
            queue.on_machines_gone(attempt)
        elif wanted == Power.STARTING and set(states) <= {"pending", "running"}:
            attempt.power, attempt.silent_since = Power.ON, None
            if run.state == State.STARTING:  # and not asked to stop again meanwhile
                commands.replay(run, mounts_only=True)
        wake(run)
