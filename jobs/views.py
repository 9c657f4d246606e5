from django.contrib import messages
from django.core.paginator import Paginator
from django.http import Http404, HttpRequest, HttpResponse
from django.shortcuts import redirect, render
from django.views.decorators.http import require_POST

from accounts.access import signed_in
from jobs import logs, runs, submission
from jobs.forms import TaskForm
from jobs.models import Run
from skyfare.errors import NotFound, SkyfareError

TAIL_BYTES = 2**17


def _find(request: HttpRequest, name: str) -> Run:
    try:
        return runs.find(signed_in(request), name)
    except NotFound:
        raise Http404 from None


def run_list(request: HttpRequest) -> HttpResponse:
    page = Paginator(runs.visible_runs(signed_in(request)).order_by("-pk"), 50).get_page(request.GET.get("page"))
    return render(request, "jobs/runs.html", {"page": page, "runs": runs.describe(list(page))})


def submit(request: HttpRequest) -> HttpResponse:
    form = TaskForm(request.POST if request.method == "POST" else None)
    if form.is_valid():
        try:
            return redirect(submission.submit(signed_in(request), form.submission()))
        except SkyfareError as error:
            form.show(error)
    return render(request, "jobs/submit.html", {"form": form})


def run_detail(request: HttpRequest, name: str) -> HttpResponse:
    run = _find(request, name)
    return render(request, "jobs/run.html", {"run": run, "shown": runs.describe([run])[0]})


def run_log(request: HttpRequest, name: str) -> HttpResponse:
    """The next piece of the log, which asks for the one after it."""
    run = _find(request, name)
    command, asked = run.commands.get(number=1), request.GET.get("offset", "")
    offset = int(asked) if asked.isascii() and asked.isdigit() else max(0, command.log_size - TAIL_BYTES)
    data = logs.read(command, min(offset, command.log_size))
    context = {"run": run, "text": data.decode(errors="replace"), "offset": offset + len(data)}
    return render(request, "jobs/log.html", {**context, "more": data or run.due_at})


@require_POST
def cancel(request: HttpRequest, name: str) -> HttpResponse:
    run = _find(request, name)
    try:
        runs.cancel(signed_in(request), run)
    except SkyfareError as error:
        messages.error(request, error.message)
    return redirect(run)
