"""What every request and reply passes through, whichever view it is for."""

import errno
import json
from typing import IO, Any

from django.conf import settings
from django.db import OperationalError
from django.http import HttpRequest, HttpResponse, JsonResponse
from django.utils.deprecation import MiddlewareMixin
from rest_framework.parsers import BaseParser

from skyfare.errors import BadInput, Unavailable

MAX_DEPTH = 40
# Plotly and the API's browser set styles on their elements. No script may be inline.
POLICY = (
    "default-src 'self'; style-src 'self' 'unsafe-inline'; img-src 'self' data:; object-src 'none'; base-uri 'none'; "
    "form-action 'self'; frame-ancestors 'none'"
)


class Guards(MiddlewareMixin):
    def process_request(self, request: HttpRequest) -> HttpResponse | None:
        """PostgreSQL can hold no NUL, and no name of ours has one."""
        if "\0" in request.path or "%00" in request.META.get("QUERY_STRING", ""):
            return JsonResponse(BadInput("The address holds a NUL character.").as_json(), status=400)
        return None

    def process_response(self, request: HttpRequest, response: HttpResponse) -> HttpResponse:
        response.headers.setdefault("Content-Security-Policy", POLICY)
        return response

    def process_exception(self, request: HttpRequest, error: Exception) -> HttpResponse | None:
        full = isinstance(error, OSError) and error.errno in (errno.ENOSPC, errno.EDQUOT, errno.EFBIG)
        if not (full or isinstance(error, OperationalError)):
            return None
        message = "The server cannot use its database or disk just now. If that lasts, see whether the disk is full."
        return JsonResponse(Unavailable(message).as_json(), status=503)


class BoundedJson(BaseParser):
    media_type = "application/json"

    def parse(self, stream: IO[Any], media_type: str | None = None, parser_context: Any = None) -> Any:
        most = settings.DATA_UPLOAD_MAX_MEMORY_SIZE
        if int(parser_context["request"].META.get("CONTENT_LENGTH") or 0) > most:
            raise BadInput(f"A request may hold {most // 2**20} MB at most.")
        try:
            value = json.loads(stream.read(most), parse_constant=_no_constant)
            _check(value, 0)
        except RecursionError:
            raise BadInput(f"JSON may be nested {MAX_DEPTH} deep at most.") from None
        except ValueError as error:
            raise BadInput(f"The body is not valid JSON: {error}.") from None
        return value


def _no_constant(name: str) -> None:
    raise ValueError(f"{name} is not a number")


def _check(value: Any, depth: int) -> None:
    if depth > MAX_DEPTH:
        raise RecursionError
    if isinstance(value, str):
        if b"\0" in value.encode():  # half a surrogate pair raises too
            raise ValueError("a string holds a NUL character")
    elif isinstance(value, dict | list):
        for item in [*value, *value.values()] if isinstance(value, dict) else value:
            _check(item, depth + 1)
