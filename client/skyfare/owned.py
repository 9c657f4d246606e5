"""One's own machines in the Python API: who may use them, and who did."""

from collections.abc import Sequence
from datetime import date
from types import EllipsisType
from typing import Any

from skyfare import connection


def owned_usage(
    by: str = "team",
    *,
    month: str | None = None,
    since: date | str | None = None,
    until: date | str | None = None,
    simulated: bool | None = None,
) -> dict[str, Any]:
    """The capacity, its use by `machines`, `rows` and `days`, and what those hours would have cost in a cloud."""
    return connection.get("owned/", by=by, month=month, since=since, until=until, simulated=simulated)


def account_teams(account: str, teams: str | Sequence[str] | EllipsisType | None = ...) -> dict[str, Any]:
    """The teams that may use an account's machines. A list replaces them, and None opens it to every team."""
    path = f"clouds/{connection.segment(account)}/teams/"
    if teams is ...:
        return connection.get(path)
    return connection.post(path, {"teams": [teams] if isinstance(teams, str) else teams})
