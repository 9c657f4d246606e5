"""Sweeps from Python: quote one, submit it, or retry an experiment's failed runs."""

from __future__ import annotations

import os
from collections.abc import Iterable, Mapping, Sequence
from typing import TYPE_CHECKING, Any

from skyfare import api, connection
from skyfare.errors import BadInput
from skyfare.experiments import segment
from skyfare.spec import Task, grids, review
from skyfare.spec.base import Part, did_you_mean
from skyfare.spec.sweeps import Options, blaming_setting, changes_for, grouped

if TYPE_CHECKING:
    from skyfare.api import Amount

RESEND_SECONDS = 60  # the key makes that safe


class Request:
    """A sweep that has passed the checks that need no server."""

    def __init__(
        self,
        task: Task,
        changes: Iterable[dict[str, Any]] | None = None,
        *,
        experiment: str | None = None,
        grid: Mapping[str, Iterable[Any]] | None = None,
        settings: Sequence[Mapping[str, Any]] | str | os.PathLike[str] | None = None,
        cloud: str | None = None,
        sandbox: bool = False,
        resume_from: api.Run | str | None = None,
        **options: Any,
    ) -> None:
        for name in options.keys() - Options.model_fields.keys():
            raise BadInput(f"A sweep takes no {name}.{did_you_mean(name, Options.model_fields)}", field=name)
        if not isinstance(task, Task):
            raise BadInput("A sweep takes one Task, and cannot sweep a pipeline.", field="task")
        task = task.overridden(experiment=experiment) if experiment else task
        if changes is None:
            rows = grids.read_settings(settings) if isinstance(settings, str | os.PathLike) else settings
            changes = changes_for(task, grid, rows)
        elif grid or settings:
            raise BadInput("Give either changes, or `grid` and `settings`.", field="changes")
        task, changes = _replacing(task, list(changes))
        self.changes = [{key: _plain(each[key]) for key in each if key != "experiment"} for each in changes]
        self.groups = grouped(task, self.changes)
        self.body = api.asked(task, cloud, sandbox, resume_from) | Options.given(options).to_document()
        self.body["changes"] = self.changes
        for group in self.groups:
            with blaming_setting(group.label * (len(self.groups) > 1)):
                for problem in review.missing_paths(group.task):
                    raise problem

    def quote(self) -> dict[str, Any]:
        return connection.post("sweeps/quotes/", self.body)

    def submit(self, quote: dict[str, Any] | None = None) -> dict[str, Any]:
        """Returns the experiment."""
        from skyfare.uploads import upload

        paths = [tuple(review.local_sources(group.task)) for group in self.groups]
        if any(paths) and not quote:
            self.quote()  # so that nothing is uploaded for a sweep that will be refused
        tasks = dict(zip(paths, (group.task for group in self.groups), strict=True))
        sent = {key: upload(task) for key, task in tasks.items()}
        by_place = {place: sent[key] for key, group in zip(paths, self.groups, strict=True) for place in group.envs}
        files = {"uploads": [by_place[at] for at in sorted(by_place)]} if len(sent) > 1 else {"upload": by_place[0]}
        body = {**self.body, **files, "confirmation": quote and quote.get("confirmation")}
        return connection.server(RESEND_SECONDS).call("POST", f"{connection.API}sweeps/", body, headers=api._once())


def _replacing(task: Task, changes: list[dict[str, Any]]) -> tuple[Task, list[dict[str, Any]]]:
    """A `Resources` replaces the task's, where a dict is merged in. JSON has only dicts, so each run gets all of it."""
    for key in ("resources", "limits"):
        if any(isinstance(each.get(key), Part) for each in changes):
            owns = (task.overridden(**{key: each[key]}) if key in each else task for each in changes)
            changes = [{**each, key: getattr(own, key)} for each, own in zip(changes, owns, strict=True)]
            task = task.overridden(**{key: type(getattr(task, key))()})
    return task, changes


def _plain(value: Any) -> Any:
    """As JSON can hold it."""
    if isinstance(value, Part):
        return value.to_document()
    if isinstance(value, Mapping):
        return {key: _plain(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [_plain(item) for item in value]
    return value if isinstance(value, str | int | float | None) else str(value)


def quote_sweep(task: Task, changes: Iterable[dict[str, Any]] | None = None, **how: Any) -> dict[str, Any]:
    """What `sweep` would do now, given the same."""
    return Request(task, changes, **how).quote()


def sweep(
    task: Task, changes: Iterable[dict[str, Any]] | None = None, *, quote: dict[str, Any] | None = None, **how: Any
) -> list[api.Run]:
    """Submit a run for each setting, all or none, and return them at once. The server sees them through.

    The settings are a `grid` of the values of `envs`, `settings` as a list of `envs` or the path of a CSV, or `changes`
    as `Task.overridden` takes them. It also takes `experiment`, `max_parallel`, `max_cost`, `minimize` or `maximize`,
    `halve_from`, `halving_factor`, and `cloud`, `sandbox`, `resume_from` and `quote` as `launch` does.
    """
    request = Request(task, changes, **how)
    if not request.changes:
        return []
    experiment = request.submit(quote)
    by_name = {run["name"]: run for run in experiment["runs"]}
    return [api.Run(by_name[name]) for name in experiment["submitted"]]


def retry_experiment(
    name: str, *, team: str | None = None, max_cost: Amount = None, max_parallel: int | str | None = None
) -> dict[str, Any]:
    """Retry its failed runs. Limits that are given replace those of its sweep. Returns the experiment."""
    limits = Options.given({"max_cost": max_cost, "max_parallel": max_parallel}).to_document()
    return connection.post(f"experiments/{segment(name or ' ')}/retry/", limits | ({"team": team} if team else {}))
