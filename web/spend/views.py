from dataclasses import replace
from typing import Any

from django.db.models import Max
from django.http import HttpRequest, HttpResponseBase, QueryDict
from django.shortcuts import render

from accounts.access import signed_in
from accounts.models import User
from billing.bills import ledger
from billing.budgets import status
from billing.models import Budget
from billing.reports import exports
from billing.reports.query import Row, Scope, report
from billing.reports.ranking import runs_by_cost
from jobs.models import Run
from skyfare.dimensions import SUMMED_DAILY, Dimension
from web import charts
from web.outside.panel import panels
from web.spend import figures, owned
from web.spend.controls import controls
from web.spend.query import GROUPS, SpendQuery
from web.spend.sums import Spend, by_key, rounded_sum
from web.spend.trend import trend

PAGE = 50


def spend(request: HttpRequest) -> HttpResponseBase:
    query = SpendQuery(signed_in(request), request.GET)
    if (export := request.GET.get("export")) is not None:
        return _csv(query, export.split(","))
    by = ["day"] if query.grouping == "run" else ["day", query.grouping]
    days, earlier = report(query.scope, *by, convert=True), report(query.previous, *by, convert=True)
    whole, before = rounded_sum(days), Spend.of(earlier)
    total = whole.usd
    context = {
        **controls(query),
        "whole": whole,
        "total": total,
        "before": before if earlier else None,
        "change": whole.change_from(before),
        "saved_share": total.saving / (total.saving + total.accrued) if total.saving > 0 else None,
        "outside": panels(query, days),
        "owned": owned.headline(query),
        "budgets": status.shown_to(signed_in(request), query.sandbox, *map(query.labels.get, Budget.DIMENSIONS)),
    }
    if days:
        context |= _table_and_charts(query, days, earlier)
        context["breakdowns"] = [_breakdown(query, each) for each in SUMMED_DAILY if not each.is_label]
        bills = ledger.current_bills().filter(simulated=query.sandbox)
        reach = bills.values_list("provider").annotate(Max("through")).order_by("provider")
        context["billed_through"] = [(figures.value_name("provider", name), through) for name, through in reach]
    return render(request, "web/spend.html", context)


def subtotal(viewer: User, run: Run, asked: QueryDict) -> dict[str, Any] | None:
    """What a run cost in the period of the spend page that led to it."""
    if "since" not in asked or (query := SpendQuery(viewer, asked)).errors:
        return None
    rows = report(Scope(viewer, query.first, query.last, runs=[run.pk]), convert=True)
    whole = rounded_sum(rows)
    return {"first": query.first, "last": query.last, "total": whole.total, "internal": whole.usd.internal}


def _breakdown(query: SpendQuery, by: Dimension) -> tuple[str, str, list[figures.Line], str]:
    lines = figures.lines(query, by.name, by_key(report(query.scope, by.name, convert=True)))
    return f"By {by.title.lower()}", by.name, lines, query.link(export=by.name)


def _csv(query: SpendQuery, by: list[str]) -> HttpResponseBase:
    text = exports.report_csv(report(query.scope, *by, convert=True), by)
    return exports.download(f"spend-by-{'-'.join(by)}-{query.first}-to-{query.last}.csv", text)


def _table_and_charts(query: SpendQuery, days: list[Row], earlier: list[Row]) -> dict[str, Any]:
    by, page, whole = query.grouping, query.cleaned_data.get("page") or 1, Spend.of(days)
    start, end = (page - 1) * PAGE, page * PAGE
    if by == "run":
        ranked = runs_by_cost(query.scope, max(end + 1, charts.TINTS))
        count, before = len(ranked), {}
        shown = by_key(report(replace(query.scope, runs=ranked[start:end]), by, convert=True))
        daily = report(replace(query.scope, runs=ranked[: charts.TINTS]), "day", by, convert=True)
        largest = list(by_key(daily))
    else:
        every, before, daily = by_key(days), by_key(earlier), days
        count, shown, largest = len(every), dict(list(every.items())[start:end]), list(every)[: charts.TINTS]
    stacked = {figures.line_name(by, key): [row for row in daily if row.keys[-1] == key] for key in largest}
    rest = whole.without(list(shown.values())) if count > len(shown) else None
    lines = figures.lines(query, by, shown, before, rest)
    return {
        "lines": lines,
        "group": GROUPS[by],
        "trends": [
            (code, f"trend-{n}" if n else "trend", trend(query, code, days, stacked, earlier))
            for n, code in enumerate(whole.total)
        ],
        "trend_csv": query.link(export=f"day,{by}"),
        "top_spend": figures.top_spend(lines, next(iter(whole.total))),
        "previous_page": page > 1 and query.link(page=page - 1),
        "next_page": count > end and query.link(page=page + 1),
    }
