from typing import Any

from django.http import HttpRequest, HttpResponse, JsonResponse
from django.shortcuts import redirect, render
from django.views.decorators.cache import never_cache
from django.views.decorators.debug import sensitive_post_parameters
from django.views.decorators.http import require_POST
from pydantic import ValidationError

from accounts.access import signed_in
from accounts.models import User
from jobs.experiments import sweeps
from jobs.experiments.lookup import url_of
from jobs.runs import submission
from jobs.runs.resolution import resolve
from pricing import confirmations, offers
from pricing.quotes import quote_json
from providers.registry import any_cloud_connected
from skyfare.display import best_of_each_gpu, machines
from skyfare.errors import BadInput, SkyfareError
from web.submit import filling, folders, sweeping
from web.submit.form import TaskForm
from web.submit.task_text import as_command, as_yaml


@never_cache
@sensitive_post_parameters()
def new_run(request: HttpRequest) -> HttpResponse:
    user, posted = signed_in(request), request.POST.dict()
    if request.method != "POST":
        return _page(request, TaskForm(user, initial=filling.from_link(user, request.GET)))
    try:
        filled = filling.from_file(request)
        if "fill" in posted and filled is None:
            raise BadInput("Paste a task's YAML, or choose its file.")
    except BadInput as error:
        return _page(request, TaskForm(user, initial=posted), yaml_problem=error.message, pasted=posted.get("yaml", ""))
    if "fill" in posted:
        kept = {name: posted.get(name) for name in ("resume_from", "sandbox", *sweeping.NAMES)}
        return _page(request, TaskForm(user, initial={**(filled or {}), **kept}))
    form = TaskForm(user, filling.typed_over(filled, posted))
    if form.is_valid():
        try:
            if swept := form.confirmed_sweep():
                sweep = sweeps.submit(user, swept)
                return redirect(url_of(sweep.experiment, sweep.team.name))
            return redirect(submission.submit(user, form.confirmed()))
        except SkyfareError as error:
            if error.code == "quote_changed":
                return _page(request, form, question=error.message, **_quoted(user, form))
            form.show(error)
    return _page(request, form)


def _page(request: HttpRequest, form: TaskForm, **context: Any) -> HttpResponse:
    shown = offers.shown_to(signed_in(request), not any_cloud_connected())
    listed = shown.filter(count__gt=0).values_list("accelerator", "count")
    gpus = [f"{name}:{count}" for name, count in listed.order_by("accelerator", "count").distinct()]
    return render(request, "web/submit.html", {**context, "form": form, "gpu_names": gpus})


@require_POST
@sensitive_post_parameters()
def preview(request: HttpRequest) -> HttpResponse:
    """The quote beside the form, and the form as YAML and as a command."""
    user = signed_in(request)
    try:
        filled = filling.from_file(request)
    except BadInput as error:
        return render(request, "web/_preview.html", {"file_problem": error.message})
    form = TaskForm(user, filling.typed_over(filled, request.POST.dict()))
    return render(request, "web/_preview.html", {"form": form, "of_a_file": filled is not None, **_quoted(user, form)})


def _quoted(user: User, form: TaskForm) -> dict[str, Any]:
    """Whatever stands in the way of a quote is left among the form's errors."""
    context: dict[str, Any] = {}
    if form.is_valid():
        try:
            asked = form.submission()
            context = {"task": asked.task, "yaml": as_yaml(asked.task.without_secrets())}
            context["command"] = as_command(asked.task, asked.resume_from, asked.cloud, asked.sandbox)
            if swept := sweeping.sweep_of(asked, form.cleaned_data):
                context["command"] = sweeping.as_command(context["command"], form.cleaned_data)
            quote = sweeps.quote(user, swept) if swept else quote_json(submission.quote(resolve(user, asked)))
            context |= {"quote": quote, "best": _best_of_each_cloud(quote["candidates"])}
            context["gpus"] = best_of_each_gpu(quote)
            if chosen := next((each for each in quote["candidates"] if each["selected"]), None):
                context |= {"chosen": chosen, "machines": machines(chosen), "margin": f"{confirmations.MARGIN:.0%}"}
        except SkyfareError as error:
            form.show(error)
    return context


def _best_of_each_cloud(candidates: list[dict[str, Any]]) -> list[dict[str, Any]]:
    best: dict[str, dict[str, Any]] = {}
    for candidate in sorted(candidates, key=lambda each: not each["selected"]):
        best.setdefault(candidate["provider"], candidate)
    return list(best.values())


@require_POST
def folder(request: HttpRequest) -> HttpResponse:
    """Given a listing, says which files to send. Given their content too, stores them."""
    try:
        listing = folders.Listing.model_validate_json(request.POST.get("listing", ""))
        if content := request.FILES.get("content"):
            return JsonResponse({"upload": folders.receive(signed_in(request), listing, content).pk})
        return JsonResponse({"wanted": folders.wanted(listing)})
    except ValidationError as error:
        return JsonResponse(BadInput(f"The folder cannot be sent: {error.errors()[0]['msg']}").as_json(), status=400)
    except SkyfareError as error:
        return JsonResponse(error.as_json(), status=error.http_status)
