"""Bearer tokens, and the end of replies that outlast their access, for pages and the API alike."""

import time
from collections.abc import Callable, Iterable, Iterator
from typing import Any

from django.http import HttpRequest, HttpResponse
from drf_spectacular.extensions import OpenApiAuthenticationExtension
from rest_framework.authentication import BaseAuthentication
from rest_framework.exceptions import AuthenticationFailed
from rest_framework.request import Request

from accounts import grants
from accounts.models import User
from accounts.tokens import BAD_TOKEN, bearer, replace_if_local_login, user_for_token
from jobs import pulses
from jobs.nodes.streams import guard
from operations import lanes
from operations.long_polls import GRANT
from skyfare.errors import Forbidden

View = Callable[[HttpRequest], HttpResponse]


def bearer_middleware(get_response: View) -> View:
    def middleware(request: HttpRequest) -> HttpResponse:
        secret = bearer(request)
        if secret.startswith("skyfare_") and (user := user_for_token(secret)):
            request.user = user
            request.META["skyfare.token_user"] = user
        response = get_response(request)
        # Only where that takes no query: the user has been looked up already.
        known = "skyfare.token_user" in request.META or (request.session.accessed and response.status_code < 500)
        if known and "asgi.scope" in request.META and request.user.is_authenticated:
            request.META["asgi.scope"][lanes.USER] = request.user.pk
        return response

    return middleware


def lasting_replies_middleware(get_response: View) -> View:
    """Long polls and downloads go on after their request was let in."""

    def middleware(request: HttpRequest) -> HttpResponse:
        response: Any = get_response(request)
        if response.streaming and request.user.is_authenticated:
            response.streaming_content = _while_granted(grants.for_request(request), response.streaming_content)
        elif pulses.HOLD_HEADER in response and "asgi.scope" in request.META:
            request.META["asgi.scope"][GRANT] = grants.for_request(request)
        return response

    return middleware


def _while_granted(grant: grants.Grant, pieces: Iterable[bytes]) -> Iterator[bytes]:
    """A download holds one of a lane's few threads, so it can afford to ask for itself. It breaks off unfinished."""
    looked_at = time.monotonic()
    for piece in pieces:
        if time.monotonic() >= looked_at + guard.LOOK_SECONDS:
            if grants.ended([grant]):
                raise Forbidden(grants.ENDED)
            looked_at = time.monotonic()
        yield piece


class BearerAuthentication(BaseAuthentication):
    def authenticate(self, request: Request) -> tuple[User, None] | None:
        if user := request.META.get("skyfare.token_user"):
            return user, None
        if secret := bearer(request):
            replace_if_local_login(secret)
            raise AuthenticationFailed(BAD_TOKEN)
        return None

    def authenticate_header(self, request: Request) -> str:
        return "Bearer"


class BearerScheme(OpenApiAuthenticationExtension):
    target_class = BearerAuthentication
    name = "token"

    def get_security_definition(self, auto_schema: object) -> dict[str, str]:
        return {"type": "http", "scheme": "bearer"}
