import os
import re
from datetime import UTC, datetime
from functools import cached_property
from typing import Annotated, Any, Self

from pydantic import AfterValidator, BeforeValidator, Field, PlainSerializer, PlainValidator, model_validator

from skyfare.errors import BadInput
from skyfare.spec import units
from skyfare.spec.base import Duration, Part, Text, parsed_by, refuse
from skyfare.spec.documents import Documents
from skyfare.spec.keep import Keep
from skyfare.spec.metrics import Patterns, is_credential
from skyfare.spec.mounts import WORKDIR, Dataset, GitWorkdir, Mount
from skyfare.spec.resources import Candidate, Money, Name, Resources
from skyfare.spec.secrecy import hiding
from skyfare.spec.service import Service
from skyfare.spec.size import Allowance
from skyfare.spec.speeds import Speeds

VARIABLE = re.compile(r"\$(?:\{([A-Za-z_]\w*)\}|([A-Za-z_]\w*))")
EXPANDED = ("file_mounts", "service", "workdir", "dataset")


def check_name(name: str) -> str:
    if not re.fullmatch(r"[A-Za-z0-9](?:[A-Za-z0-9_.-]{0,61}[A-Za-z0-9])?", name):
        raise ValueError("A name has up to 63 letters, digits, `_`, `.` and `-`, with a letter or digit at each end.")
    return name


def parameters_of(envs: dict[str, str | None]) -> dict[str, str]:
    """For many stored runs, call this on each document's `envs`: it is much quicker than building their tasks."""
    return {name: value for name, value in envs.items() if value is not None and not is_credential(name)}


def _variable(name: str) -> str:
    if not re.fullmatch(r"[A-Za-z_][A-Za-z0-9_]*", name):
        raise ValueError("A variable's name has letters, digits and `_`, and does not start with a digit.")
    return name


def _secrets(value: Any) -> Any:
    return {str(name).removeprefix("secrets:"): None for name in value} if isinstance(value, list) else value


def _script(value: Any) -> Any:
    if isinstance(value, list | dict):
        raise ValueError("Write one script: put `|` after the colon, and the commands on indented lines below.")
    return value


def _workdir(value: Any) -> str | GitWorkdir | None:
    if isinstance(value, dict | GitWorkdir):
        return GitWorkdir.model_validate(value)
    if value is not None and (not isinstance(value, str | os.PathLike) or "\0" in str(value)):
        raise ValueError("Write a local folder, or `url:` and `ref:` for a git repository.")
    return None if value is None else str(value)


Variables = dict[Annotated[str, AfterValidator(_variable)], Text | None]
Script = Annotated[Text | None, BeforeValidator(_script)]
Workdir = Annotated[
    str | GitWorkdir | None,
    PlainValidator(_workdir, json_schema_input_type=str | GitWorkdir | None),
    PlainSerializer(lambda value: value.to_document() if isinstance(value, GitWorkdir) else value),
]


class Limits(Part):
    """For the whole job, all nodes together, in USD."""

    max_price_per_hour: Money | None = None
    max_cost: Money | None = None
    max_duration: Duration | None = None
    max_idle: Duration | None = None  # of idle GPUs, or of a step that stands still


class Task(Part):
    """What to run and what it needs. The fields are the top-level keys of a task file."""

    ELSEWHERE = {
        **dict.fromkeys([*Resources.model_fields, "gpus"], " It belongs under `resources`."),
        **dict.fromkeys(Limits.model_fields, " It belongs under `limits`."),
        "experimental": " SkyPilot has retired it. Remove it.",
    }

    name: Annotated[Text, AfterValidator(check_name)] | None = None
    resources: Resources = Field(default_factory=lambda: Resources())
    num_nodes: int = Field(1, ge=1, le=1024)
    workdir: Workdir = None
    file_mounts: dict[Text, Mount] = {}
    envs: Variables = {}  # None is a value still to be given
    secrets: Annotated[Variables, BeforeValidator(_secrets)] = Field({}, repr=False)
    setup: Script = None
    run: Script = None
    service: Service | None = None

    account: Name | None = None  # a connected account's name
    team: Name | None = None
    experiment: Name | None = None
    model_family: Name | None = None
    dataset: Dataset | None = None
    fallback: Name | None = None
    limits: Limits = Field(default_factory=lambda: Limits())
    metrics: Patterns = {}  # by name, each with one group
    keep: Keep = None
    keep_failed: Duration | None = None  # how long a failed run keeps its machines, for debugging
    expected_duration: Duration | None = None
    speeds: Speeds = {}  # by GPU. `expected_duration` is the time at speed 1
    deadline: Annotated[Text, parsed_by(lambda text: units.moment(text, datetime.now(UTC)))] | None = None

    # Read so that they get a plain answer: see skyfare.spec.review.
    config: Any = None
    pool: Any = None
    volumes: Any = None
    managed_secrets: Any = None
    event_callback: Any = None
    api_server_access: Any = None
    inputs: Any = None
    outputs: Any = None

    @model_validator(mode="after")
    def _check_together(self) -> Self:
        for name in self.envs.keys() & self.secrets.keys():
            refuse("This is in `secrets` too. Keep one of the two.", "envs", name)
        for destination in self.file_mounts:
            if not destination.startswith(("/", "~/", "$")) or ".." in destination.split("/"):
                refuse("A destination starts with / or ~/ and has no `..` in it.", "file_mounts", destination)
            if self.workdir and destination.rstrip("/") == WORKDIR:
                refuse("The workdir goes here. Mount this somewhere else.", "file_mounts", destination)
        return self

    @classmethod
    def from_document(cls, document: Any) -> Self:
        Allowance().spend_on(document)
        return super().from_document(document)

    @classmethod
    def from_yaml(cls, path: str | os.PathLike[str]) -> "Task":
        """Read a file that holds one task."""
        file = Documents.read(path)
        file.require_one()
        with file.blamed():
            return cls.from_document(file.documents[0])

    @cached_property
    def candidates(self) -> list[Candidate]:
        return self.resources.candidates()

    @property
    def parameters(self) -> dict[str, str]:
        return parameters_of(self.as_written.envs)

    def __setattr__(self, name: str, value: Any) -> None:
        """An assignment is checked as a file would be."""
        checked = Task(**{**self.to_document(), name: value})
        super().__setattr__(name, getattr(checked, name))
        self.__dict__.pop("candidates", None)

    def to_document(self) -> dict[str, Any]:
        changed_in_place = self.model_dump(mode="json", include={"envs", "secrets"}, exclude_defaults=True)
        return {**super().to_document(), **changed_in_place}

    def overridden(self, **changes: Any) -> "Task":
        """A copy with these fields replaced. A mapping for `envs`, `secrets`, `limits` or `resources` is merged in."""
        document = self.to_document()
        for key, value in changes.items():
            if key == "resources" and isinstance(value, dict):
                try:
                    value = self.resources.overridden(**value)
                except BadInput as error:
                    raise BadInput(f"resources.{error}", code=error.code, field=f"resources.{error.field}") from None
            elif key in ("envs", "secrets", "limits") and isinstance(value, dict):
                value = {**document.get(key, {}), **value}
            document[key] = value
        # A value given for a name keeps the side that the task put it on; `--secret` makes it a secret.
        envs, secrets = dict(document.get("envs") or {}), dict(document.get("secrets") or {})
        for name in envs.keys() & secrets.keys():
            value = envs.pop(name)
            if name not in (changes.get("secrets") or {}):
                secrets[name] = value
            document.update(envs=envs, secrets=secrets)
        return Task(**document)

    def expanded(self) -> "Task":
        """A copy with `$NAME` filled in from envs and secrets, where SkyPilot does that. Unknown names stay."""

        allowance = Allowance()

        def expand(value: Any, field: str) -> Any:
            if isinstance(value, dict):
                return {expand(key, field): expand(item, field) for key, item in value.items()}
            if isinstance(value, list):
                return [expand(item, field) for item in value]
            return self.filled(value, field, allowance) if isinstance(value, str) else value

        with hiding(self.secrets_in_paths):
            written = self.to_document()
            copy = Task(**{key: expand(item, key) if key in EXPANDED else item for key, item in written.items()})
        copy.__dict__["_written"] = self.as_written
        return copy

    def filled(self, text: str, field: str = "", allowance: Allowance | None = None) -> str:
        left = allowance or Allowance()

        def value(match: re.Match[str]) -> str:
            found = self.secrets.get(name := match[1] or match[2], self.envs.get(name))
            left.spend_on_text(found or "", field)
            return match[0] if found is None else found

        return VARIABLE.sub(value, text)

    @property
    def as_written(self) -> "Task":
        """Before it was expanded."""
        written: Task = self.__dict__.get("_written", self)
        return written

    def secrets_in(self, text: str) -> list[str]:
        return [name for match in VARIABLE.finditer(text) if (name := match[1] or match[2]) in self.secrets]

    @property
    def secrets_in_paths(self) -> dict[str, str]:
        """Those that `expanded` fills in, and that a message could therefore quote."""
        paths = str(self.as_written.model_dump(include=set(EXPANDED))) if self.secrets else ""
        return {name: value for name in self.secrets_in(paths) if (value := self.secrets[name])}

    def without_secrets(self) -> dict[str, Any]:
        """The document, safe to store and show."""
        return {**self.to_document(), **({"secrets": dict.fromkeys(self.secrets)} if self.secrets else {})}
