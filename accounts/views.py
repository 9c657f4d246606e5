from django.contrib import messages
from django.contrib.auth import login
from django.contrib.auth.decorators import login_not_required
from django.http import HttpRequest, HttpResponse
from django.shortcuts import redirect
from django.views.decorators.http import require_GET

from accounts.tokens import use_sign_in_link


@login_not_required
@require_GET
def follow_link(request: HttpRequest, secret: str) -> HttpResponse:
    if user := use_sign_in_link(secret):
        login(request, user, "django.contrib.auth.backends.ModelBackend")
        return redirect("/")
    messages.error(request, "That link was already used or has expired. Run `skyfare open` for a new one.")
    return redirect("sign-in")
