"""Bearer tokens, for pages and the API alike."""

from collections.abc import Callable
from typing import Any
from urllib.parse import urlencode

from django.contrib.auth.middleware import LoginRequiredMiddleware
from django.core.files.uploadhandler import MemoryFileUploadHandler
from django.http import HttpRequest, HttpResponse
from django.urls import reverse
from django_htmx.http import HttpResponseClientRedirect
from drf_spectacular.extensions import OpenApiAuthenticationExtension
from rest_framework.authentication import BaseAuthentication
from rest_framework.exceptions import AuthenticationFailed
from rest_framework.request import Request

from accounts.models import User
from accounts.tokens import user_for_token

BAD_TOKEN = "The token is wrong, expired or revoked. Make a new one with `skyfare tokens create NAME`."
View = Callable[[HttpRequest], HttpResponse]


def bearer(request: HttpRequest | Request) -> str:
    scheme, _, secret = request.META.get("HTTP_AUTHORIZATION", "").partition(" ")
    return secret.strip() if scheme.lower() == "bearer" else ""


def bearer_middleware(get_response: View) -> View:
    def middleware(request: HttpRequest) -> HttpResponse:
        secret = bearer(request)
        if secret.startswith("skyfare_") and (user := user_for_token(secret)):
            request.user = user
            request.META["skyfare.token_user"] = user
        return get_response(request)

    return middleware


class SignInRequired(LoginRequiredMiddleware):
    def process_request(self, request: HttpRequest) -> None:
        """The CSRF check reads a form before anyone is turned away, and would put a stranger's files on our disk."""
        if request.content_type == "multipart/form-data" and not request.user.is_authenticated:
            request.upload_handlers = [MemoryFileUploadHandler(request)]  # which drops all but small ones

    def handle_no_permission(self, request: Any, view_func: Any) -> Any:
        return to_sign_in(request) if request.htmx else super().handle_no_permission(request, view_func)


def to_sign_in(request: Any) -> HttpResponse:
    """Sends the whole window there. htmx would follow a redirect, and put the sign-in page inside the old one."""
    return HttpResponseClientRedirect(
        f"{reverse('sign-in')}?{urlencode({'next': request.htmx.current_url_abs_path or '/'})}"
    )


class BearerAuthentication(BaseAuthentication):
    def authenticate(self, request: Request) -> tuple[User, None] | None:
        if user := request.META.get("skyfare.token_user"):
            return user, None
        if bearer(request):
            raise AuthenticationFailed(BAD_TOKEN)
        return None

    def authenticate_header(self, request: Request) -> str:
        return "Bearer"


class BearerScheme(OpenApiAuthenticationExtension):
    target_class = BearerAuthentication
    name = "token"

    def get_security_definition(self, auto_schema: object) -> dict[str, str]:
        return {"type": "http", "scheme": "bearer"}
