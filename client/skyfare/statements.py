"""A statement as people read it: in cents that add up across and down. The CLI, the page, CSV and mail share it."""

from decimal import Decimal
from typing import Any, NamedTuple

from skyfare.cli import output
from skyfare.dimensions import DIMENSIONS
from skyfare.display import money, rounded_parts

COLUMNS = {"runs": "Runs", "outside": "Outside", "shared": "Shared", "total": "Total"}
OUTSIDE = ("outside_gpu", "outside_other")
SHARED = ("tax", "credits", "commitments", "storage", "fees")
PART_NAMES = {
    "runs": "Skyfare's runs",
    "outside_gpu": "GPU machines outside Skyfare",
    "outside_other": "other spend outside Skyfare",
    "tax": "tax",
    "credits": "credits and discounts",
    "commitments": "commitments",
    "storage": "checkpoint storage",
    "fees": "fees and other charges",
    "rounding": "rounding",
    "adjustments": "adjustments to closed months",
}
PARTS = ("runs", *OUTSIDE, *SHARED)
ZERO = Decimal(0)
INTERNAL = (
    "They are for your own machines, and move money from their users to their owners. They add nothing to the bills."
)


class Line(NamedTuple):
    # allocated, unallocated, rounding, or ended for those that had spend only the month before; internal, or
    # internal-credit for the account that has those machines
    kind: str
    key: str
    name: str
    amounts: dict[str, Decimal]


class Table(NamedTuple):
    currency: str
    lines: list[Line]
    total: dict[str, Decimal]
    adjusted: bool


def tables(statement: dict[str, Any]) -> list[Table]:
    return [_table(statement, totals) for totals in statement["totals"]]


def _table(statement: dict[str, Any], totals: dict[str, Any]) -> Table:
    """Each line is rounded by itself, so that a team's figure is the same whoever reads it."""
    rows = [row for row in statement["rows"] if row["currency"] == totals["currency"]]
    billed, compared = Decimal(totals["billed"]), totals["previous"] is not None
    largest = max(abs(Decimal(amount)) for amount in (billed, totals["unallocated"], *(row["total"] for row in rows)))
    places = 4 if 0 < largest < Decimal("0.1") else 2
    changed = [each for each in statement["adjustments"] if each["currency"] == totals["currency"]]

    def line(kind: str, key: str, name: str, exact: dict[str, Any]) -> Line:
        parts = [Decimal(exact.get(part, 0)) for part in PARTS]
        amounts = dict(zip(PARTS, rounded_parts(parts, round(sum(parts, ZERO), places)), strict=True))
        for column, names in (("outside", OUTSIDE), ("shared", SHARED), ("total", PARTS)):
            amounts[column] = sum((amounts[each] for each in names), ZERO)
        amounts["adjustments"] = round(Decimal(exact.get("adjustments", 0)), places)
        if compared:
            amounts["previous"] = round(Decimal(exact.get("previous", 0)), places)
        return Line(kind, key, name, {column: amount + 0 for column, amount in amounts.items()})

    def down(column: str) -> Decimal:
        return sum((each.amounts[column] for each in lines), ZERO)

    lines = [line("allocated", row["key"], name_of(statement, row["key"]), row) for row in rows]
    if not statement["partial"]:
        unowned = sum((Decimal(each["amount"]) for each in changed if each["key"] is None), ZERO)
        exact = {**totals["unallocated_parts"], "adjustments": unowned, "previous": totals["previous_unallocated"]}
        lines.append(line("unallocated", "", "Unallocated", exact))
    if compared:
        carried = sum((Decimal(row["previous"]) for row in rows), Decimal(totals["previous_unallocated"]))
        if round(ended := Decimal(totals["previous"]) - carried, places):
            lines.append(line("ended", "", "Had spend only the month before", {"previous": ended}))
    if not statement["partial"]:
        wanted = {"total": billed, "adjustments": totals["adjustments"]}
        wanted |= {"previous": totals["previous"]} if compared else {}
        short = {column: round(Decimal(amount), places) - down(column) for column, amount in wanted.items()}
        if any(short.values()):
            lines.append(line("rounding", "", "Rounding", {**short, "fees": short["total"]}))
    for each in lines if compared else ():
        each.amounts["change"] = each.amounts["total"] - each.amounts["previous"]
    return Table(totals["currency"], lines, {column: down(column) for column in lines[0].amounts}, bool(changed))


def internal_lines(statement: dict[str, Any]) -> list[Line]:
    """The charges for owned machines, each rounded by itself, and then the credits that bring them to nothing."""
    if not (internal := statement.get("internal")):
        return []
    places = 4 if abs(Decimal(internal["total"])) < Decimal("0.1") else 2
    lines = [
        Line("internal", row["key"], name_of(statement, row["key"]), {
            "internal": round(Decimal(row["amount"]), places),
            "adjustments": round(Decimal(row["adjustments"]), places),
            "gpu_hours": round(Decimal(str(row["gpu_hours"])), 1),
        })
        for row in internal["rows"]
    ]  # fmt: skip
    credits = [round(Decimal(each["amount"]), places) + 0 for each in internal["credits"]]
    credits[-1] -= sum(credits) + sum(line.amounts["internal"] for line in lines)
    for each, amount in zip(internal["credits"], credits, strict=True):
        lines.append(Line("internal-credit", each["account"], f"Credited to {each['account']}", {"internal": amount}))
    return lines


def name_of(statement: dict[str, Any], key: str | None) -> str:
    return "Unallocated" if key is None else key or f"No {DIMENSIONS[statement['by']].title.lower()}"


def state(statement: dict[str, Any]) -> str:
    return "closed" if statement["closed"] else "final" if statement["final"] else "provisional"


def title(statement: dict[str, Any]) -> str:
    return f"Statement for {statement['month']} ({'simulated, ' * statement['simulated']}{state(statement)})"


def columns(table: Table) -> dict[str, str]:
    adjusted = {"adjustments": "Of which adjustments"} if table.adjusted else {}
    return COLUMNS | adjusted | ({"previous": "Month before", "change": "Change"} if "change" in table.total else {})


def signed(amount: Decimal | str, currency: str) -> str:
    return "+" * (Decimal(amount) > 0) + money(amount, currency)


def text(statement: dict[str, Any]) -> str:
    blocks = [[title(statement) + (": your teams' part" if statement["partial"] else "")]]
    for table in tables(statement):
        shown = columns(table)
        named = [*((line.name, line.amounts) for line in table.lines), (f"Total in {table.currency}", table.total)]
        cells = [[money(amounts[column], "") for column in shown] for _, amounts in named]
        header = [heading.upper() for heading in shown.values()]
        widths = [max(map(len, column)) for column in zip(header, *cells, strict=True)]
        header, *cells = (list(map(str.rjust, row, widths)) for row in (header, *cells))
        rows = [[name, *row] for (name, _), row in zip(named, cells, strict=True)]
        blocks.append([output.table([DIMENSIONS[statement["by"]].title.upper(), *header], rows)])
        for line in (line for line in table.lines if line.kind == "unallocated"):
            parts = [name for name in PARTS if line.amounts[name]]
            blocks.append(
                _list("Unallocated", [f"{money(line.amounts[p], table.currency)} {PART_NAMES[p]}" for p in parts])
            )
    if internal := internal_lines(statement):
        charges = [
            [line.name, line.amounts.get("gpu_hours"), money(line.amounts["internal"]), _late(line)]
            for line in internal
        ]
        header = [DIMENSIONS[statement["by"]].title.upper(), "GPU-HOURS", "INTERNAL", ""]
        blocks.append([f"Internal charges. {INTERNAL}", output.table(header, charges)])
    adjustments = [
        f"{signed(each['amount'], each['currency'])} {name_of(statement, each['key'])}, for {each['month']}"
        for each in statement["adjustments"]
    ]
    causes = [f"{signed(each['change'], each['currency'])} {each['text']}" for each in statement["causes"]]
    blocks += [_list("Adjustments to closed months", adjustments), _list("Largest changes", causes)]
    blocks.append(_list("When it was closed" if statement["closed"] else "Provisional or missing", notes(statement)))
    return "\n\n".join("\n".join(block) for block in blocks if block)


def _late(line: Line) -> str:
    late = line.amounts.get("adjustments")
    return f"of which {money(late)} is for closed months" if late else ""


def notes(statement: dict[str, Any]) -> list[str]:
    unbilled = f"{money(statement['unbilled'])} of accrued spend is not in this statement."
    return [*statement["notes"], *([unbilled] if Decimal(statement["unbilled"]) else [])]


def _list(heading: str, items: list[str]) -> list[str]:
    return [f"{heading}:", *(f"  {item}" for item in items)] if items else []
