"""One shape for every error of the API: {"error": {"code", "message"}}, with `field` and `line` where they apply.
A page's error is a page that says the same."""

from typing import Any

from django.http import HttpRequest, HttpResponse, JsonResponse
from django.shortcuts import render
from django.template.loader import render_to_string
from django.utils.deprecation import MiddlewareMixin
from pydantic import ValidationError
from rest_framework import exceptions
from rest_framework.renderers import JSONRenderer
from rest_framework.response import Response
from rest_framework.views import exception_handler

from accounts.authentication import to_sign_in
from skyfare.errors import BY_HTTP_STATUS, BadInput, Forbidden, NotFound, SkyfareError

SIGN_IN = "Sign in, or send `Authorization: Bearer TOKEN` with a token from `skyfare tokens create NAME`."
HEADINGS = {400: "That will not do", 403: "Not allowed", 404: "Not found", 409: "That cannot be done now"}


def api_error(error: Exception, context: dict[str, Any]) -> Response | None:
    context["request"].accepted_renderer = JSONRenderer()  # the schema's route would answer in YAML
    context["request"].accepted_media_type = JSONRenderer.media_type
    if isinstance(error, ValidationError):
        first = error.errors()[0]
        path = ".".join(map(str, first["loc"]))
        error = BadInput(f"{path}: {first['msg']}", field=path)
    if isinstance(error, SkyfareError):
        return Response(error.as_json(), error.http_status)
    response = exception_handler(error, context)
    if response is not None:
        field, message = _first(response.data)
        message = SIGN_IN if isinstance(error, exceptions.NotAuthenticated) else message
        kind = BY_HTTP_STATUS.get(response.status_code)
        code = kind.code if kind else getattr(error, "default_code", "error")
        response.data = SkyfareError(f"{field}: {message}" if field else message, code=code, field=field).as_json()
    return response


def _first(detail: Any) -> tuple[str | None, str]:
    path = []
    while isinstance(detail, dict | list) and detail:
        if isinstance(detail, dict):
            key, detail = next(iter(detail.items()))
            path += [] if key in ("detail", "non_field_errors") else [str(key)]
        else:
            detail = next(filter(None, detail), "")
    return ".".join(path) or None, str(detail)


def _answer(request: HttpRequest, error: SkyfareError) -> HttpResponse:
    if request.path.startswith(("/api/", "/agent/")):
        return JsonResponse(error.as_json(), status=error.http_status)
    context = {"heading": HEADINGS.get(error.http_status, "Something went wrong"), "explanation": error.message}
    return render(request, "error.html", context, status=error.http_status)


class PageErrors(MiddlewareMixin):
    """Lets a page raise what the API raises."""

    def process_exception(self, request: HttpRequest, error: Exception) -> HttpResponse | None:
        return _answer(request, error) if isinstance(error, SkyfareError) else None


def bad_request(request: HttpRequest, exception: Exception) -> HttpResponse:
    message = "The request is malformed or too large, or names a host other than SKYFARE_PUBLIC_URL's."
    return _answer(request, BadInput(message))


def forbidden(request: HttpRequest, exception: Exception) -> HttpResponse:
    return _answer(request, Forbidden("Your role does not allow this. Ask an admin."))


def stale_form(request: Any, reason: str = "") -> HttpResponse:
    if request.htmx:
        return to_sign_in(request)
    return _answer(request, Forbidden("This form is from an earlier sign-in. Go back, reload it and send it again."))


def not_found(request: HttpRequest, exception: Exception) -> HttpResponse:
    if request.path.startswith("/api/"):
        return _answer(request, NotFound("There is no such route. /api/v1/schema/ lists them."))
    return _answer(request, NotFound("There is no such page, or it belongs to a team that you are not in."))


def server_error(request: HttpRequest) -> HttpResponse:
    error = SkyfareError("The server failed. Its log says why.")
    if request.path.startswith("/api/"):
        return _answer(request, error)
    context = {"heading": "Something went wrong", "explanation": error.message}
    return HttpResponse(render_to_string("error.html", context), status=500)  # with no user: the database may be down
