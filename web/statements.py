"""The statement's page. Its forms take what the API's routes take."""

from collections.abc import Iterable
from datetime import date
from typing import Any
from urllib.parse import urlencode

from django.contrib import messages
from django.http import HttpRequest, HttpResponse, HttpResponseBase, QueryDict
from django.shortcuts import redirect, render
from django.utils import timezone
from django.views.decorators.http import require_POST
from rest_framework.exceptions import ValidationError

from accounts.access import require_admin, signed_in
from accounts.models import User
from api.base import valid
from api.billing.statements import MailWish, MonthToClose, StatementQuery, month_of
from billing.days import DAY, next_month
from billing.reports import exports
from billing.statements import closing, export, mail, report
from skyfare import statements
from skyfare.dimensions import DIMENSIONS, LABELS
from skyfare.errors import BadInput, NotFound, Refused
from web.experiments.links import pages_of


def checked(shape: Any, data: QueryDict) -> dict[str, Any]:
    try:
        return valid(shape, data.dict())
    except ValidationError as error:
        details: Any = error.detail
        raise BadInput(" ".join(f"{name}: {problems[0]}" for name, problems in details.items())) from None


def month_choices(month: date, simulated: bool) -> Iterable[date]:
    """With the one after the newest, which may hold adjustments before it has a bill."""
    known = report.months(simulated)
    return sorted({month, *known, *(each for each in map(next_month, known[:1]) if each <= timezone.now().date())})[
        ::-1
    ]


def _link(month: date, by: str, simulated: bool) -> str:
    """It names everything, so that a link that is passed on shows the same."""
    return "/statement/?" + urlencode({"month": f"{month:%Y-%m}", "by": by, "simulated": str(simulated).lower()})


def statement(request: HttpRequest) -> HttpResponseBase:
    user, asked = signed_in(request), checked(StatementQuery, request.GET)
    (month, simulated), by = month_of(asked), asked["by"]
    found = report.statement(user, month, by, simulated)
    if "export" in asked:
        return exports.download(export.file_name(found), export.csv(found))
    context = {
        "statement": found,
        "month": month,
        "state": statements.state(found),
        "notes": statements.notes(found),
        "dimension": DIMENSIONS[by],
        "tables": [_table(table) for table in statements.tables(found)],
        "adjustments": [each | {"name": statements.name_of(found, each["key"])} for each in found["adjustments"]],
        "internal": statements.internal_lines(found),
        "about_internal": statements.INTERNAL,
        "pages": pages_of(user, [row["key"] for row in found["rows"]]) if by == "experiment" else {},
        "causes": [each | {"page": _page_of(user, each)} for each in found["causes"]],
        "here": _link(month, by, simulated),
        "months": month_choices(month, simulated),
        "groups": [(each, _link(month, each.name, simulated)) for each in LABELS],
        "other_world": month in report.months(not simulated) and _link(month, by, not simulated),
        "last_day": next_month(month) - DAY,
        "has_ended": next_month(month) <= timezone.now().date(),
        "mail": mail.wish_json(user),
    }
    return render(request, "web/statement/statement.html", context)


def _page_of(user: User, cause: dict[str, Any]) -> str | None:
    return pages_of(user, [cause["experiment"]], cause["team"]).get(cause["experiment"])


def _table(table: statements.Table) -> dict[str, Any]:
    columns = {"total": ""} | statements.columns(table)  # first, so that a phone shows it
    unallocated = next((line.amounts for line in table.lines if line.kind == "unallocated"), {})
    named = [(name, statements.PART_NAMES[name]) for name in statements.PARTS]
    shared = [name for name in statements.SHARED if any(line.amounts[name] for line in table.lines)]

    def lines(names: Iterable[str]) -> list[tuple[statements.Line, list[Any]]]:
        return [(line, [(name, line.amounts[name]) for name in names]) for line in table.lines]

    return {
        "currency": table.currency,
        "total": table.total,
        "unallocated": unallocated,
        "unallocated_parts": [(text, unallocated[name]) for name, text in named if unallocated.get(name)],
        "headings": columns.values(),
        "lines": lines(columns),
        "footer": [(name, table.total[name]) for name in columns],
        "shared": shared and {
            "headings": [*(name.capitalize() for name in shared), "Shared"],
            "lines": [each for each in lines([*shared, "shared"]) if any(amount for _, amount in each[1])],
            "footer": [(name, table.total[name]) for name in (*shared, "shared")],
        },
    }  # fmt: skip


@require_POST
def close(request: HttpRequest) -> HttpResponse:
    return _change(request, closing.close, "is closed. Later changes to it will be adjustments in the next open month")


@require_POST
def reopen(request: HttpRequest) -> HttpResponse:
    return _change(request, closing.reopen, "is open again")


def _change(request: HttpRequest, act: Any, done: str) -> HttpResponse:
    require_admin(signed_in(request), "close or reopen a month")
    asked = checked(MonthToClose, request.POST)
    month, simulated = month_of(asked)
    try:
        act(signed_in(request), month, simulated)
        messages.success(request, f"{month:%B %Y} {done}.")
    except (Refused, NotFound) as error:
        messages.error(request, error.message)
    return redirect(_link(month, asked["by"], simulated))


@require_POST
def mailing(request: HttpRequest) -> HttpResponse:
    wish, shown = checked(MailWish, request.POST), checked(MonthToClose, request.POST)
    try:
        mail.set_wish(signed_in(request), **wish)
    except Refused as error:
        messages.error(request, error.message)
    month, simulated = month_of(shown)
    return redirect(_link(month, wish["by"], simulated))
