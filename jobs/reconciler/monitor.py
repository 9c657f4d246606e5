"""Follows an attempt from its launch to its job's exit."""

from datetime import datetime, timedelta

from django.utils import timezone

from core import sql
from jobs import pulses
from jobs.extensions import drivers
from jobs.models import (
    Attempt,
    Command,
    CommandState,
    EndReason,
    Execution,
    LaunchState,
    Node,
    Phase,
    Run,
    Stage,
    State,
)
from jobs.pacing import notice_ends
from jobs.reconciler.machines.inspection import reclaim_ruled_out
from jobs.runs import limits, migration_costs
from jobs.runs.ending import STOP_SECONDS, busy_nodes, drained, fail, finish, release, relocate, success_reason
from jobs.runs.states import set_state
from jobs.storage import workdirs

LONGEST_DRAIN = timedelta(minutes=15)  # a machine that hangs costs money, however busy the server is


def watch_draining(run: Run, attempt: Attempt, now: datetime) -> None:
    if driver := drivers.get(run.kind):
        driver.watch_draining(run, attempt, now)
    elif not run.ended and attempt.created_at >= run.queued_at and _succeeded(attempt, _executions(attempt.pk)):
        reason = "The job finished as its machines were being given up."
        finish(run, State.SUCCEEDED, reason, exit_code=0, why=EndReason.CANCELLED)  # its replacement never had the job
    if busy_nodes(attempt) <= 0 or not _has_time_to_save(run, attempt, now):
        drained(run, attempt)


def _has_time_to_save(run: Run, attempt: Attempt, now: datetime) -> bool:
    if (until := attempt.drain_until or now) > now:
        return True
    told_at = run.ended_at or run.seeking_since or until
    if (later := min(notice_ends(until, attempt.end_reason), told_at + LONGEST_DRAIN)) <= now:
        return False
    attempt.drain_until = later
    sql.save(attempt, "drain_until")
    return True


def watch_kept(run: Run, attempt: Attempt, attempts: list[Attempt], now: datetime) -> None:
    most = run.task.limits.max_cost
    over = most and limits.spent(attempts) >= most
    if over or not run.ended or attempt.machines_gone or (attempt.kept_until or now) <= now:
        release(run, attempt)


def begin(run: Run, attempt: Attempt) -> None:
    """A job's last node has registered. If it cannot have its command yet, whatever it waits for wakes the run."""
    if not _executions(attempt.pk):
        watch_live(run, attempt, sql.find(Attempt, run=run.pk, ended_at=None), timezone.now())


def watch_live(run: Run, attempt: Attempt, attempts: list[Attempt], now: datetime) -> None:
    if any(each.phase == Phase.DRAINING for each in attempts):
        return  # rule 3: the last attempt may still commit, so this one does not start
    if run.state in (State.MIGRATING, State.WAITING):
        set_state(run, State.PROVISIONING, f"Waiting for machines on {attempt.place}.")
    if attempt.launch != LaunchState.GRANTED:
        return
    if run.state == State.PROVISIONING:
        set_state(run, State.STARTING, f"Starting attempt {attempt.number} on {attempt.place}.")
    if driver := drivers.get(run.kind):
        driver.watch_live(run, attempt, now)
        return
    executions = _executions(attempt.pk)
    if not executions:
        _assign(run, attempt)
        return
    began = any(each.stage >= Stage.RUNNING and not (each.failure and each.exit_code) for each in executions)
    if began and run.state == State.STARTING:
        resumed = f", resumed from {attempt.resumed_from}" if attempt.resumed_from else ""
        set_state(run, State.RUNNING, f"Running on {attempt.place}{resumed}.")
        migration_costs.announce(run, attempt)
    failures = [each for each in executions if each.stage == Stage.EXITED and (each.exit_code or each.interrupted)]
    if failures:
        _handle_failure(run, attempt, min(failures, key=lambda each: each.exited_at or now), now)
    elif _succeeded(attempt, executions):
        finish(run, State.SUCCEEDED, success_reason(executions), exit_code=0)


def _executions(attempt: int) -> list[Execution]:
    return sql.find(Execution, node__attempt=attempt)


def _succeeded(attempt: Attempt, executions: list[Execution]) -> bool:
    done = [each for each in executions if each.stage == Stage.EXITED and each.exit_code == 0 and not each.interrupted]
    return len(done) == attempt.num_nodes


def _assign(run: Run, attempt: Attempt) -> None:
    """Once every node has registered, they all get the command."""
    nodes = sql.find(Node, attempt=attempt.pk)
    if all(node.agent_id for node in nodes):
        (command,) = sql.find(Command, run=run.pk, number=1)
        sql.insert_missing([Execution(command=command, node=node) for node in nodes])
        if command.state != CommandState.RUNNING:
            run.commands.update(state=CommandState.RUNNING)
        pulses.bump(pulses.of_run(run.pk))


def _handle_failure(run: Run, attempt: Attempt, failed: Execution, now: datetime) -> None:
    if not reclaim_ruled_out(attempt, failed, now):
        return
    where = f" on node {failed.node.rank}" if attempt.num_nodes > 1 else ""
    reason = f"{failed.failure or f'The job exited with status {failed.exit_code}'}{where}."
    reason += workdirs.blame(attempt, failed)
    if failed.interrupted:  # the node stopped the job with no notice from its cloud or from us
        relocate(run, attempt, EndReason.LOST, f"The job was interrupted{where} on {attempt.place}.", STOP_SECONDS)
    else:
        fail(run, attempt, reason, failed.exit_code)
