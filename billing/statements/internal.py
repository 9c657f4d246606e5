"""A statement's internal charges. Each is charged to a team and credited to an account, so together they are nothing.

That keeps them out of what was billed, even where the owned machines are themselves on one of the month's bills.
"""

from collections import defaultdict
from collections.abc import Callable, Iterable
from datetime import date
from decimal import Decimal
from typing import Any, NamedTuple

from billing.days import DAY, next_month
from billing.models import ClosedMonth
from billing.money import ZERO
from billing.outside.owners import Labels
from billing.reports import owned
from billing.reports.query import Scope
from billing.statements.books import previous_month
from core.money import money_text
from skyfare.dimensions import DIMENSIONS


class Line(NamedTuple):
    month: date  # of use. If it is earlier than the statement's, this is an adjustment
    labels: Labels
    account: str
    amount: Decimal
    gpu_seconds: int


def lines(month: date, simulated: bool) -> list[Line]:
    """As with bills, the first open month after closed ones takes up whatever has changed in them."""
    closings = {each.month: each for each in ClosedMonth.objects.filter(simulated=simulated)}
    if month in closings:
        return written_in(closings[month])
    months = [month]
    while previous_month(months[-1]) in closings:
        months.append(previous_month(months[-1]))
    found = [line for each in months for line in _used_in(each, simulated)]
    for closed in closings.values():
        earlier = (line for line in written_in(closed) if line.month in months)
        found += [line._replace(amount=-line.amount, gpu_seconds=-line.gpu_seconds) for line in earlier]
    netted = _summed(found, lambda line: line[:3])
    return [Line._make((*key, *sums)) for key, sums in netted.items() if any(sums)]


def _used_in(month: date, simulated: bool) -> Iterable[Line]:
    scope = Scope(None, month, next_month(month) - DAY, simulated=simulated)
    for (*labels, account), use in owned.uses(scope, "team", "experiment", "model-family", "account").items():
        yield Line(month, Labels(*labels), account, use.internal, round(use.internal_seconds))


def to_write(found: Iterable[Line]) -> list[list[Any]]:
    return [[str(each.month), each.labels, each.account, money_text(each.amount), each.gpu_seconds] for each in found]


def written_in(closed: ClosedMonth) -> list[Line]:
    return [
        Line(date.fromisoformat(month), Labels(*labels), account, Decimal(amount), seconds)
        for month, labels, account, amount, seconds in closed.internal
    ]


def as_json(found: list[Line], month: date, by: str) -> dict[str, Any] | None:
    if not found:
        return None

    def key_of(line: Line) -> str:
        return str(getattr(line.labels, DIMENSIONS[by].key))

    late = _summed((line for line in found if line.month != month), key_of)
    rows = [
        {"key": key, "amount": money_text(amount), "gpu_hours": round(seconds / 3600, 4)}
        | {"adjustments": money_text(late.get(key, (ZERO,))[0])}
        for key, (amount, seconds) in sorted(_summed(found, key_of).items(), key=lambda each: (-each[1][0], each[0]))
    ]
    credits = sorted(_summed(found, lambda line: line.account).items())
    return {
        "currency": "USD",
        "rows": rows,
        "credits": [{"account": account, "amount": money_text(-amount)} for account, (amount, _) in credits],
        "total": money_text(sum((line.amount for line in found), ZERO)),
    }


def _summed(found: Iterable[Line], key: Callable[[Line], Any]) -> dict[Any, tuple[Decimal, int]]:
    sums: dict[Any, tuple[Decimal, int]] = defaultdict(lambda: (ZERO, 0))
    for line in found:
        amount, seconds = sums[key(line)]
        sums[key(line)] = amount + line.amount, seconds + line.gpu_seconds
    return sums
