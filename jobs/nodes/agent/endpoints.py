"""What the agent's endpoints share: who is calling, and which of its rows it means."""

import functools
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

from django.db import connection
from django.http import HttpRequest, HttpResponse, JsonResponse
from django.views.decorators.http import require_http_methods
from pydantic import ValidationError

from accounts.tokens import bearer, digest
from core import sql
from core.validation import require_few_values
from jobs.locks import locked
from jobs.models import Attempt, Execution, Node, Phase, Run
from jobs.storage.checkpoints.parts import MAX_VALUES
from skyfare.errors import BadInput, NotFound, NotSignedIn, Refused, SkyfareError

View = Callable[..., Any]
EXECUTION = """node_id = (SELECT id FROM jobs_node WHERE attempt_id = %s AND rank = %s)
    AND command_id = (SELECT id FROM jobs_command WHERE run_id = %s AND number = %s)"""


def caller(token_digest: str | None) -> Attempt:
    """Refuses the token of a released attempt."""
    if not (found := sql.select(Attempt, "token_digest = %s", token_digest)):
        # As after restoring an older backup. The agent keeps its job running.
        raise NotSignedIn("This token belongs to no attempt.")
    if found[0].phase == Phase.RELEASED:
        raise Refused("This attempt has been superseded.", code="superseded")
    return found[0]


def endpoint(method: str) -> Callable[[View], View]:
    """The view gets the attempt whose token was sent."""

    def decorate(view: View) -> View:
        @open_endpoint(method)
        @functools.wraps(view)
        def signed_in(request: HttpRequest, **parts: int) -> Any:
            attempt = caller(digest(bearer(request)))
            require_few_values(request.body, MAX_VALUES)
            return view(request, attempt, **parts)

        return signed_in

    return decorate


def open_endpoint(method: str) -> Callable[[View], View]:
    """The view checks the token itself. It runs with no session and no CSRF check."""

    def decorate(view: View) -> View:
        @require_http_methods([method])
        @functools.wraps(view)
        def checked(request: HttpRequest, **parts: int) -> HttpResponse:
            # Spares a round trip. If the connection has died the node gets a 503, and asks again.
            connection.health_check_done = True  # type: ignore[attr-defined]
            try:
                if max(parts.values(), default=0) >= 2**63:
                    raise NotFound("A number in the address is too large.")
                reply = view(request, **parts)
            except ValidationError as error:
                return JsonResponse(BadInput(str(error.errors()[0]["msg"])).as_json(), status=400)
            except SkyfareError as error:
                return JsonResponse(error.as_json(), status=error.http_status)
            return reply if isinstance(reply, HttpResponse) else JsonResponse(reply or {})

        return checked

    return decorate


@contextmanager
def writing(attempt: Attempt) -> Iterator[tuple[Run, Attempt]]:
    """Rule 3: checked again under the run's lock."""
    with locked(attempt.run_id) as run:
        yield run, caller(attempt.token_digest)


def node_of(attempt: Attempt, rank: int) -> Node:
    for node in sql.select(Node, "attempt_id = %s AND rank = %s", attempt.pk, rank):
        node.attempt = attempt
        return node
    raise NotFound("This attempt has no such node.")


def execution_of(attempt: Attempt, rank: int, number: int) -> Execution:
    for execution in sql.select(Execution, EXECUTION, attempt.pk, rank, attempt.run_id, number):
        # The node's other columns are read if they are used.
        execution.node = Node.from_db("default", ["id", "attempt_id", "rank"], [execution.node_id, attempt.pk, rank])
        execution.node.attempt = attempt
        return execution
    node_of(attempt, rank)
    raise NotFound("This node has no such command.")


def whole_number(request: HttpRequest, name: str) -> int:
    text = request.GET.get(name, "")
    if not (text.isascii() and text.isdigit() and len(text) < 18):
        raise BadInput(f"{name} is a whole number.")
    return int(text)
