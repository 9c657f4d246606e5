"""The list of experiments, and an experiment's page. The address holds all that the reader has chosen."""

import hashlib
import math
from typing import Any
from urllib.parse import unquote

from django import forms
from django.contrib import messages
from django.http import HttpRequest, HttpResponse, HttpResponseBase
from django.shortcuts import redirect, render
from django.urls import reverse

from accounts.access import own_teams, signed_in, visible_teams
from billing.budgets import status
from billing.reports import experiments, exports
from jobs.experiments import lookup, progress, results
from jobs.experiments.lookup import Experiment
from skyfare.comparison import Goal, counts_text, number_text, settings_text
from skyfare.errors import BadInput
from web import curves
from web.experiments import figures
from web.experiments.table import MOST_METRICS, MOST_PARAMETERS, PAGE, Table, in_order


class Search(forms.Form):
    q = forms.CharField(label="Search", required=False, widget=forms.SearchInput({"placeholder": "Part of a name"}))
    team = forms.CharField(required=False)
    before = forms.IntegerField(required=False, min_value=1, max_value=2**62)


class Choices(forms.Form):
    """One that makes no sense is left at its default."""

    team = forms.CharField(required=False)
    metric = forms.CharField(required=False, strip=False)
    direction = forms.ChoiceField(required=False, choices=[("min", ""), ("max", "")])
    against = forms.ChoiceField(required=False, choices=list(curves.AGAINST.items()))
    scale = forms.ChoiceField(required=False, choices=[("log", "")])
    sort = forms.CharField(required=False, strip=False)
    order = forms.ChoiceField(required=False, choices=[("asc", ""), ("desc", "")])
    page = forms.IntegerField(required=False, min_value=1)


def _asked(form: forms.Form) -> dict[str, Any]:
    form.is_valid()
    return {name: form.cleaned_data.get(name) or "" for name in form.fields}


def experiment_list(request: HttpRequest) -> HttpResponse:
    user, search = signed_in(request), Search(request.GET)
    teams = visible_teams(user).values_list("name", flat=True)
    search.fields["team"].widget = forms.Select(choices=[("", "All"), *((name, name) for name in teams)])
    asked = _asked(search)
    found = experiments.grouped(user, asked["team"], asked["q"]).order_by("-newest")
    rows = list((found.filter(newest__lt=asked["before"]) if asked["before"] else found)[: PAGE + 1])
    context = {
        "search": search,
        "narrowed": any(asked.values()),
        "experiments": experiments.describe(user, rows[:PAGE]),
        "older": rows[PAGE - 1]["newest"] if len(rows) > PAGE else None,
    }
    return render(request, "web/experiments/list.html", context)


def experiment_detail(request: HttpRequest, name: str) -> HttpResponseBase:
    user, asked, name = signed_in(request), _asked(Choices(request.GET)), unquote(name)
    try:
        experiment = lookup.find(user, name, asked["team"])
    except BadInput:
        messages.info(request, "Several teams have an experiment of this name. Choose whose to see.")
        return redirect(reverse("experiments", query={"q": name}))
    if "export" in request.GET:
        return exports.download("skyfare-experiment.csv", experiments.as_csv(results.describe(experiment)))
    names = results.metric_names(experiment)
    goal = results.goal_of(experiment, names, asked["metric"] if asked["metric"] in names else "", asked["direction"])
    whole = results.summary(experiment, goal)
    table = Table(experiment, goal, names, whole["simulated"])
    context = {
        "experiment": experiment,
        "here": lookup.url_of(experiment.name),
        "whole": whole,
        "asked": asked,
        "namesakes": [each for each in lookup.named(user, name) if each != experiment],
        "may_act": own_teams(user).filter(pk=experiment.team.pk).exists(),
        "budgets": status.shown_to(user, whole["simulated"], experiment.team.name, name),
        "names": names,
        "axes": curves.AGAINST.items(),
        **_headline(experiment, whole, table, goal),
        **_table(table, whole, asked),
    }
    if goal and table.results:
        context |= _charts(table, context["rows"], goal, asked)
    return render(request, "web/experiments/experiment.html", context)


def _headline(experiment: Experiment, whole: dict[str, Any], table: Table, goal: Goal | None) -> dict[str, Any]:
    counts, best = whole["counts"], whole["best"]
    over = sum(counts.get(outcome, 0) for outcome in progress.OVER)
    under_way = experiment.jobs.exclude(state__in=progress.OVER)
    return {
        "goal": goal,
        "best_value": best and number_text(best["value"]),
        "best_settings": best and settings_text(best["params"], table.varied),
        "counts": counts_text(counts),
        "jobs": sum(counts.values()),
        "over": over,
        "under_way": sum(counts.values()) - over,
        "owners": sorted(under_way.values_list("user__username", flat=True).distinct()),
        "limited": [each for each in whole["sweeps"] if each["max_cost"]],
    }


def _table(table: Table, whole: dict[str, Any], asked: dict[str, Any]) -> dict[str, Any]:
    costs = [
        (whole["cost"], whole["simulated"]),
        *([(whole["simulated_cost"], True)] if whole["simulated_cost"] else []),
    ]
    any_billed = any(cost["billed"] is not None or cost.get("billed_by_currency") for cost, _ in costs)
    columns = {each.key: each for each in table.columns(any_billed)}
    by = columns.get(asked["sort"]) or columns[f"metric:{table.goal.metric}" if table.goal else "run"]
    descending = asked["order"] == "desc" if asked["order"] else by.descends
    pages = math.ceil(len(table.entries) / PAGE)
    page = max(1, min(asked["page"] or 1, pages))
    rows, elsewhere = table.page(in_order(table.entries, by.values(), descending)[(page - 1) * PAGE : page * PAGE])
    return {
        "columns": [
            (each, "asc" if (descending if each is by else not each.descends) else "desc") for each in columns.values()
        ],
        "sorted_by": by,
        "descending": descending,
        "any_billed": any_billed,
        "any_internal": bool(table.internal),
        "rows": rows,
        "totals": [(cost, simulated, elsewhere.get(simulated)) for cost, simulated in costs],
        "before_cost": list(columns).index("accrued"),
        "more_columns": len(table.varied) > MOST_PARAMETERS or len(table.metrics) == MOST_METRICS,
        "page": page,
        "pages": pages,
    }


def _charts(table: Table, rows: list[dict[str, Any]], goal: Goal, asked: dict[str, Any]) -> dict[str, Any]:
    """A chart keeps its zoom for as long as it keeps its id, which changes with what its axes mean."""
    against, log = asked["against"] or "step", bool(asked["scale"])
    meaning = hashlib.sha256(ascii([goal, log]).encode()).hexdigest()[:8]
    return {
        "against": against,
        "curves": figures.curves_of(table, rows, goal, against, log),
        "curves_id": f"curves-{against}-{meaning}",
        "scatter": figures.result_against_cost(table, goal, log),
        "scatter_id": f"scatter-{meaning}",
        "with_curves": len(table.results),
    }
