"""A sweep's settings and options. The client and the server check them with the same code."""

import itertools
import json
import math
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from typing import Annotated, Any, Self

from pydantic import Field, model_validator

from skyfare.errors import BadInput, SkyfareError
from skyfare.points import LONGEST_NAME
from skyfare.spec import review
from skyfare.spec.base import Part, Text, did_you_mean, refuse
from skyfare.spec.files import TaskFile
from skyfare.spec.metrics import is_credential
from skyfare.spec.resources import Money
from skyfare.spec.task import EXPANDED, VARIABLE, Task

MOST_RUNS = 2000
MOST_BYTES = 50 * 2**20  # each run stores its own task
Setting = dict[str, str]
Metric = Annotated[Text, Field(min_length=1, max_length=LONGEST_NAME)]


class Options(Part):
    """They hold for a whole sweep."""

    max_parallel: int | None = Field(None, ge=1, le=10**6)
    max_cost: Money | None = None
    minimize: Metric | None = None
    maximize: Metric | None = None
    halve_from: int | None = Field(None, ge=1, le=10**15)
    halving_factor: int | None = Field(None, ge=2, le=100)

    @model_validator(mode="after")
    def _check_together(self) -> Self:
        if self.minimize and self.maximize:
            refuse("A sweep has one goal. Keep either this or `minimize`.", "maximize")
        if self.halve_from and not self.metric:
            refuse("Halving compares runs by a metric. Name it with --minimize or --maximize.", "halve_from")
        if self.halving_factor and not self.halve_from:
            refuse("Halving needs the step of its first comparison. Give it with --halve-from.", "halving_factor")
        return self

    @classmethod
    def given(cls, values: Mapping[str, Any]) -> Self:
        """From those of the values that are options."""
        try:
            return cls(**{name: values[name] for name in cls.model_fields if values.get(name) is not None})
        except BadInput as error:  # it is not the task file's fault
            raise BadInput(error.message, field=error.field) from None

    @property
    def metric(self) -> str:
        return self.minimize or self.maximize or ""


@dataclass
class Group:
    """Runs that need the same machines and files, and so share a quote. They differ only in `envs`."""

    task: Task  # that of the first
    label: str  # what sets the first apart
    envs: dict[int, dict[str, str | None]] = field(default_factory=dict)  # by the run's place in the sweep, from 0


def changes_for(
    task: Task, grid: Mapping[str, Iterable[Any]] | None, rows: Sequence[Mapping[str, Any]] | None
) -> list[dict[str, Any]]:
    """Each row with each combination of the grid's values, as `Task.overridden` takes them. The last key is fastest."""
    axes = {key: _values(key, values) for key, values in (grid or {}).items()}
    if rows is not None and not rows:
        raise BadInput("settings: There are none. Give one for each run.", field="settings")
    if not (axes or rows):
        raise BadInput("There is nothing to sweep. Give --grid NAME=VALUE,VALUE or --settings FILE.", field="grid")
    sizes = [len(each) for each in (rows or (), *axes.values()) if each]
    require_few(math.prod(sizes), " × ".join(map(str, sizes)) if len(sizes) > 1 else "")
    listed = [_as_text(row, "settings") for row in rows] if rows else [{}]
    columns = list(dict.fromkeys(key for row in listed for key in row))
    _check_keys(task, axes, "grid")
    _check_keys(task, columns, "settings")
    for key in (key for key in columns if key in axes):
        raise BadInput(f"grid: {key} is in the settings too. Keep one of the two.", field="grid")
    _refuse_twins([{**task.envs, **row} for row in listed])
    combinations = [dict(zip(axes, values, strict=True)) for values in itertools.product(*axes.values())]
    return [{"envs": row | combination} for row in listed for combination in combinations]


def require_few(runs: int, product: str = "") -> None:
    if runs > MOST_RUNS:
        count = f"{runs:,}" if runs < 10**30 else f"over {10**30:.0e}"
        raise BadInput(
            f"This sweep has {count} runs{product and f' ({product[:200]})'}, and one may have {MOST_RUNS:,}. "
            "Give fewer values, or split it into several sweeps.",
            code="too_many_runs",
            field="grid",
        )


def _values(key: str, values: Iterable[Any]) -> list[str]:
    if isinstance(values, str | Mapping) or not isinstance(values, Iterable):
        raise BadInput(f"grid: Give a list of values for {key}.", field="grid")
    require_few(len(listed := list(values)))
    if not listed:
        raise BadInput(f"grid: {key} has no values. Give at least one.", field="grid")
    texts: list[str] = []
    for value in listed:
        if (text := _as_text({key: value}, "grid")[key]) in texts:
            message = f"{key} has the value {text[:60]} twice. To repeat a setting, sweep a seed as well."
            raise BadInput(f"grid: {message}", field="grid")
        texts.append(text)
    return texts


def _as_text(setting: Mapping[str, Any], source: str) -> Setting:
    try:
        envs = Task(envs=setting).envs
    except BadInput as error:
        raise BadInput(f"{source}: {error.message.removeprefix('envs.')}", field=source) from None
    for key in (key for key, value in envs.items() if value is None):
        raise BadInput(f'{source}: {key} has a null for a value. For an empty one, write "".', field=source)
    return {key: value or "" for key, value in envs.items()}


def _check_keys(task: Task, keys: Iterable[str], source: str) -> None:
    """A misspelt key would buy many runs that all do the same."""
    known = {name.lower(): name for name in task.envs}
    used = _variables_in(task.model_dump(include={"run", "setup", *EXPANDED}))
    for key in keys:
        if key in task.secrets:
            message = f"{key} is a secret, and a sweep's values are shown with its runs. Sweep one of the `envs`."
            raise BadInput(f"{source}: {message}", field=source)
        if is_credential(key):
            message = f"{key} is named like a credential, so no table would show its values. Rename it, if it is none."
            raise BadInput(f"{source}: {message}", field=source)
        if key not in task.envs and key not in used:
            near = did_you_mean(key, known).partition("`")[2].partition("`")[0]
            hint = f" Did you mean `{known[near]}`?" if near else ""
            has = f"They are {', '.join(list(task.envs)[:30])}." if task.envs else "It has none."
            raise BadInput(
                f"{source}: {key} is not among the task's `envs`, so its runs might all do the same.{hint} {has} "
                f"If the job does read {key}, add it to them.",
                code="unknown_key",
                field=source,
            )


def _refuse_twins(settings: Sequence[Mapping[str, str | None]]) -> None:
    first: dict[frozenset[Any], int] = {}
    for number, setting in enumerate(settings, 1):
        if (earlier := first.setdefault(frozenset(setting.items()), number)) != number:
            message = f"Settings {earlier} and {number} are the same. To repeat a setting, sweep a seed as well."
            raise BadInput(f"settings: {message}", field="settings")


def _variables_in(fields: Any) -> set[str]:
    return {match[1] or match[2] for match in VARIABLE.finditer(str(fields))}


def grouped(task: Task, changes: Sequence[Mapping[str, Any]]) -> list[Group]:
    """Checks each run's variables. Whatever else could be wrong with a run is wrong with its group's task too."""
    require_few(len(changes))
    if (size := len(json.dumps(task.without_secrets())) * len(changes)) > MOST_BYTES:
        sizes = f"{len(changes):,} copies of this task take {size // 2**20:,} MB, and may take {MOST_BYTES // 2**20}."
        raise BadInput(f"{sizes} Move long scripts and data to the workdir.", code="too_large")
    in_paths = sorted(_variables_in(task.model_dump(include=set(EXPANDED))))
    groups: dict[Any, Group] = {}
    for place, change in enumerate(changes):
        given = change.get("envs")
        only_envs = change.keys() == {"envs"} and isinstance(given, dict) and not given.keys() & task.secrets.keys()
        label = ", ".join(f"{key}={str(value)[:40]}" for key, value in change["envs"].items()) if only_envs else ""
        with blaming_setting(label := label or f"Run {place + 1}"):
            if only_envs:
                own = task.model_copy(update={"envs": task.envs | Task(envs=given).envs})
            else:
                # `overridden` takes the keys, and the shape of these two, on trust.
                Task.from_document({key: change[key] if key in ("envs", "secrets") else None for key in change})
                own = task.overridden(**change)
            for problem in review.bad_envs(own):
                raise problem
            if (needs := tuple(map(own.envs.get, in_paths)) if only_envs else place) not in groups:
                groups[needs] = Group(task.overridden(**change), label)
        groups[needs].envs[place] = own.envs
    return list(groups.values())


@contextmanager
def blaming_setting(label: str) -> Iterator[None]:
    """Adds the setting that an error is about."""
    try:
        yield
    except SkyfareError as error:
        error.message = f"{error.message} ({label})" if label else error.message
        error.args = (error.message,)
        raise


def only_task(file: TaskFile) -> Task:
    if len(file.tasks) > 1:
        raise BadInput(f"{file.label} is a pipeline of {len(file.tasks)} tasks, and a sweep takes one. Sweep a stage.")
    return file.tasks[0]
