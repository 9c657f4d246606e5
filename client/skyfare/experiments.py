"""Experiments from Python: read one, wait for it, or cancel it."""

import time
from collections.abc import Callable
from typing import Any

from skyfare import connection
from skyfare.api import _PATIENCE, _SETTLE_SECONDS


def segment(name: str) -> str:
    """A name as one part of an address.

    What a route cannot hold is encoded twice: a slash, a line break, and a name of only dots, which browsers drop.
    """
    once = name.replace("%", "%25").replace("/", "%2F").replace("\n", "%0A")
    return connection.segment(once if once.strip(".") else once.replace(".", "%2E"))


def _path(name: str) -> str:
    return f"experiments/{segment(name or ' ')}/"


def experiment(
    name: str, *, team: str | None = None, metric: str | None = None, direction: str | None = None
) -> dict[str, Any]:
    """Its runs with their parameters and metrics, the best of them, and its cost. `direction` is "min" or "max"."""
    return connection.get(_path(name), team=team, metric=metric, direction=direction)


def list_experiments(*, team: str | None = None) -> list[dict[str, Any]]:
    """The one with the newest run first."""
    return list(connection.pages("experiments/", team=team))


def as_csv(name: str, team: str | None = None) -> bytes:
    return connection.server().send("GET", connection.API + _path(name), team=team, export="csv").body


def progress(name: str, team: str | None = None, patience: float = 0) -> dict[str, Any]:
    """Only counts, so it is cheap to ask for often."""
    return connection.server(patience).call("GET", f"{connection.API}{_path(name)}progress/", team=team)


def wait_experiment(
    name: str,
    *,
    team: str | None = None,
    timeout: float | None = None,
    on_change: Callable[[dict[str, int]], None] | None = None,
) -> dict[str, Any]:
    """Until all its jobs have ended, and briefly for their machines to go. Raises TimeoutError if they have not.

    `on_change` is told each new count of its jobs by state.
    """
    give_up = float("inf") if timeout is None else time.monotonic() + timeout
    settle, pause, counts = float("inf"), 0.05, None
    while True:
        patience = min(_PATIENCE, max(0, round(give_up - time.monotonic(), 0)))
        seen = progress(name, team, patience)
        team, ended, now = seen["team"], seen["state"] != "running", time.monotonic()
        if on_change and not ended and counts != seen["counts"]:
            on_change(counts := seen["counts"])
        settle = min(settle, now + _SETTLE_SECONDS) if ended else float("inf")
        if ended and (seen["settled"] or now >= min(settle, give_up)):
            whole = connection.server(patience).call("GET", connection.API + _path(name), team=team)
            if whole["state"] != "running":  # or a run has been retried this moment
                return whole
        if now >= give_up:
            raise TimeoutError(f"{name} is still running")
        pause = min(pause * 1.1, 0.25 if ended else 3)
        time.sleep(min(pause, give_up - now))


def cancel_experiment(name: str, *, team: str | None = None) -> dict[str, Any]:
    """Cancels its jobs that are under way. Its clusters and services are left as they are."""
    return connection.post(f"{_path(name)}cancel/", {"team": team} if team else {})
