"""What the buttons on an experiment's page do."""

from urllib.parse import unquote

from django.contrib import messages
from django.http import HttpRequest, HttpResponse, QueryDict
from django.shortcuts import redirect
from django.views.decorators.http import require_POST

from accounts.access import signed_in
from jobs.experiments import cancelling, lookup, retrying
from jobs.experiments.lookup import Experiment
from jobs.runs.lookup import find
from skyfare.errors import BadInput, Refused
from skyfare.spec.sweeps import Options

MOST_NAMED = 3


def _back(request: HttpRequest, experiment: Experiment) -> HttpResponse:
    """To the page as it was sorted and drawn."""
    shown = QueryDict(request.POST.get("back", ""), mutable=True)
    shown["team"] = experiment.team.name
    return redirect(f"{lookup.url_of(experiment.name)}?{shown.urlencode()}")


def _find(request: HttpRequest, name: str) -> Experiment:
    return lookup.find(signed_in(request), unquote(name), request.POST.get("team"))


@require_POST
def cancel(request: HttpRequest, name: str) -> HttpResponse:
    experiment = cancelling.cancel(signed_in(request), unquote(name), request.POST.get("team"))
    messages.success(request, "Its jobs are cancelled. Each keeps its last checkpoint.")
    return _back(request, experiment)


@require_POST
def retry_failed(request: HttpRequest, name: str) -> HttpResponse:
    user = signed_in(request)
    experiment = lookup.find_to_change(user, unquote(name), request.POST.get("team"), "retry")
    try:
        limits = Options.given({"max_cost": request.POST.get("max_cost") or None})
        retried, refusals = retrying.retry_failed(user, experiment, limits)
    except (BadInput, Refused) as error:
        messages.error(request, error.message)
        return _back(request, experiment)
    messages.success(request, f"Retried {len(retried):,} failed run{'s' * (len(retried) != 1)}.")
    if refusals:
        messages.warning(request, f"Not retried: {len(refusals):,}. {' '.join(list(refusals.values())[:MOST_NAMED])}")
    return _back(request, experiment)


@require_POST
def continue_run(request: HttpRequest, name: str) -> HttpResponse:
    user, experiment = signed_in(request), _find(request, name)
    try:
        run = retrying.continue_stopped(user, find(user, request.POST.get("run", "")))
        messages.success(request, f"{run} goes on from its checkpoint, and will not be stopped early again.")
    except Refused as error:
        messages.error(request, error.message)
    return _back(request, experiment)
