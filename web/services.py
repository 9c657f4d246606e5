from django.http import HttpRequest, HttpResponse
from django.shortcuts import redirect, render
from django.views.decorators.http import require_POST

from accounts.access import own_teams, signed_in
from jobs.models import Service
from jobs.services import actions


def service_list(request: HttpRequest) -> HttpResponse:
    user, origin = signed_in(request), request.build_absolute_uri("/").rstrip("/")
    services = actions.visible_services(user).exclude(state=Service.State.DOWN)
    context = {
        "services": [actions.describe(service, origin) for service in services],
        "own_teams": set(own_teams(user).values_list("name", flat=True)),
    }
    return render(request, "web/services.html", context)


@require_POST
def take_down(request: HttpRequest, name: str) -> HttpResponse:
    actions.down(signed_in(request), actions.find(signed_in(request), name))
    return redirect("services")
