from datetime import datetime
from typing import Any

from django import forms
from django.contrib import messages
from django.db.models import Min
from django.http import HttpRequest, HttpResponse
from django.shortcuts import redirect, render
from django.utils import timezone
from django.views.decorators.http import require_POST

from accounts.access import own_teams, signed_in
from billing.bills import reconciliation
from billing.reports.labels import relabel
from jobs.clusters import actions as clusters
from jobs.models import Execution, Folder, Node, Phase, Run, State
from jobs.runs import actions, descriptions, lookup
from jobs.storage import results
from skyfare.dimensions import LABELS, labels_of
from skyfare.errors import BadInput, Refused
from web.forms import Editing, errors_beside_fields
from web.runs import cancelling, holding, log, metrics, timeline
from web.spend.views import subtotal
from web.submit.task_text import as_command, as_yaml

MAX_COMMANDS = 50
SWITCHES = {"stop": clusters.stop, "start": clusters.start, "down": clusters.down}


class LabelForm(Editing, forms.Form):
    def __init__(self, run: Run, data: Any) -> None:
        super().__init__(data, initial=labels_of(run))
        self.fields = {each.key: forms.CharField(max_length=200, required=False) for each in LABELS}
        self.fields["team"] = forms.CharField(max_length=64)


class LimitsForm(Editing, forms.Form):
    max_cost = forms.CharField(
        label="Highest total cost", max_length=40, required=False, help_text="All tries, in USD."
    )
    max_duration = forms.CharField(label="Longest duration", max_length=40, required=False, help_text="Like 48h.")
    max_price_per_hour = forms.CharField(
        label="Highest price per hour", max_length=40, required=False, help_text="In USD."
    )


def run_detail(request: HttpRequest, name: str) -> HttpResponse:
    user = signed_in(request)
    run = lookup.find(user, name)
    labels = LabelForm(run, request.POST or None)
    if labels.is_valid():
        with errors_beside_fields(labels):
            relabel(user, run, labels.changes())
            return redirect(run)
    shown, events = descriptions.describe([run])[0], timeline.history(run)
    steps = timeline.steps(run, shown, events)
    may_act, asked = own_teams(user).filter(pk=run.team_id).exists(), log.Query(request.GET).asked()
    commands = list(run.commands.order_by("-number")[:MAX_COMMANDS])
    job = run.commands.filter(number=asked.get("command", 0)).first() or next(iter(commands), None)
    saved = any(shown[folder] and shown[folder]["size"] for folder in Folder.values)
    context = {
        "run": run,
        "cost": shown["cost"],
        "subtotal": subtotal(user, run, request.GET),
        "steps": steps,
        "events": events,
        "live": not run.ended or any(step.attempt.ended_at is None for step in steps),
        "length": (run.ended_at or timezone.now()) - run.created_at,
        "shown": shown,
        "gpu": _gpu_use(shown["gpus"]),
        "silent_since": _silent_since(run),
        "progress": _progress(run),
        "metrics": metrics.section(run, job, request.GET),
        "time_left": shown["forecast"] and _seconds_until(shown["forecast"]["ends_at"]),
        "bill": reconciliation.run_bill(user, run),
        "may_act": may_act,
        "has_results": may_act and (saved or (run.ended and results.exist(run))),
        "ending": cancelling.ending_of(user, run),
        "rate": holding.rates([run.pk]).get(run.pk),
        "labels": labels,
        "limits": LimitsForm(initial=run.document.get("limits")),
        "commands": [*commands, job] if job and job not in commands else commands,
        "job": job,
        "stages": run.pipeline and lookup.visible_runs(user).filter(pipeline=run.pipeline).order_by("pk"),
        "kept_until": next(filter(None, (each["kept_until"] for each in shown["attempts"])), None),
        "log": asked,
        "yaml": as_yaml(run.document),
        "command_line": as_command(run.task),
    }
    return render(request, "web/run.html", context)


def _seconds_until(moment: str) -> float:
    return max(0, (datetime.fromisoformat(moment) - timezone.now()).total_seconds())


def _silent_since(run: Run) -> Any:
    """Since when a heartbeat is overdue. The job itself may still be running."""
    nodes = Node.objects.filter(attempt__run=run, attempt__phase=Phase.LIVE, silent_at__lt=timezone.now())
    return None if run.ended else nodes.aggregate(since=Min("silent_at"))["since"]


def _gpu_use(gpus: list[dict[str, Any]]) -> dict[str, Any] | None:
    busy = [gpu["utilization"] for gpu in gpus if gpu.get("utilization") is not None]
    used, total = (sum(gpu.get(f"memory_{name}_mib") or 0 for gpu in gpus) for name in ("used", "total"))
    return {"busy": sum(busy) / len(busy) / 100, "count": len(gpus), "memory": total and used / total} if busy else None


def _progress(run: Run) -> dict[str, Any]:
    """What the job's hook last wrote. Unlike the run's JSON, the page keeps it through a move and after the end."""
    latest = Execution.objects.filter(command__run=run).exclude(progress={}).order_by("-node__attempt", "node__rank")
    written = latest.values_list("progress", flat=True).first() or {}
    step, total = (
        int(value) if isinstance(value := written.get(key), int | float) else None for key in ("step", "total_steps")
    )
    if step is None or not total or total < 0:
        return {"step": step}
    share = 1 if run.state == State.SUCCEEDED else max(0, min(step, total)) / total
    return {"step": step, "total": total, "share": share}


@require_POST
def cancel(request: HttpRequest, name: str) -> HttpResponse:
    run = lookup.find(signed_in(request), name)
    if "release" in request.POST and not run.ended:
        messages.error(request, f"{run} has been retried since you opened the page, so it was left as it is.")
        return redirect(run)
    return redirect(actions.cancel(signed_in(request), run))


@require_POST
def retry(request: HttpRequest, name: str) -> HttpResponse:
    run = lookup.find(signed_in(request), name)
    form = LimitsForm(request.POST if "limits" in request.POST else None, initial=run.document.get("limits"))
    for field in filter(lambda field: field.errors, form):
        messages.error(request, f"Not retried. {field.label}: {field.errors[0]}")
    if not form.errors:
        new_limits = {name: value or None for name, value in form.changes().items()} if form.is_bound else {}
        try:
            actions.retry(signed_in(request), run, new_limits)
        except (BadInput, Refused) as error:
            messages.error(request, error.message)
    return redirect(run)


@require_POST
def power(request: HttpRequest, name: str) -> HttpResponse:
    run = lookup.find(signed_in(request), name)
    if not (switch := SWITCHES.get(request.POST.get("to", ""))):
        raise BadInput(f"A cluster can be told to {', '.join(SWITCHES)}.")
    try:
        switch(signed_in(request), run)
    except Refused as error:
        messages.error(request, error.message)
    return redirect(run)
