import functools
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from datetime import timedelta
from typing import Any

from django.contrib.auth.decorators import login_not_required
from django.http import HttpRequest, HttpResponse, JsonResponse
from django.utils import timezone
from django.views.decorators.csrf import csrf_exempt
from django.views.decorators.http import require_http_methods
from pydantic import ValidationError

from accounts.authentication import bearer
from accounts.tokens import digest
from jobs import logs, pulses
from jobs.agent import briefs, messages
from jobs.boot import agent_zip
from jobs.models import Attempt, EndReason, Execution, Kind, Node, Phase, Replica, Run, Stage, State
from jobs.reconciler import step
from jobs.reconciler.ending import leave
from jobs.reconciler.scheduling import heartbeat_seconds, log_seconds, progress_seconds, wake
from jobs.states import locked, note
from skyfare.errors import BadInput, NotFound, NotSignedIn, Refused, SkyfareError

LARGEST_LOG_CHUNK = 2**20
BY_TOKEN = "SELECT * FROM jobs_attempt WHERE token_digest = %s"  # every request asks it: see jobs.agent.orders
View = Callable[..., Any]


def endpoint(method: str) -> Callable[[View], View]:
    """The view gets the attempt whose token was sent. A superseded attempt's token opens nothing."""

    def decorate(view: View) -> View:
        @login_not_required
        @csrf_exempt
        @require_http_methods([method])
        @functools.wraps(view)
        def checked(request: HttpRequest, **parts: int) -> HttpResponse:
            try:
                attempt = next(iter(Attempt.objects.raw(BY_TOKEN, [digest(bearer(request))])), None)
                if attempt is None:  # as after restoring an older backup: the agent keeps its job running
                    raise NotSignedIn("This token belongs to no attempt.")
                if attempt.phase == Phase.RELEASED:
                    raise Refused("This attempt has been superseded.", code="superseded")
                reply = view(request, attempt, **parts)
            except ValidationError as error:
                return JsonResponse(BadInput(str(error.errors()[0]["msg"])).as_json(), status=400)
            except SkyfareError as error:
                return JsonResponse(error.as_json(), status=error.http_status)
            return reply if isinstance(reply, HttpResponse) else JsonResponse(reply or {})

        return checked

    return decorate


@contextmanager
def _writing(attempt: Attempt) -> Iterator[Run]:
    """Rule 3: checked again under the run's lock."""
    with locked(attempt.run_id) as run:
        attempt.refresh_from_db()
        if attempt.phase == Phase.RELEASED:
            raise Refused("This attempt has been superseded.", code="superseded")
        yield run


def node_of(attempt: Attempt, rank: int) -> Node:
    if rank < attempt.num_nodes:
        return attempt.nodes.get(rank=rank)
    raise NotFound("This attempt has no such node.")


def execution_of(attempt: Attempt, rank: int, number: int) -> Execution:
    found = Execution.objects.filter(node__attempt=attempt, node__rank=rank, command__number=number).first()
    if found is None:
        raise NotFound("This node has no such command.")
    return found


def whole_number(request: HttpRequest, name: str) -> int:
    text = request.GET.get(name, "")
    if not (text.isascii() and text.isdigit() and len(text) < 18):
        raise BadInput(f"{name} is a whole number.")
    return int(text)


@endpoint("GET")
def package(request: HttpRequest, attempt: Attempt) -> HttpResponse:
    return HttpResponse(agent_zip(), "application/zip")


@endpoint("POST")
def register(request: HttpRequest, attempt: Attempt) -> dict[str, int]:
    asked = messages.Registration.model_validate_json(request.body)
    with _writing(attempt) as run:
        free = attempt.nodes.filter(agent_id="")
        node = attempt.nodes.filter(agent_id=asked.agent_id).first() or free.filter(rank=asked.rank or 0).first()
        if not (node := node or free.first()):
            raise Refused("This attempt already has all its nodes.", code="superseded")
        node.agent_id, node.address, node.login = asked.agent_id, asked.address, asked.login
        node.silent_at = timezone.now() + timedelta(seconds=2 * heartbeat_seconds())
        node.save()
        if not free.exists() or run.kind == Kind.CLUSTER:
            wake(run)
    return {"rank": node.rank}


@endpoint("GET")
def brief(request: HttpRequest, attempt: Attempt, rank: int, number: int) -> dict[str, Any]:
    return briefs.brief(execution_of(attempt, rank, number))


@endpoint("POST")
def report(request: HttpRequest, attempt: Attempt, rank: int, number: int) -> dict[str, float]:
    if _record(attempt, rank, number, messages.Report.model_validate_json(request.body)):
        step.reconcile(attempt.run_id)  # now, so that the log says that the job runs before the job's own first line
    return {"again_in": progress_seconds()}


def _record(attempt: Attempt, rank: int, number: int, said: messages.Report) -> bool:
    """Returns whether this is the first word of the job running."""
    now, starts = timezone.now(), False
    with _writing(attempt) as run:
        execution = execution_of(attempt, rank, number)
        if execution.stage == Stage.EXITED:
            return False
        if said.progress:
            execution.progress = said.progress.model_dump()
        if said.stage == Stage.EXITED:
            execution.exit_code = 1 if said.exit_code is None else said.exit_code
            execution.exited_at, execution.interrupted, execution.failure = now, said.interrupted, said.failure
        if said.stage == Stage.RUNNING and attempt.running_at is None:
            attempt.running_at = now
            attempt.save(update_fields=["running_at"])
        if said.stage > execution.stage:
            # A pulse has every node ask again, so only the last one to be ready sends it.
            if execution.stage < Stage.READY <= said.stage and attempt.num_nodes > 1:
                others = Execution.objects.filter(command=execution.command_id, node__attempt=attempt)
                if not others.filter(stage__lt=Stage.READY).exclude(pk=execution.pk).exists():
                    pulses.beat(pulses.of_run(run.pk))
            execution.stage = said.stage
            if said.stage == Stage.EXITED:
                pulses.beat(pulses.of_log(execution.command_id))
            starts = said.stage == Stage.RUNNING and run.state != State.RUNNING
            if starts or said.stage == Stage.EXITED or run.kind == Kind.CLUSTER:
                wake(run)
        execution.save(update_fields=["stage", "progress", "exit_code", "exited_at", "interrupted", "failure"])
    return starts


@endpoint("POST")
def log(request: HttpRequest, attempt: Attempt, rank: int, number: int) -> dict[str, float]:
    if len(request.body) > LARGEST_LOG_CHUNK:
        raise BadInput(f"Send at most {LARGEST_LOG_CHUNK} bytes of log at a time.")
    offset = logs.receive(execution_of(attempt, rank, number).pk, whole_number(request, "offset"), request.body)
    return {"offset": offset, "again_in": log_seconds()}


@endpoint("POST")
def ready(request: HttpRequest, attempt: Attempt, rank: int) -> None:
    """A replica has begun, or ceased, to pass its probe."""
    passes = messages.Readiness.model_validate_json(request.body).ready
    with _writing(attempt) as run:
        node = attempt.nodes.filter(rank=min(rank, attempt.num_nodes)).first() if passes else None
        Replica.objects.filter(run=run).update(node=node, changed_at=timezone.now())
        note(run, "The replica is ready." if passes else "The replica is failing its readiness probe.")


@endpoint("POST")
def notice(request: HttpRequest, attempt: Attempt) -> None:
    """The cloud has told a node that it is taking the machine back."""
    seconds = messages.Notice.model_validate_json(request.body).seconds
    with _writing(attempt) as run:
        if attempt.phase == Phase.LIVE:
            why = f"{attempt.place} is reclaiming a machine, with {seconds:.0f} s of notice."
            leave(run, attempt, EndReason.RECLAIMED, why, seconds)
        elif attempt.end_reason == EndReason.RECLAIMED:  # we had heard from the cloud, but not how long is left
            attempt.drain_until = timezone.now() + timedelta(seconds=seconds)
            attempt.save(update_fields=["drain_until"])


@endpoint("POST")
def remark(request: HttpRequest, attempt: Attempt) -> None:
    """Something for the run's history."""
    text = messages.Remark.model_validate_json(request.body).text
    with _writing(attempt) as run:
        if not run.events.filter(at__gte=attempt.created_at, reason=text).exists():
            note(run, text)
