"""How attempts and runs end. All of it needs the run's lock."""

from collections.abc import Sequence
from datetime import timedelta

from django.db.models import Q
from django.utils import timezone

from core import sql
from jobs import pulses
from jobs.models import WANTED, Attempt, Command, CommandState, EndReason, Execution, Folder, Phase, Run, Stage, State
from jobs.runs.states import end_together, set_state
from jobs.scheduling import wake, wake_cloud
from pricing.evidence import observe
from skyfare.spec import units

SAVE_SECONDS = 30  # for a job that we stop ourselves
STOP_SECONDS = 10  # for one that is cancelled, or has failed on another node
MAX_LOSSES = 3
# How attempts that never had the job end with their run: they have neither succeeded nor failed.
JOBLESS: dict[str, EndReason] = {Phase.STANDBY: EndReason.CANCELLED, Phase.PROBE: EndReason.PROBED}


def busy_nodes(attempt: Attempt) -> int:
    """How many nodes may still have output or a checkpoint to hand in."""
    busy = sql.find(Execution, node__attempt=attempt.pk, stage__gt=Stage.ASSIGNED, stage__lt=Stage.EXITED)
    return len({each.node_id for each in busy}) - attempt.machines_gone


def retire(run: Run, attempt: Attempt, reason: EndReason, detail: str, grace: float = 0) -> None:
    """Ends a live attempt. Its job gets notice and `grace` seconds to save."""
    attempt.end_reason, attempt.detail, attempt.phase = reason, detail, Phase.DRAINING
    attempt.drain_until = timezone.now() + timedelta(seconds=grace)
    sql.save(attempt, "end_reason", "detail", "phase", "drain_until")
    if reason == EndReason.RECLAIMED:
        observe(attempt.offer, up=False)
    if not grace or busy_nodes(attempt) <= 0:
        drained(run, attempt)
    pulses.bump(pulses.of_run(run.pk))


def drained(run: Run, attempt: Attempt) -> None:
    if attempt.kept_until and run.state == State.FAILED:
        attempt.phase = Phase.KEPT
        attempt.save(update_fields=["phase"])
    else:
        release(run, attempt)


def release(run: Run, attempt: Attempt) -> None:
    """From here the attempt's token is refused, and its machines are terminated."""
    attempt.phase, attempt.released_at = Phase.RELEASED, timezone.now()
    sql.save(attempt, "phase", "released_at")
    sql.execute("UPDATE jobs_node SET silent_at = NULL WHERE attempt_id = %s", attempt.pk)
    wake_cloud(attempt)
    _wake_log_readers(run)
    pulses.bump(pulses.of_run(run.pk))


def _wake_log_readers(run: Run) -> None:
    for command in sql.find(Command, run=run.pk, defer=("document",)):
        pulses.bump(pulses.of_log(command.pk))


def relocate(run: Run, attempt: Attempt, reason: EndReason, detail: str, grace: float = 0) -> None:
    """Ends a live attempt, and has the run routed again."""
    retire(run, attempt, reason, detail, grace)
    run.seeking_since = timezone.now()
    sql.save(run, "seeking_since")
    if run.state in (State.STOPPING, State.STOPPED):  # nobody wants new machines for it until it is started
        set_state(run, State(run.state), detail)
        wake(run)
        return
    if reason == EndReason.LOST and _has_only_losses(run):
        finish(run, State.FAILED, f"{MAX_LOSSES} attempts in a row were lost before they saved anything. {detail}")
        return
    set_state(run, State.WAITING if run.state == State.WAITING else State.MIGRATING, detail)
    wake(run)


def fail(run: Run, attempt: Attempt, reason: str, exit_code: int | None, *, can_keep: bool = True) -> None:
    """The job has failed by its own doing. It starts again only if its task asks for that, or our move is to blame."""
    if failed_on_coming_home(attempt):
        why = f"{reason} It was working in a cloud, so it goes back to one and stays off {attempt.offer.account}."
        relocate(run, attempt, EndReason.FAILED, why, STOP_SECONDS)
        return
    recovery = run.task.candidates[attempt.candidate].resources.job_recovery
    restarts = run.attempts.filter(created_at__gte=run.queued_at, end_reason=EndReason.FAILED).count()
    if recovery and (exit_code in recovery.recover_on_exit_codes or restarts < recovery.max_restarts_on_errors):
        relocate(run, attempt, EndReason.FAILED, f"{reason} Restarting it, as `job_recovery` asks.", STOP_SECONDS)
        return
    if run.task.keep_failed and can_keep:
        attempt.kept_until = timezone.now() + units.duration(run.task.keep_failed)
        attempt.save(update_fields=["kept_until"])
        reason += f" Its machines stay for {run.task.keep_failed}, at their price: `skyfare ssh {run}` gets in."
    finish(run, State.FAILED, reason, exit_code=exit_code, grace=STOP_SECONDS)


def failed_on_coming_home(attempt: Attempt) -> bool:
    """Whether a job that has failed never got going on the owned machines that we moved it to from a cloud.

    They may lack what the cloud had, such as root, a driver or a route to its data.
    """
    if not attempt.offer.owned:
        return False
    held = Attempt.objects.filter(run=attempt.run_id, pk__lt=attempt.pk, number__isnull=False)
    before = (
        held.exclude(end_reason=EndReason.PROBED).filter(created_at__gte=attempt.run.queued_at).order_by("pk").last()
    )
    return bool(before and before.end_reason == EndReason.MOVED and not before.offer.owned and not _saved_work(attempt))


def _has_only_losses(run: Run) -> bool:
    held = run.attempts.filter(created_at__gte=run.queued_at, number__isnull=False)
    recent = held.exclude(end_reason=EndReason.PROBED).order_by("-pk")[:MAX_LOSSES]
    return sum(each.end_reason == EndReason.LOST and not _saved_work(each) for each in recent) == MAX_LOSSES


def _saved_work(attempt: Attempt) -> bool:
    """What a script writes to its workdir as it starts is no progress."""
    settled = (attempt.running_at or attempt.created_at) + timedelta(minutes=1)
    return attempt.checkpoints.filter(Q(folder=Folder.CHECKPOINT) | Q(logs_only=False, taken_at__gt=settled)).exists()


def finish(
    run: Run, state: State, reason: str, *, exit_code: int | None = None, why: EndReason | None = None, grace: float = 0
) -> None:
    """End the run now. Its machines follow once their job has had `grace` seconds to save."""
    run.exit_code = exit_code
    run.save(update_fields=["exit_code"])
    set_state(run, state, reason)
    run.commands.filter(ended_at=None).update(state=CommandState(state), exit_code=exit_code, ended_at=timezone.now())
    if state == State.CANCELLED:
        soon = timezone.now() + timedelta(seconds=grace)
        run.attempts.filter(phase=Phase.DRAINING, drain_until__gt=soon).update(drain_until=soon)
    _wake_log_readers(run)
    Run.objects.filter(after=run).update(due_at=timezone.now())
    for attempt in run.attempts.filter(phase__in=WANTED):
        retire(run, attempt, JOBLESS.get(attempt.phase) or why or EndReason(state), reason, grace)
    wake(run)


def end_unstarted(runs: Sequence[Run], state: State, reason: str) -> None:
    """As `finish`, for many jobs that wait or are held back, and want no machines."""
    if runs:
        end_together(runs, state, reason)
        Command.objects.filter(run__in=runs, ended_at=None).update(state=CommandState(state), ended_at=timezone.now())


def success_reason(executions: Sequence[Execution]) -> str:
    """A script can succeed although one of its lines failed."""
    for each in executions:
        if each.failure:
            where = f" on node {each.node.rank}" if len(executions) > 1 else ""
            return f"The job finished, but not all of it succeeded{where}. {each.failure}."
    return "The job finished."
