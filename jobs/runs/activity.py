"""GPU use and progress: flagging a run that is idle or stalled, stopping it, and showing both."""

from collections import defaultdict
from collections.abc import Sequence
from typing import Any

from django.db.models import Max

from core import sql
from core.times import iso
from jobs.models import Activity, Checkpoint, EndReason, Execution, Folder, IdlePolicy, Phase, Run, Stage, State
from jobs.runs import unsaved
from jobs.runs.ending import SAVE_SECONDS, finish
from jobs.storage.history import note
from skyfare.display import duration_text
from skyfare.spec import units


def idle_policy(team_id: int) -> IdlePolicy:
    where = "team_id = %s OR team_id IS NULL ORDER BY team_id IS NULL, id LIMIT 1"
    (policy,) = sql.select(IdlePolicy, where, team_id) or [IdlePolicy()]
    return policy


def record(run: Run, execution: Execution, reported: dict[str, Any]) -> None:
    """Needs the run's lock."""
    (own,) = sql.find(Activity, execution=execution.pk) or [sql.insert(Activity(execution=execution))]
    vars(own).update(reported)
    sql.save(own, *reported)
    attempt = execution.node.attempt
    if run.ended or attempt.phase != Phase.LIVE or run.task.service:  # a service waits for requests
        return
    policy = idle_policy(run.team_id)
    limit = run.task.limits.max_idle
    flag_after = policy.minutes * 60
    idle_limit = units.duration(limit).total_seconds() if limit else float("inf")
    stop_after = min(flag_after, idle_limit) if policy.stop else idle_limit
    seconds = max(own.idle_seconds or 0, own.stalled_seconds or 0)
    if seconds < min(flag_after, stop_after) and not own.flag:
        return
    # A job is idle only if all of its nodes are: one may wait while another works.
    nodes = Activity.objects.filter(
        execution__node__attempt=attempt, execution__command=execution.command_id, execution__stage=Stage.RUNNING
    )
    idle = min((each.idle_seconds for each in nodes if each.idle_seconds is not None), default=0)
    stalled = min((each.stalled_seconds for each in nodes if each.stalled_seconds is not None), default=0)
    seconds, what = max((idle, "Its GPUs have been idle"), (stalled, "It has made no progress"))
    flag = f"{what} for {duration_text(seconds)}." if seconds >= min(flag_after, stop_after) else ""
    if seconds >= stop_after:
        rule = "its team's idle policy" if policy.stop and seconds >= flag_after else "`limits.max_idle`"
        finish(run, State.FAILED, f"Stopped by {rule}. {flag}", why=EndReason.LIMIT, grace=SAVE_SECONDS)
    elif bool(flag) != nodes.exclude(flag="").exists():
        note(run, f"This run is flagged. {flag}" if flag else "It is working again.")
    nodes.update(flag=flag)


def describe(runs: Sequence[Run], described: Sequence[dict[str, Any]]) -> None:
    """Adds the newest `checkpoint` and kept `workdir`, and for a run under way its `progress`, `gpus` and `flag`."""
    usable = Checkpoint.objects.filter(run__in=sql.ids(runs), pruned=False, damaged=False)
    newest = usable.order_by().values("run", "folder").annotate(last=Max("pk")).values("last")
    checkpoints = {(each.run_id, each.folder): each for each in Checkpoint.objects.filter(pk__in=newest)}
    nodes: dict[int, list[list[Any]]] = defaultdict(list)
    if running := [run for run in runs if not run.ended]:
        live = Execution.objects.filter(node__attempt__run__in=sql.ids(running), node__attempt__phase=Phase.LIVE)
        fields: tuple[str, ...] = ("node__attempt__run", "node__rank", "progress", "activity__gpus", "activity__flag")
        fields += ("node__attempt__save_state__warned_at", "node__attempt__save_state__saved_at")
        rows = live.filter(stage=Stage.RUNNING).order_by("node__rank").values_list(*fields)
        for run_id, *facts, flag, warned_at, saved_at in rows:
            saves_nothing = warned_at and not (saved_at and saved_at > warned_at)
            nodes[run_id].append([*facts, flag or (unsaved.WARNING if saves_nothing else "")])
    for run, json in zip(runs, described, strict=True):
        for folder in Folder.values:
            last = checkpoints.get((run.pk, folder))
            json[folder] = last and {
                "number": last.number,
                "step": last.step,
                "size": last.size,
                "at": iso(last.taken_at),
            }
        progress = next((each for _, each, _, _ in nodes[run.pk] if each.get("step") is not None), None)
        json["progress"] = progress and {name: _whole(progress.get(name)) for name in ("step", "total_steps")}
        json["gpus"] = [{"node": rank, **gpu} for rank, _, gpus, _ in nodes[run.pk] for gpu in gpus or ()]
        json["flag"] = next((flag for *_, flag in nodes[run.pk] if flag), None)


def _whole(number: float | None) -> int | None:
    return None if number is None else int(number)
