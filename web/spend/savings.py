"""The savings page. It takes the spend page's address, so each links to the other with the same period and filters."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, replace
from decimal import Decimal
from typing import Any

from django.http import HttpRequest, HttpResponseBase
from django.shortcuts import render

from accounts.access import signed_in
from billing.money import ZERO
from billing.reports.exports import download
from billing.reports.ranking import runs_by_savings
from billing.savings import report, runs
from billing.savings.kinds import KINDS, Saving
from skyfare.display import rounded_parts
from web.experiments.links import pages_of
from web.spend import figures
from web.spend.controls import controls
from web.spend.query import SpendQuery

PAGE, RUNS_PAGE = 50, 15  # a run has a row for each kind


@dataclass
class Line:
    saving: Saving
    name: str
    link: str


def savings(request: HttpRequest) -> HttpResponseBase:
    query = SpendQuery(signed_in(request), request.GET)
    by, page = query.grouping, query.cleaned_data.get("page") or 1
    if "export" in request.GET:
        rows = report.as_csv(report.savings(query.scope, by), by)
        return download(f"savings-by-{by}-{query.first}-to-{query.last}.csv", rows)
    every = report.savings(query.scope, "team" if by == "run" else by)
    priced = [each for each in every if each.could_save is not None]
    if by == "run":
        ranked = runs_by_savings(query.scope, page * RUNS_PAGE + 1)
        own = runs.savings(replace(query.scope, runs=ranked[(page - 1) * RUNS_PAGE : page * RUNS_PAGE]), by)
        shown, more = report.ranked(each for each in own if each.could_save is not None), len(ranked) > page * RUNS_PAGE
    else:
        shown, more = priced[(page - 1) * PAGE : page * PAGE], len(priced) > page * PAGE
    parts = _rounded([*shown, *_rest(priced, shown)])
    totals, team = report.totals(parts), query.labels.get("team")
    context = {
        **controls(query),
        "lines": [_line(query, by, each) for each in parts],
        "pages": pages_of(signed_in(request), [each.key for each in shown], team) if by == "experiment" else {},
        "could_save": {each.currency: each.could_save for each in totals},
        "spent": {each.currency: each.spent for each in totals},
        "kinds": _by_kind(priced),
        "unpriced": [_line(query, "team" if by == "run" else by, each) for each in every if each.could_save is None],
        "previous_page": page > 1 and query.link(page=page - 1),
        "next_page": more and query.link(page=page + 1),
    }
    return render(request, "web/savings.html", context)


def _rest(every: Sequence[Saving], shown: Sequence[Saving]) -> list[Saving]:
    """What the page's rows leave of each currency's total."""
    taken = [replace(each, spent=-each.spent, could_save=-(each.could_save or ZERO)) for each in shown]
    return [each for each in report.totals([*every, *taken]) if each.spent]


def _rounded(rows: Sequence[Saving]) -> list[Saving]:
    """So that both columns add up, and no row could save more than it spent."""
    rows = [replace(each) for each in rows]
    for currency in {each.currency for each in rows}:
        alike = [each for each in rows if each.currency == currency]
        saved = rounded_parts(each.could_save or ZERO for each in alike)
        kept = rounded_parts(each.spent - (each.could_save or ZERO) for each in alike)
        for each, part, rest in zip(alike, saved, kept, strict=True):
            each.could_save, each.spent = part, part + rest
    return rows


def _line(query: SpendQuery, by: str, saving: Saving) -> Line:
    if not saving.kind:
        return Line(saving, "All others", "")
    if saving.kind == "unused-commitments":
        return Line(saving, "Shared", "")
    if by == "run":
        return Line(saving, saving.key, query.run_link(saving.key))
    below = "experiment" if saving.kind == "on-demand-outside" else figures.BELOW.get(by, "run")
    return Line(saving, figures.line_name(by, saving.key), query.into(by, saving.key, below))


def _by_kind(rows: Sequence[Saving]) -> list[dict[str, Any]]:
    """In the order of each kind's total."""
    sums: dict[str, dict[str, Decimal]] = defaultdict(lambda: defaultdict(Decimal))
    for each in rows:
        sums[each.currency][each.kind] += each.could_save or ZERO
    kinds: dict[str, dict[str, Decimal]] = defaultdict(dict)
    for currency, amounts in sums.items():
        for kind, part in zip(amounts, rounded_parts(amounts.values()), strict=True):
            kinds[kind][currency] = part
    order = sorted(kinds, key=lambda kind: -sum(kinds[kind].values()))
    return [{**KINDS[kind]._asdict(), "could_save": kinds[kind]} for kind in order]
