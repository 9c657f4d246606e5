"""The part of a run's page with its metrics and their curves. It refreshes by itself."""

import hashlib
from typing import Any

from django.http import HttpRequest, HttpResponse, QueryDict
from django.shortcuts import render

from accounts.access import signed_in
from jobs.models import Command, Run
from jobs.runs import lookup
from jobs.storage import metrics
from jobs.storage.metrics.reports import prefix
from skyfare.comparison import by_interest, number_text
from web import curves

CHARTS = 4
KEPT = ("command", "against", "scale", "metric")


def section(run: Run, job: Command | None, asked: QueryDict) -> dict[str, Any]:
    start = prefix(run, job.number) if job else ""
    found = {
        name.removeprefix(start): each
        for name, each in metrics.summaries([run])[run.pk].items()
        if name.startswith(start)
    }
    names, chosen = by_interest(found), {key: str(asked[key]) for key in KEPT if key in asked}
    against = chosen["against"] if chosen.get("against") in curves.AGAINST else "step"
    log, live = chosen.get("scale") == "log", not run.ended or run.attempts.filter(ended_at=None).exists()
    drawn = sorted(names, key=lambda name: name != chosen.get("metric"))[:CHARTS]

    def link(**changes: str) -> str:
        query = QueryDict(mutable=True)
        query.update(chosen | changes)
        return f"?{query.urlencode()}"

    def charts() -> list[tuple[str, str, Any]]:  # called by the template, so not for a reply of "nothing new"
        return [
            (name, f"curve-{_digest(name)}", curves.figure([run], start + name, against, log=log)) for name in drawn
        ]

    return {
        "rows": [(name, link(metric=name), found[name].step, *map(number_text, found[name][1:])) for name in names],
        "charts": charts,
        "axes": [(text, link(against=key), key == against) for key, text in curves.AGAINST.items()],
        "scales": [("Linear", link(scale="linear"), not log), ("Log", link(scale="log"), log)],
        "reclaimed": bool(names) and run.attempts.filter(end_reason__in=curves.LOST).exists(),
        "version": (version := _digest([found, run.state, live])),
        "refresh": live and link(seen=version),
    }


def refreshed(request: HttpRequest, name: str) -> HttpResponse:
    run = lookup.find(signed_in(request), name)
    number = request.GET.get("command", "")
    jobs = run.commands.order_by("-number")
    job = (number.isdecimal() and len(number) < 10 and jobs.filter(number=number).first()) or jobs.first()
    shown = section(run, job, request.GET)
    if shown["version"] == request.GET.get("seen"):
        return HttpResponse(status=204)
    return render(request, "web/_run_metrics.html", {"run": run, "metrics": shown})


def _digest(value: Any) -> str:
    return hashlib.sha256(ascii(value).encode()).hexdigest()[:12]
