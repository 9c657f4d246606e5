"""What every request and reply passes through, whichever view it is for."""

import errno
from typing import Any
from urllib.parse import urlencode

from django.conf import settings
from django.contrib.auth.middleware import LoginRequiredMiddleware
from django.core.exceptions import RequestDataTooBig
from django.core.files.uploadhandler import MemoryFileUploadHandler
from django.db import OperationalError
from django.http import HttpRequest, HttpResponse, JsonResponse
from django.urls import is_valid_path, resolve, reverse
from django.utils.deprecation import MiddlewareMixin
from django_htmx.http import HttpResponseClientRedirect

from core import disk
from skyfare.errors import BadInput, Unavailable

# Plotly and the API's browser set styles on their elements. No script may be inline.
POLICY = (
    "default-src 'self'; style-src 'self' 'unsafe-inline'; img-src 'self' data:; object-src 'none'; base-uri 'none'; "
    "form-action 'self'; frame-ancestors 'none'"
)


class Guards(MiddlewareMixin):
    def process_request(self, request: HttpRequest) -> HttpResponse | None:
        path = request.path_info
        if "\0" in path or "%00" in request.META.get("QUERY_STRING", ""):  # which PostgreSQL cannot hold
            return JsonResponse(BadInput("The address holds a NUL character.").as_json(), status=400)
        streamed = path.startswith("/store/") or request.content_type == "multipart/form-data"
        length = str(request.META.get("CONTENT_LENGTH", ""))
        if not streamed and length.isdecimal() and int(length) > settings.DATA_UPLOAD_MAX_MEMORY_SIZE:
            raise RequestDataTooBig(f"{length} bytes were sent to {path!r}")
        # Django would redirect, and most clients follow a redirect with a GET, which looks like success.
        writes = request.method not in ("GET", "HEAD") and path.startswith("/api/")
        if writes and not path.endswith("/") and is_valid_path(f"{path}/"):
            error = BadInput(f"Nothing was done. The route ends with a slash: {request.method} {path}/")
            return JsonResponse(error.as_json(), status=400)
        return None

    def process_response(self, request: HttpRequest, response: HttpResponse) -> HttpResponse:
        response.headers.setdefault("Content-Security-Policy", POLICY)
        return response

    def process_exception(self, request: HttpRequest, error: Exception) -> HttpResponse | None:
        return _outage(error)


def _outage(error: Exception) -> HttpResponse | None:
    if disk.note_if_database_is_full(error):
        return JsonResponse(Unavailable(disk.DATABASE_WARNING, code="disk_full").as_json(), status=503)
    full = isinstance(error, OSError) and error.errno in (errno.ENOSPC, errno.EDQUOT, errno.EFBIG)
    if not (full or isinstance(error, OperationalError)):
        return None
    message = "The server cannot use its database or disk just now. If that lasts, see whether the disk is full."
    return JsonResponse(Unavailable(message).as_json(), status=503)


class AgentCalls(MiddlewareMixin):
    """Calls a node's view at once. It checks its own token or signature, and the middleware below is for people."""

    def process_request(self, request: HttpRequest) -> HttpResponse | None:
        if not request.path_info.startswith(("/agent/", "/store/")):
            return None
        match = resolve(request.path_info)
        try:
            return match.func(request, **match.kwargs)
        except Exception as error:
            if (response := _outage(error)) is None:
                raise
            return response


class SignInRequired(LoginRequiredMiddleware):
    def process_request(self, request: HttpRequest) -> None:
        """The CSRF check reads a form before anyone is turned away, and would put a stranger's files on our disk."""
        if request.content_type == "multipart/form-data" and not request.user.is_authenticated:
            request.upload_handlers = [MemoryFileUploadHandler(request)]  # which drops all but small ones

    def handle_no_permission(self, request: Any, view_func: Any) -> Any:
        return to_sign_in(request) if request.htmx else super().handle_no_permission(request, view_func)


def to_sign_in(request: Any) -> HttpResponse:
    """Sends the whole window there. htmx would follow a redirect, and put the sign-in page inside the old one."""
    query = urlencode({"next": request.htmx.current_url_abs_path or "/"})
    return HttpResponseClientRedirect(f"{reverse('sign-in')}?{query}")
