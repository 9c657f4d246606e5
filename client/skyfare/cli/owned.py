from argparse import ArgumentParser, Namespace
from decimal import Decimal
from typing import Any

from skyfare import connection
from skyfare.cli import add_command, output
from skyfare.dimensions import OWNED_GROUPINGS
from skyfare.display import money, rounded_parts
from skyfare.errors import BadInput
from skyfare.owned import account_teams, owned_usage

AMOUNTS = {"INTERNAL": "internal", "IN A CLOUD, ON DEMAND": "cloud_on_demand", "AT ITS LOWEST": "cloud_lowest"}
NOTHING = "None of your own machines has been counted in this period. `skyfare clouds connect` adds them."


def owned(parser: ArgumentParser) -> None:
    parser.add_argument("--by", default="team", help=f"one of: {', '.join(OWNED_GROUPINGS)}")
    parser.add_argument("--month", metavar="YYYY-MM", help="by default, all time")
    parser.add_argument("--since", metavar="DATE")
    parser.add_argument("--until", metavar="DATE", help="the last day counted")
    parser.add_argument("--simulated", action="store_true", help="machines that are lent to the sandbox")
    parser.add_argument("--csv", nargs="?", const="-", metavar="FILE", help="write the rows as CSV")
    parser.set_defaults(act=_owned)


def _owned(args: Namespace) -> None:
    query = {name: getattr(args, name) for name in ("by", "month", "since", "until", "simulated")}
    if args.csv:
        return output.save(args.csv, connection.server().send("GET", "/api/v1/owned/", export="csv", **query).body)
    report = owned_usage(**query)
    if not report["machines"]:
        return output.show(report, NOTHING)
    machines = [
        [each["account"], each["accelerator"] or "no GPU", each["gpus"], f"{each['capacity_gpu_hours']:,.2f}"]
        for each in report["machines"]
    ]
    blocks = [_table(["ACCOUNT", "GPU", "GPUS NOW", "CAPACITY"], machines, report["machines"])]
    if rows := report["rows"]:
        blocks.append(_table([report["by"].upper()], [[row["key"] or "(none)"] for row in rows], rows))
    return output.show(report, "\n\n".join([*blocks, _summary(report)]))


def _table(header: list[str], names: list[list[Any]], rows: list[dict[str, Any]]) -> str:
    columns = [rounded_parts(Decimal(row[key] or 0) for row in rows) for key in AMOUNTS.values()]
    cells = [
        [*name, f"{row['gpu_hours']:,.2f}", _share(row["used"])]
        + [money(row[key] and part) for key, part in zip(AMOUNTS.values(), parts, strict=True)]
        for name, row, *parts in zip(names, rows, *columns, strict=True)
    ]
    return output.table([*header, "GPU-HOURS", "USED", *AMOUNTS], cells)


def _share(share: float | None) -> str:
    return "-" if share is None else f"{share:.0%}"


def _summary(report: dict[str, Any]) -> str:
    total, who = report["total"], "Your teams'" if report["partial"] else "Skyfare's"
    lines = [
        f"{who} runs held {total['gpu_hours']:,.2f} of {total['capacity_gpu_hours']:,.2f} GPU-hours "
        f"({_share(total['used'])}), for {money(total['internal'])} internal{' (simulated)' * report['simulated']}."
    ]
    if total["cloud_on_demand"] is not None:
        cloud = f"{money(total['cloud_on_demand'])} on demand, or {money(total['cloud_lowest'])} at its lowest"
        lines.append(f"In a cloud they would have cost {cloud}. {report['basis']}")
    if total["unpriced_gpu_hours"]:
        lines.append(
            f"Not compared: {total['unpriced_gpu_hours']:,.2f} GPU-hours, on GPUs that no connected cloud listed."
        )
    return "\n".join(lines)


def add_teams_command(commands: Any) -> None:
    parser = add_command(commands, "teams", _teams, "show or choose the teams that may use your own machines")
    parser.add_argument("account")
    parser.add_argument("teams", nargs="*", metavar="TEAM", help="only these; other teams' runs there save and leave")
    either = parser.add_mutually_exclusive_group()
    either.add_argument("--all", action="store_true", help="every team, as at first")
    either.add_argument("--none", action="store_true", help="no team")


def _teams(args: Namespace) -> None:
    if args.teams and (args.all or args.none):
        raise BadInput("Name teams, or pass --all or --none, but not both.", code="usage")
    found = account_teams(args.account, None if args.all else [] if args.none else args.teams or ...)
    teams = found["teams"]
    who = "Every team" if teams is None else f"Only {', '.join(teams)}" if teams else "No team"
    output.show(found, f"{who} may use {found['account']}.")
