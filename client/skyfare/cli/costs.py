from argparse import ArgumentParser, Namespace
from decimal import Decimal
from typing import Any

from skyfare import connection, spend
from skyfare.cli import output
from skyfare.dimensions import DIMENSIONS, GROUPINGS, LABELS
from skyfare.display import money, rounded_columns, rounded_parts
from skyfare.errors import BadInput

FILTERS = [each.key for each in DIMENSIONS.values()]


def currency(row: dict[str, Any]) -> str:
    converted = ", ".join(row.get("converted_from", []))
    labels = ["simulated" * row["simulated"], converted and f"with {converted} at an admin's rate"]
    return row["currency"] + "".join(f" ({label})" for label in labels if label)


def add_scope(parser: ArgumentParser) -> None:
    parser.add_argument("--month", metavar="YYYY-MM", help="that month's days of use; by default, all time")
    parser.add_argument("--since", metavar="DATE")
    parser.add_argument("--until", metavar="DATE", help="the last day counted")
    for name in DIMENSIONS:
        parser.add_argument(f"--{name}", metavar="NAME", help="count only this one")


def cost_report(parser: ArgumentParser) -> None:
    parser.add_argument("--by", default="run", help=f"one or more, with commas: {', '.join(GROUPINGS)}")
    add_scope(parser)
    parser.add_argument("--convert", action="store_true", help="turn currencies into USD at the admin's rates")
    exports = parser.add_mutually_exclusive_group()
    exports.add_argument("--csv", nargs="?", const="-", metavar="FILE", help="write the report as CSV")
    exports.add_argument("--focus", nargs="?", const="-", metavar="FILE", help="write the billed charges as FOCUS 1.2")
    parser.set_defaults(act=_report)


def _report(args: Namespace) -> None:
    query = {name: getattr(args, name) for name in ("by", "month", "since", "until", "convert", *FILTERS)}
    if args.csv or args.focus:
        body = connection.server().send("GET", "/api/v1/costs/", export="csv" if args.csv else "focus", **query).body
        return output.save(args.csv or args.focus, body)
    report = connection.get("costs/", **query)
    if not report["rows"]:
        narrowed = any(map(query.get, ("month", "since", "until", *FILTERS)))
        return output.show(report, "Nothing matches." if narrowed else "Nothing has been spent.")
    rows, totals = _rounded(report["rows"]), _rounded(report["totals"])
    columns = {"TOTAL": "total", "BILLED": "billed", "OF IT ALLOCATED": "allocated", "NOT YET BILLED": "unbilled"}
    columns |= {"EFFECTIVE": "effective", "GPU-HOURS": "gpu_hours", "PER GPU-HOUR": "per_gpu_hour"}
    if not any(Decimal(total["allocated"]) for total in totals):
        del columns["OF IT ALLOCATED"]
    if any(total["internal"] is not None for total in totals):
        columns |= {"INTERNAL": "internal", "OWN GPU-HOURS": "internal_gpu_hours"}
    cells = [
        [row["key"] or "(none)", *(money(row[name], "") for name in columns.values()), currency(row)] for row in rows
    ]
    table = output.table([" / ".join(report["by"]).upper(), *columns, "CURRENCY"], cells)
    return output.show(report, "\n".join([table, "", *filter(None, map(_total, totals))]))


def _rounded(exact: list[dict[str, Any]]) -> list[dict[str, Any]]:
    """So that the table adds up. Use that was all billed in another currency has no total in dollars."""
    rows = [dict(row) for row in exact]
    foreign = {(row["key"], row["simulated"]) for row in rows if row["currency"] != "USD"}
    for kind in {(row["currency"], row["simulated"]) for row in rows}:
        alike = [row for row in rows if (row["currency"], row["simulated"]) == kind]
        columns = rounded_columns(*([Decimal(row[name] or 0) for row in alike] for name in ("billed", "unbilled")))
        columns.append(rounded_parts(row["internal"] or "0" for row in alike))
        for row, billed, unbilled, internal in zip(alike, *columns, strict=True):
            row["internal"] = row["internal"] and internal
            elsewhere = row["billed"] is None and not unbilled and (row["key"], row["simulated"]) in foreign
            row["allocated"] = billed if row["allocated"] == row["billed"] else row["allocated"]
            row |= {"billed": row["billed"] and billed, "unbilled": unbilled}
            row["total"] = None if elsewhere else billed + unbilled
    return rows


def _total(total: dict[str, Any]) -> str:
    names = ("total", "billed", "unbilled", "allocated", "saving", "lost", "idle")
    said, lines = {name: money(total[name] or "0", "") for name in names}, []
    if total["total"] is not None:
        allocated = f" ({said['allocated']} of it allocated from an invoice)" if Decimal(total["allocated"]) else ""
        parts = f"{said['billed']} billed{allocated}, {said['unbilled']} not yet billed"
        lines.append(f"Total {said['total']} {currency(total)}: {parts}.")
    if total["internal"] is not None:
        lines.append(
            f"Apart from that, {money(total['internal'], '')} {currency(total)} is internal: your own machines."
        )
    if Decimal(total["accrued"]):
        lost = f"{said['lost']} lost to reclaims, {said['idle']} on idle GPUs"
        lines.append(f"At list prices, in USD: {said['saving']} saved against on-demand, {lost}.")
    return "\n".join(lines)


def relabel(parser: ArgumentParser) -> None:
    parser.add_argument("run")
    for each in LABELS:
        parser.add_argument(f"--{each.name}", metavar="NAME")
    parser.set_defaults(act=_relabel)


def _relabel(args: Namespace) -> None:
    labels = {each.key: getattr(args, each.key) for each in LABELS}
    if set(labels.values()) == {None}:
        raise BadInput(f"Give one of {', '.join(f'--{each.name}' for each in LABELS)}.", code="usage")
    run = spend.relabel(args.run, **labels)
    now = ", ".join(f"{each.title.lower()} {run[each.key] or '-'}" for each in LABELS)
    output.show(run, f"{run['name']} now has {now}.")
