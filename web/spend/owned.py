"""The page of owned machines. It takes the spend page's periods."""

from decimal import Decimal
from typing import Any

from django import forms
from django.http import HttpRequest, HttpResponseBase
from django.shortcuts import render

from accounts.access import signed_in
from billing.reports import owned
from billing.reports.exports import download
from skyfare.dimensions import DIMENSIONS, OWNED_GROUPINGS
from skyfare.display import rounded_parts
from web import charts
from web.spend import figures
from web.spend.controls import controls
from web.spend.query import SpendQuery
from web.spend.trend import BAR_MS

AMOUNTS = ("internal", "cloud_on_demand", "cloud_lowest")


class OwnedQuery(SpendQuery):
    by = forms.ChoiceField(choices=[(name, name) for name in OWNED_GROUPINGS], required=False)


def owned_machines(request: HttpRequest) -> HttpResponseBase:
    query = OwnedQuery(signed_in(request), request.GET)
    by, found = query.grouping, owned.report(query.scope, query.grouping)
    if "export" in request.GET:
        return download(f"owned-by-{by}-{query.first}-to-{query.last}.csv", owned.as_csv(found))
    context = {
        **controls(query),
        "groups": [(name, DIMENSIONS[name].plural, query.link(by=name)) for name in OWNED_GROUPINGS],
        "report": found,
        "total": found["total"],
        "machines": _rounded(found["machines"]),
        "rows": [row | {"name": figures.line_name(by, row["key"])} for row in _rounded(found["rows"])],
        "chart": _chart(found["days"]),
        "spend_link": query.link(by="team"),
    }
    return render(request, "web/owned.html", context)


def headline(query: SpendQuery) -> dict[str, Any] | None:
    """For the spend page, where there are owned machines."""
    if not owned.accounts_in(query.scope):
        return None
    return owned.report(query.scope, "team")["total"] | {"link": query.link(by="team")}


def _rounded(rows: list[dict[str, Any]]) -> list[dict[str, Any]]:
    """So that each column adds up."""
    rows = [dict(row) for row in rows]
    for name in AMOUNTS:
        for row, part in zip(rows, rounded_parts(Decimal(row[name] or 0) for row in rows), strict=True):
            row[name] = row[name] and part
    return rows


def _chart(days: list[dict[str, Any]]) -> charts.Figure:
    used = [each["gpu_hours"] for each in days]
    free = [max(0, each["capacity_gpu_hours"] - each["gpu_hours"]) for each in days]
    common = {
        "type": "bar",
        "x": [each["day"] for each in days],
        "hovertemplate": "%{y:,.1f} GPU-hours",
        "width": BAR_MS,
    }
    bars = [("Used", used, "--billed"), ("The rest of the capacity", free, "--line")]
    ticks = {"dtick": 86_400_000} if len(days) <= 7 else {}
    return {
        "data": [{**common, "name": name, "y": hours, "marker": {"color": colour}} for name, hours, colour in bars],
        "layout": {
            "xaxis": {"type": "date", "showgrid": False, "tickformat": "%b %-d", **ticks},
            "yaxis": {"rangemode": "tozero"},
            "bargap": 0.25,
            "showlegend": True,
        },
    }
