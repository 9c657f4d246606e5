"""The Clouds page's controls for an account's hosts."""

from django.contrib import messages
from django.http import HttpRequest, HttpResponse
from django.shortcuts import redirect
from django.urls import reverse
from django.views.decorators.http import require_POST

from accounts.access import require_admin, signed_in
from jobs.clouds import hosts
from skyfare.errors import BadInput, NotFound, Refused


@require_POST
def change(request: HttpRequest, name: str) -> HttpResponse:
    require_admin(user := signed_in(request), "change a host")
    if not (action := hosts.ACTIONS.get(request.POST.get("action", ""))):
        raise BadInput("Choose what to do with the host.")
    try:
        action(user, request.POST.get("host", ""), name)
    except (NotFound, Refused) as error:
        messages.error(request, error.message)
    return redirect(f"{reverse('clouds')}#account-{name}")
