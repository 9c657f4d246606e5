"""A node registers, and reports on its commands."""

import functools
import io
import zipfile
from datetime import timedelta
from pathlib import Path
from typing import Any

from django.http import HttpRequest, HttpResponse
from django.utils import timezone

import skyfare
from core import disk, sql
from jobs import pulses
from jobs.locks import locked
from jobs.models import Attempt, Command, EndReason, Kind, Node, Phase, Replica, Stage, State
from jobs.nodes.agent import briefs, messages
from jobs.nodes.agent.endpoints import endpoint, execution_of, node_of, whole_number, writing
from jobs.pacing import heartbeat_seconds, log_seconds, progress_seconds
from jobs.reconciler import monitor, step
from jobs.runs import step_times
from jobs.runs.ending import busy_nodes, relocate
from jobs.scheduling import wake
from jobs.storage import logs, uploads
from jobs.storage.data.mounts import without_secrets
from jobs.storage.history import note
from jobs.storage.metrics import reports
from skyfare.errors import BadInput, NotFound, Refused

LARGEST_LOG_CHUNK = 2**20
PREPARING = """SELECT execution.id FROM jobs_execution execution JOIN jobs_node node ON node.id = execution.node_id
    WHERE node.attempt_id = %s AND execution.command_id = %s AND execution.stage < %s LIMIT 2"""


@endpoint("GET")
def package(request: HttpRequest, attempt: Attempt) -> HttpResponse:
    return HttpResponse(agent_zip(), "application/zip")


@endpoint("POST")
def register(request: HttpRequest, attempt: Attempt) -> dict[str, int]:
    asked = messages.Registration.model_validate_json(request.body)
    with writing(attempt) as (run, attempt):
        nodes = sql.select(Node, "attempt_id = %s AND agent_id IN ('', %s) ORDER BY rank", attempt.pk, asked.agent_id)
        if not nodes:
            raise Refused("This attempt already has all its nodes.", code="superseded")
        node = min(nodes, key=lambda node: (not node.agent_id, node.rank != asked.rank))
        node.agent_id, node.address, node.login = asked.agent_id, asked.address, asked.login
        node.silent_at = timezone.now() + timedelta(seconds=2 * heartbeat_seconds())
        sql.save(node, "agent_id", "address", "login", "silent_at")
        if len(nodes) == 1 and run.kind == Kind.JOB and attempt.phase == Phase.LIVE and not run.ended:
            monitor.begin(run, attempt)  # now, so that the command is in the node's first orders
        elif len(nodes) == 1 or run.kind == Kind.CLUSTER:
            wake(run)
    return {"rank": node.rank}


@endpoint("GET")
def brief(request: HttpRequest, attempt: Attempt, rank: int, number: int) -> dict[str, Any]:
    """An agent that does not say that it reads packs, as on a cluster from before an upgrade, gets files singly."""
    return briefs.brief(execution_of(attempt, rank, number), "" if "packs" in request.GET else f"{request.path}/file")


@endpoint("GET")
def packed_file(request: HttpRequest, attempt: Attempt, rank: int, number: int) -> HttpResponse:
    if not (upload := execution_of(attempt, rank, number).command.upload):
        raise NotFound("This command has no upload.")
    stretch = whole_number(request, "offset"), whole_number(request, "size")
    return HttpResponse(uploads.packed_file(upload, request.GET.get("pack", ""), *stretch), "application/octet-stream")


@endpoint("POST")
def report(request: HttpRequest, attempt: Attempt, rank: int, number: int) -> dict[str, float]:
    if _record(attempt, rank, number, messages.Report.model_validate_json(request.body)):
        step.reconcile(attempt.run_id)  # now, so that the log says that the job runs before the job's own first line
    return {"again_in": progress_seconds()}


def _record(attempt: Attempt, rank: int, number: int, reported: messages.Report) -> bool:
    """Returns whether this is the first report that the job is running."""
    now = timezone.now()
    with writing(attempt) as (run, attempt):
        execution = execution_of(attempt, rank, number)
        if (before := execution.stage) == Stage.EXITED:
            return False
        # A pulse makes every node poll again, so only the last node to be ready bumps it.
        gets_ready = before < Stage.READY <= reported.stage and attempt.num_nodes > 1
        preparing = gets_ready and sql.execute(PREPARING, attempt.pk, execution.command_id, int(Stage.READY))
        if preparing == [(execution.pk,)]:
            pulses.bump(pulses.of_run(run.pk))
        execution.stage = max(before, reported.stage)
        progress = reported.progress and reported.progress.model_dump()
        if batch := reported.metrics:
            reports.record(run, execution, number, batch, now)
            if batch.step is not None and not progress:
                progress = step_times.from_metrics(batch.step, batch.total_steps)
        if progress:
            exited = reported.stage == Stage.EXITED
            execution.progress = step_times.timed(run, execution.progress, progress, now, exited=exited)
        if reported.stage == Stage.EXITED:
            execution.exit_code = 1 if reported.exit_code is None else reported.exit_code
            execution.exited_at, execution.interrupted = now, reported.interrupted
            execution.failure = reported.failure and without_secrets(reported.failure, [execution.command])
            pulses.bump(pulses.of_log(execution.command_id))
        sql.save(execution, "stage", "progress", "exit_code", "exited_at", "interrupted", "failure")
        starts = reported.stage == Stage.RUNNING and attempt.running_at is None
        if starts:
            attempt.running_at = now
            sql.save(attempt, "running_at")
        # Machines on notice wait for their last node, so the others' exits change nothing.
        ends = reported.stage == Stage.EXITED and (attempt.phase != Phase.DRAINING or busy_nodes(attempt) <= 0)
        on_cluster = run.kind == Kind.CLUSTER and reported.stage > before
        if ends or on_cluster:
            wake(run)
        elif starts:  # no message, since the caller reconciles it. Should that fail, it is due
            run.due_at = now
            sql.save(run, "due_at")
    return starts or (on_cluster and reported.stage == Stage.RUNNING and run.state != State.RUNNING)


@endpoint("POST")
def log(request: HttpRequest, attempt: Attempt, rank: int, number: int) -> dict[str, float]:
    if len(request.body) > LARGEST_LOG_CHUNK:
        raise BadInput(f"Send at most {LARGEST_LOG_CHUNK} bytes of log at a time.")
    offset, data = whole_number(request, "offset"), request.body
    stowed = logs.stow(execution_of(attempt, rank, number), offset, data) if len(data) >= logs.BULK_BYTES else None
    if not stowed and disk.is_full() and not _has_room_for_last_words(request):
        raise Refused("The server's disk is full. Keep the output for now.", code="disk_full")
    with locked(attempt.run_id):
        offset = logs.receive(execution_of(attempt, rank, number), offset, data, stowed)
    return {"offset": offset, "again_in": log_seconds()}


def _has_room_for_last_words(request: HttpRequest) -> bool:
    """`left` is all that a finished job has yet to send. An agent that does not say could send any amount."""
    if "left" in request.GET:
        return max(whole_number(request, "left"), len(request.body)) <= logs.room_for_last_words()
    return request.GET.get("last") == "1" and len(request.body) <= logs.LAST_WORDS_BYTES


@endpoint("POST")
def ready(request: HttpRequest, attempt: Attempt, rank: int) -> None:
    """A replica has begun, or ceased, to pass its probe."""
    passes = messages.Readiness.model_validate_json(request.body).ready
    with writing(attempt) as (run, attempt):
        node = node_of(attempt, rank) if passes else None
        Replica.objects.filter(run=run).update(node=node, changed_at=timezone.now())
        note(run, "The replica is ready." if passes else "The replica is failing its readiness probe.")


@endpoint("POST")
def notice(request: HttpRequest, attempt: Attempt) -> None:
    """The cloud has told a node that it is taking the machine back."""
    seconds = messages.Notice.model_validate_json(request.body).seconds
    with writing(attempt) as (run, attempt):
        if attempt.phase == Phase.LIVE:
            why = f"{attempt.place} is reclaiming a machine, with {seconds:.0f} s of notice."
            relocate(run, attempt, EndReason.RECLAIMED, why, seconds)
        elif attempt.end_reason == EndReason.RECLAIMED:  # we had heard from the cloud, but not how long is left
            attempt.drain_until = timezone.now() + timedelta(seconds=seconds)
            sql.save(attempt, "drain_until")


@endpoint("POST")
def remark(request: HttpRequest, attempt: Attempt) -> None:
    """Adds a line to the run's history, unless this attempt has added it before."""
    text = messages.Remark.model_validate_json(request.body).text
    mounting = Command.objects.filter(run=attempt.run_id, mounts__label__contains="$").distinct()
    text = without_secrets(text, mounting)
    with writing(attempt) as (run, attempt):
        if not run.events.filter(at__gte=attempt.created_at, reason=text).exists():
            note(run, text)


@functools.cache
def agent_zip() -> bytes:
    """The client package, which also gives the job its hooks."""
    package, packed = Path(skyfare.__file__).parent, io.BytesIO()
    with zipfile.ZipFile(packed, "w", zipfile.ZIP_DEFLATED, strict_timestamps=False) as archive:
        for path in sorted(package.rglob("*.py")):
            archive.write(path, path.relative_to(package.parent))
    return packed.getvalue()
