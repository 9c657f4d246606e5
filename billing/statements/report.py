"""The statement, as the API gives it. A member's has only their own teams' rows, and adds up to those."""

from collections import defaultdict
from collections.abc import Iterable
from datetime import date
from decimal import Decimal
from typing import Any

from django.utils import timezone

from accounts.models import User
from billing.bills.ledger import current_bills
from billing.models import Bill, ClosedMonth, DailyOwnedUse
from billing.money import ZERO, exact_sum
from billing.outside.owners import Labels
from billing.statements import books, gaps, internal
from billing.statements.books import Book
from core.money import exact_text, money_text
from core.times import iso
from providers.registry import any_cloud_connected
from skyfare.dimensions import DIMENSIONS
from skyfare.statements import OUTSIDE, PART_NAMES, PARTS, SHARED

CAUSES = 5
Key = tuple[str, str | None]  # a currency, and a row's key or None for what is unallocated


def months(simulated: bool) -> list[date]:
    """Those that have a bill or internal charges, or are closed, newest first."""
    billed = current_bills().filter(simulated=simulated).order_by().values_list("period", flat=True)
    closed = ClosedMonth.objects.filter(simulated=simulated).values_list("month", flat=True)
    used = DailyOwnedUse.objects.filter(simulated=simulated).values_list("day", flat=True)
    return sorted({day.replace(day=1) for day in billed.union(closed, used)}, reverse=True)


def is_simulated(month: date | None) -> bool:
    """What to show where nobody says: the sandbox only while no cloud is connected, and no real bill is there."""
    if any_cloud_connected() or month in (real := months(False)):
        return False
    return not real or month in months(True)


def usual_month(simulated: bool) -> date:
    """The newest with a bill that has ended, or else this one."""
    this = timezone.now().date().replace(day=1)
    return next((month for month in months(simulated) if month < this), this)


def statement(viewer: User, month: date, by: str, simulated: bool) -> dict[str, Any]:
    book = books.book(month, simulated)
    accrued = gaps.unbilled(None, month, simulated)
    notes = book.closed.notes if book.closed else list(gaps.notes(month, simulated, book.bills, accrued))
    bills = book.closed.bills if book.closed else bills_json(book.bills)
    before = books.book(books.previous_month(month), simulated)
    charged = internal.lines(month, simulated)
    if partial := not viewer.sees_all_teams:
        teams = set(viewer.teams.values_list("name", flat=True))
        book, before = _part_of(book, teams), _part_of(before, teams)
        charged = [line for line in charged if line.labels.team in teams]
        accrued = accrued and gaps.unbilled(viewer, month, simulated)
    now, earlier = _grouped(book, month, by), _grouped(before, books.previous_month(month), by)
    compared = bool(before.billed)
    rows = [
        _row(key, now[key], _total(earlier.get(key, {})) if compared else None) for key in now if key[1] is not None
    ]
    return {
        "month": f"{month:%Y-%m}",
        "by": by,
        "simulated": simulated,
        "final": bool(book.closed) or not notes,
        "closed": book.closed and {"at": iso(book.closed.closed_at), "by": book.closed.closed_by},
        "partial": partial,
        "notes": notes,
        "unbilled": money_text(ZERO if book.closed else sum(accrued.values(), ZERO)),
        "rows": sorted(rows, key=lambda row: (row["currency"], -Decimal(row["total"]), row["key"])),
        "totals": [_totals(currency, month, book, now, before, earlier) for currency in _currencies(book)],
        "adjustments": _adjustments(book, month, by),
        "causes": _causes(book, before, month) if compared else [],
        "internal": internal.as_json(charged, month, by),
        "bills": [] if partial else bills,
    }


def bills_json(bills: Iterable[Bill]) -> list[dict[str, Any]]:
    return [
        {"id": bill.pk, "name": str(bill), "currency": bill.currency, "total": bill.exact_total, "final": bill.final}
        for bill in bills
        if not bill.amortized
    ]


def _part_of(book: Book, teams: set[str]) -> Book:
    own = Book({key: parts for key, parts in book.parts.items() if key[2].team in teams}, closed=book.closed)
    for (month, currency, _), parts in own.parts.items():
        own.add_billed(month, currency, _total(parts))
    return own


def _currencies(book: Book) -> list[str]:
    return sorted({key[1] for key in book.billed} | {key[1] for key in book.parts})


def _key(labels: Labels, by: str) -> str | None:
    """What has a team and no experiment is still somebody's, so it has a row, with an empty key."""
    value: str = getattr(labels, DIMENSIONS[by].key)
    return value if value or labels.team else None


def _total(parts: dict[str, Decimal], names: Iterable[str] = PARTS) -> Decimal:
    return sum((parts.get(name, ZERO) for name in names), ZERO)


def _grouped(book: Book, month: date, by: str) -> dict[Key, dict[str, Decimal]]:
    grouped: dict[Key, dict[str, Decimal]] = {}
    for (billed_in, currency, labels), parts in book.parts.items():
        sums = grouped.setdefault((currency, _key(labels, by)), dict.fromkeys((*PARTS, "adjustments"), ZERO))
        for name, amount in parts.items():
            sums[name] += amount
        if billed_in != month:
            sums["adjustments"] += _total(parts)
    return grouped


def _row(key: Key, parts: dict[str, Decimal], previous: Decimal | None) -> dict[str, Any]:
    sums = {"outside": _total(parts, OUTSIDE), "shared": _total(parts, SHARED), "total": _total(parts)}
    amounts = {**parts, **sums, "previous": previous, "change": None if previous is None else sums["total"] - previous}
    return {"key": key[1], "currency": key[0], **{name: money_text(amount) for name, amount in amounts.items()}}


def _totals(
    currency: str,
    month: date,
    book: Book,
    now: dict[Key, dict[str, Decimal]],
    before: Book,
    earlier: dict[Key, dict[str, Decimal]],
) -> dict[str, Any]:
    def billed_and_unallocated(book: Book, rows: dict[Key, dict[str, Decimal]]) -> tuple[Decimal, Decimal]:
        billed = exact_sum(amount for key, amount in book.billed.items() if key[1] == currency)
        given = (-_total(parts) for key, parts in rows.items() if key[0] == currency and key[1] is not None)
        return billed, exact_sum([billed, *given])

    (billed, unallocated), previous = billed_and_unallocated(book, now), billed_and_unallocated(before, earlier)
    invoiced, nobodys = book.billed.get((month, currency), ZERO), now.get((currency, None), {})
    parts = {name: nobodys.get(name, ZERO) for name in PARTS[1:]}
    parts["rounding"] = exact_sum([unallocated, -_total(nobodys)])
    amounts = {
        "billed": billed,
        "unallocated": unallocated,
        "invoiced": invoiced,
        "adjustments": exact_sum([billed, invoiced.copy_negate()]),
        "previous": previous[0],
        "previous_unallocated": previous[1],
        "change": exact_sum([billed, previous[0].copy_negate()]),
    }
    unknown = () if before.billed else ("previous", "previous_unallocated", "change")
    return {
        "currency": currency,
        **{name: None if name in unknown else exact_text(amount) for name, amount in amounts.items()},
        "unallocated_parts": {name: exact_text(amount) for name, amount in parts.items()},
    }


def _adjustments(book: Book, month: date, by: str) -> list[dict[str, Any]]:
    amounts: dict[tuple[date, str, str | None], Decimal] = defaultdict(Decimal)
    for (billed_in, currency, labels), parts in book.parts.items():
        if billed_in != month:
            amounts[billed_in, currency, _key(labels, by)] += _total(parts)
    return [
        {"month": f"{billed_in:%Y-%m}", "currency": currency, "key": key, "amount": money_text(amount)}
        for (billed_in, currency, key), amount in sorted(amounts.items(), key=lambda item: (item[0][:2], -item[1]))
        if amount
    ]


def _causes(book: Book, before: Book, month: date) -> list[dict[str, Any]]:
    """The largest changes in each currency, by team and experiment and by what the money went on."""
    changes: dict[tuple[str, str, str, str], Decimal] = defaultdict(Decimal)
    for each, own_month, sign in ((book, month, 1), (before, books.previous_month(month), -1)):
        for (billed_in, currency, labels), parts in each.parts.items():
            for name, amount in parts.items():
                part = name if billed_in == own_month else "adjustments"
                changes[currency, labels.team, labels.experiment, part] += sign * amount
    ranked = sorted((item for item in changes.items() if item[1]), key=lambda item: (-abs(item[1]), item[0]))
    return [
        {"currency": currency, "team": team or None, "experiment": experiment or None, "part": part}
        | {"change": money_text(change), "text": f"{Labels(team, experiment)}: {PART_NAMES[part]}"}
        for shown in sorted({key[0] for key, _ in ranked})
        for (currency, team, experiment, part), change in [item for item in ranked if item[0][0] == shown][:CAUSES]
    ]
