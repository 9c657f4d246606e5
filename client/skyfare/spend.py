"""Bills, budgets and labels in the Python API. Each returns what its command prints with --json."""

from pathlib import Path
from typing import Any
from urllib.parse import quote

from skyfare import bills, connection


def import_bills(*paths: str | Path, **options: Any) -> dict[str, Any]:
    """Imports one delivery and waits for it. The options are those of `skyfare bills import`."""
    return bills.wait(
        connection.server(patience=60), bills.upload(connection.server(), paths, **options), lambda _: None
    )


def list_bills() -> dict[str, Any]:
    listed = {"bills": list(connection.pages("bills/")), "exports": list(connection.pages("bills/exports/"))}
    return connection.get("bills/totals/") | listed


def set_budget(*, team: str = "", experiment: str = "", **changes: Any) -> dict[str, Any]:
    """Changes only what is given: monthly, hourly, action, emails and webhook. None takes a limit away."""
    given = {name: None if value is None else str(value) for name, value in changes.items()}
    return connection.post("budgets/", {"team": team, "experiment": experiment, **given})


def list_budgets() -> list[dict[str, Any]]:
    return list(connection.pages("budgets/"))


def relabel(run: str, **labels: str) -> dict[str, Any]:
    """Gives a run another team, experiment or model_family."""
    return connection.post(f"runs/{quote(run, safe='')}/labels/", labels)
