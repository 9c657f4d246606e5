from argparse import ArgumentParser, Namespace
from decimal import Decimal
from typing import Any

from skyfare import connection, spend
from skyfare.cli import add_command, output
from skyfare.display import money


def budgets(parser: ArgumentParser) -> None:
    commands = parser.add_subparsers(required=True, dest="command")
    change = add_command(commands, "set", _set, "make a budget, or change the parts given")
    remove = add_command(commands, "remove", _remove, "remove a budget")
    for command in (change, remove):
        command.add_argument("--team", default="", metavar="NAME")
        command.add_argument("--experiment", default="", metavar="NAME")
    change.add_argument("--monthly", metavar="AMOUNT", help="USD a calendar month, or none")
    change.add_argument("--hourly", metavar="AMOUNT", help="USD an hour for all machines at once, or none")
    change.add_argument("--action", choices=("refuse", "warn", "stop"), help="default for a new budget: refuse")
    change.add_argument("--email", action="append", metavar="ADDRESS", help="who gets alerts; may be repeated")
    change.add_argument("--webhook", metavar="URL", help="a Slack-compatible webhook for alerts")
    add_command(commands, "list", _list, "show where each budget stands")


def _set(args: Namespace) -> None:
    given = {name: getattr(args, name) for name in ("team", "experiment", "monthly", "hourly", "action", "webhook")}
    changes = {name: value for name, value in given.items() if value is not None}
    changes |= {name: None for name in ("monthly", "hourly") if changes.get(name) == "none"}
    budget = spend.set_budget(**changes, emails=args.email)
    output.show(budget, _table([budget]))


def _list(args: Namespace) -> None:
    found = spend.list_budgets()
    output.show(found, _table(found) if found else "No budgets. Try `skyfare budgets set --team NAME --monthly 1000`.")


def _remove(args: Namespace) -> None:
    connection.delete("budgets/", team=args.team, experiment=args.experiment)
    output.show({"removed": True}, "The budget is removed.")


def _table(found: list[dict[str, Any]]) -> str:
    columns = {"MONTHLY": "monthly", "BILLED": "billed", "NOT YET BILLED": "unbilled", "FORECAST": "forecast"}
    columns |= {"HOURLY": "hourly", "IN USE": "burn"}
    rows = [[b["team"], b["experiment"], *(money(b[name]) for name in columns.values()), b["action"]] for b in found]
    notes = ["The spend is simulated."] * any(budget["simulated"] for budget in found)
    for budget in found:
        name = ", ".join(filter(None, [budget["team"], budget["experiment"]]))
        notes += [f"{name} is used up."] * budget["used_up"]
        notes += [f"{name} is shared with other teams. The spend shown is your teams' part."] * budget["own_part"]
        for currency, amount in budget["unconverted"].items():
            notes.append(
                f"{name} was billed {money(amount, currency)}, which has no rate. What accrued counts instead."
            )
        if budget["internal"] is not None:
            notes.append(f"{name} also has {money(budget['internal'])} internal, which a budget does not count.")
        if Decimal(budget["allocated"]):
            notes.append(f"Of what {name} was billed, {money(budget['allocated'])} is allocated from invoices.")
    return "\n".join([output.table(["TEAM", "EXPERIMENT", *columns, "ACTION"], rows), *notes])
