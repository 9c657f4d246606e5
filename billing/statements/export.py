"""The statement as CSV, rounded as it is printed. For each currency, its `total` column adds up to the bills.

Internal charges and their credits have lines and a column of their own, which adds up to nothing.
"""

from collections.abc import Iterator
from typing import Any

from billing.reports.writing import csv_lines
from skyfare import statements


def file_name(statement: dict[str, Any]) -> str:
    return f"statement-{statement['month']}-by-{statement['by']}{'-simulated' * statement['simulated']}.csv"


def csv(statement: dict[str, Any]) -> Iterator[str]:
    by, about = statement["by"], {"month": statement["month"], "simulated": statement["simulated"]}
    about["state"] = statements.state(statement)
    rows = [
        {**about, "currency": table.currency, "line": line.kind, by: line.key, **line.amounts}
        for table in statements.tables(statement)
        for line in table.lines
    ]
    for line in statements.internal_lines(statement):
        rows.append({**about, "currency": "USD", "line": line.kind, by: line.key, "internal": line.amounts["internal"]})
    amounts = [*statements.COLUMNS, *statements.OUTSIDE, *statements.SHARED, "adjustments", "previous", "change"]
    return csv_lines(["month", "line", by, "currency", *amounts, "state", "simulated", "internal"], rows)
