"""A report's rows as pages show them: one line for all of a key's currencies, rounded so that tables add up."""

from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from decimal import Decimal

from billing.models import USD
from billing.money import ZERO
from billing.reports.query import AMOUNTS, Row, totals
from skyfare.display import rounded_columns, rounded_parts

Amounts = dict[str, Decimal]  # by currency


@dataclass
class Spend:
    rows: dict[str, Row]  # by currency, USD first and always there
    per_gpu_hour: Amounts

    @classmethod
    def of(cls, rows: Iterable[Row]) -> "Spend":
        spend = cls({USD: Row((), USD, False)} | {row.currency: row for row in totals(rows)}, {})
        if spend.usd.gpu_hours and len(spend.total) == 1:
            spend.per_gpu_hour = {code: round(total / spend.usd.gpu_hours, 4) for code, total in spend.total.items()}
        return spend

    @property
    def usd(self) -> Row:
        return self.rows[USD]

    @property
    def foreign(self) -> list[Row]:
        return [row for code, row in self.rows.items() if code != USD]

    @property
    def total(self) -> Amounts:
        """Spend that was all billed in another currency has no dollar figure, and not one of zero."""
        return {
            row.currency: row.total for row in (self.rows.values() if self.usd.total else self.foreign or [self.usd])
        }

    @property
    def billed(self) -> Amounts:
        return {code: row.billed for code, row in self.rows.items() if row.billed is not None}

    @property
    def allocated(self) -> Amounts:
        return {code: row.allocated for code, row in self.rows.items() if row.allocated}

    def change_from(self, before: "Spend | None") -> Decimal | None:
        """None unless both are in one and the same currency."""
        if before is None or len(self.total) > 1 or self.total.keys() != before.total.keys():
            return None
        (now,), (then,) = self.total.values(), before.total.values()
        return now / then - 1 if then > 0 else None

    def without(self, parts: Sequence["Spend"]) -> "Spend":
        def negated(row: Row) -> Row:
            return replace(row, **{name: -amount for name in AMOUNTS if (amount := getattr(row, name)) is not None})

        taken = [negated(row) for part in parts for row in part.rows.values()]
        left = totals(replace(row, simulated=False) for row in [*self.rows.values(), *taken])
        return Spend.of(replace(row, billed=row.billed or None) for row in left if row.currency == USD or row.billed)


def by_key(rows: Iterable[Row]) -> dict[str, Spend]:
    """By the rows' last dimension, the largest first. For that alone, currencies are taken at face value."""
    grouped = defaultdict(list)
    for row in rows:
        grouped[row.keys[-1]].append(row)

    def rank(key: str) -> tuple[Decimal, Decimal, str]:
        rows = grouped[key]
        return -sum((row.total for row in rows), ZERO), -sum((row.internal or ZERO for row in rows), ZERO), key

    ranked = sorted(grouped, key=rank)
    return {key: Spend.of(grouped[key]) for key in ranked}


def rounded(parts: Sequence[Spend]) -> list[Spend]:
    """Each line adds up across, and each column to what the parts' sum is rounded to."""
    copies = [replace(part, rows={code: replace(row) for code, row in part.rows.items()}) for part in parts]
    for code in {code for part in parts for code in part.rows}:
        rows = [part.rows[code] for part in copies if code in part.rows]
        columns = rounded_columns([row.billed or ZERO for row in rows], [row.unbilled for row in rows])
        for row, billed, unbilled in zip(rows, *columns, strict=True):
            if row.allocated:
                row.allocated = billed if row.allocated == row.billed else row.allocated
            row.billed, row.unbilled = None if row.billed is None else billed, unbilled
        for name in ("saving", "lost", "idle", "internal"):
            known = [row for row in rows if getattr(row, name) is not None]
            for row, amount in zip(known, rounded_parts(getattr(row, name) for row in known), strict=True):
                setattr(row, name, amount)
    return copies


def rounded_sum(rows: Iterable[Row]) -> Spend:
    return rounded([Spend.of(rows)])[0]
