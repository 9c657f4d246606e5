"""What each node needs, and the alternatives that would do."""

import math
import re
from dataclasses import dataclass
from decimal import Decimal
from typing import Annotated, Any, Literal, Self

from pydantic import BeforeValidator, Field, model_validator

from skyfare.clouds import REGISTRY, place_name
from skyfare.spec import accelerators, units
from skyfare.spec.accelerators import Accelerator
from skyfare.spec.base import Part, Text, as_list, lower, parsed_by, refuse, upper

CLOUDS = tuple(cloud.name for cloud in REGISTRY)
CLOUD_SPELLINGS = {spelling: cloud.name for cloud in REGISTRY for spelling in cloud.spellings}
NAMED_PLACES = {cloud.name for cloud in REGISTRY if cloud.named_places}
DEFAULT_DISK_GB = 256
MAX_CANDIDATES = 200
PLACE = ("cloud", "region", "zone")

Money = Annotated[Decimal, Field(gt=0, lt=10**9, decimal_places=6)]
Size = Annotated[Text, parsed_by(units.gigabytes)]
Name = Annotated[Text, Field(max_length=200)]
Accelerators = Annotated[accelerators.Written | None, BeforeValidator(accelerators.normalise)]


def port_range(text: str) -> range:
    match = re.fullmatch(r"(\d{1,5})(?:-(\d{1,5}))?", text.strip())
    if not match or not 0 < int(match[1]) <= int(match[2] or match[1]) < 65536:
        raise ValueError(f"{text!r} is not a port. Write a number up to 65535, or a range like 8000-8010.")
    return range(int(match[1]), int(match[2] or match[1]) + 1)


def _infra(text: str) -> dict[str, str | None]:
    parts = text.strip().strip("/").split("/")
    if cloud_name(parts[0]) in NAMED_PLACES:
        parts[1:] = ["/".join(parts[1:])] if parts[1:] else []
    if len(parts) > 3 or not all(parts):
        raise ValueError(f"{text!r} is not a place. Write cloud, cloud/region or cloud/region/zone, with * for any.")
    return {key: None if part == "*" else part for key, part in zip(PLACE, [*parts, "*", "*"], strict=False)}


class JobRecovery(Part):
    SHORT_FORM = "strategy"

    strategy: Annotated[Literal["EAGER_NEXT_REGION", "FAILOVER", "NONE"] | None, upper] = None
    max_restarts_on_errors: int = Field(0, ge=0, le=1000)
    recover_on_exit_codes: Annotated[list[int], as_list] = []


class Autostop(Part):
    SHORT_FORM = "idle_minutes"

    idle_minutes: float = Field(5, ge=-1, le=10**6)  # below zero turns it off
    down: bool = False
    wait_for: Annotated[Literal["jobs_and_ssh", "jobs", "none"], lower] = "jobs_and_ssh"

    @property
    def stops(self) -> bool:
        return self.idle_minutes >= 0 and not self.down

    @classmethod
    def from_short_form(cls, value: Any) -> dict[str, Any]:
        text = str(value).lower()
        if text in ("true", "yes", "false", "no"):
            return {"idle_minutes": 5 if text in ("true", "yes") else -1}
        return {"idle_minutes": units.duration(text).total_seconds() / 60 if text[-1:].isalpha() else text}


@dataclass(frozen=True)
class Candidate:
    """One kind of node that would do, with everything inherited filled in."""

    accelerator: Accelerator | None
    cloud: str | None
    region: str | None
    zone: str | None
    rank: int  # lower is preferred at any price
    resources: "Resources"

    @property
    def gpus_per_node(self) -> int:
        return math.ceil(self.accelerator.count) if self.accelerator else 0

    @property
    def disk_gb(self) -> int:
        size = self.resources.disk_size
        return math.ceil(units.gigabytes(size).value) if size else DEFAULT_DISK_GB

    def image_in(self, region: str) -> str | None:
        image = self.resources.image_id
        return {place_name(key): each for key, each in image.items()}.get(region) if isinstance(image, dict) else image

    def as_json(self) -> dict[str, Any]:
        return {
            "cloud": self.cloud,
            "region": self.region,
            "zone": self.zone,
            "accelerator": self.accelerator.name if self.accelerator else None,
            "count": self.accelerator.count if self.accelerator else 0,
            "use_spot": self.resources.use_spot,
            "cpus": self.resources.cpus,
            "memory_gb": str(units.gigabytes(self.resources.memory)) if self.resources.memory else None,
            "disk_gb": self.disk_gb,
        }


def _image(value: Any) -> Any:
    regions = isinstance(value, dict) and all(isinstance(image, str) for image in value.values())
    if not (value is None or isinstance(value, str) or regions):
        raise ValueError("Write an image, docker:IMAGE, or `region: image` lines.")
    return value


class Resources(Part):
    """What each node needs. The fields are those of `resources` in a task file."""

    RENAMED = {"gpus": "accelerators", "spot_recovery": "job_recovery"}
    ELSEWHERE = dict.fromkeys(
        ("num_nodes", "run", "setup", "envs", "workdir", "account"), " It belongs at the top level."
    )

    accelerators: Accelerators = None
    infra: Annotated[Name, parsed_by(_infra)] | None = None
    cloud: Name | None = None
    region: Name | None = None
    zone: Name | None = None
    instance_type: Name | None = None
    use_spot: bool | None = None
    cpus: Annotated[Text, parsed_by(units.count)] | None = None
    memory: Size | None = None
    disk_size: Size | None = None
    disk_tier: Annotated[Literal["low", "medium", "high", "ultra", "best"] | None, lower] = None
    network_tier: Annotated[Literal["standard", "best"] | None, lower] = None
    ports: Annotated[list[Annotated[Text, parsed_by(port_range)]], as_list] | None = None
    image_id: Annotated[str | dict[str, str] | None, BeforeValidator(_image)] = None
    labels: dict[Text, Text] | None = None
    max_hourly_cost: Money | None = None
    job_recovery: JobRecovery | None = None
    autostop: Autostop | None = None
    priority: int | None = Field(None, ge=-1000, le=1000)
    any_of: list["Resources"] | None = None
    ordered: list["Resources"] | None = None
    # Read so that they get a plain answer: see skyfare.spec.review.
    accelerator_args: Any = None
    priority_class: Any = None
    local_disk: Any = None
    volumes: Any = None
    ephemeral_storage: Any = None

    @model_validator(mode="after")
    def _check_together(self) -> Self:
        key = "ordered" if self.ordered else "any_of"
        alternatives = self.ordered or self.any_of or []
        cards = len(accelerators.each(self.accelerators))
        if self.any_of and self.ordered:
            refuse("Give `any_of` or `ordered`, not both.", "ordered")
        if cards > 1 and (self.ordered or (self.any_of and isinstance(self.accelerators, list))):
            refuse(f"Several GPUs cannot be combined with `{key}` this way. Name one in each item.", "accelerators")
        if max(cards, 1) * max(len(alternatives), 1) > MAX_CANDIDATES:
            refuse(f"A task may have {MAX_CANDIDATES} alternatives at most.")
        if self.infra and (clash := [name for name in PLACE if getattr(self, name)]):
            refuse("This cannot be combined with `infra`. Write it there, as cloud/region/zone.", clash[0])
        for index, alternative in enumerate(alternatives):
            if alternative.any_of or alternative.ordered or len(accelerators.each(alternative.accelerators)) > 1:
                refuse("Each alternative names one kind of node. Give the others items of their own.", key, index)
        return self

    def overridden(self, **changes: Any) -> "Resources":
        """A copy with these fields replaced, in every alternative too."""
        document = self._spelled_out()
        changes = Resources(**changes)._spelled_out()
        for key in ("any_of", "ordered"):
            for index, alternative in enumerate(getattr(self, key) or []):
                document[key][index] = _without(alternative._spelled_out(), changes)
        changed = {**_without(document, changes), **changes}
        if len(accelerators.each(changes.get("accelerators"))) > 1 and not any(changed.get("ordered") or []):
            changed.pop("ordered", None)
        return Resources(**changed)

    def on_cloud(self, cloud: str | None) -> "Resources":
        """A copy on this cloud, or with None on any. Data may have to stay where it is, so a region or a zone is never
        dropped, and without a new cloud it keeps its old one."""

        def moved(own: dict[str, Any], inherited: dict[str, Any]) -> dict[str, Any]:
            whole = {**inherited, **own}
            old = whole.get("cloud")
            new = cloud or (old if whole.get("region") or whole.get("zone") else None)
            leaves = old and cloud_name(old) != cloud_name(new or "") and whole.get("accelerators")
            return {**own, "cloud": new, **({"instance_type": None} if leaves and "instance_type" in whole else {})}

        outer = self._spelled_out()
        document = moved(outer, {})
        for key in ("any_of", "ordered"):
            if alternatives := getattr(self, key):
                document[key] = [moved(each._spelled_out(), outer) for each in alternatives]
        return Resources(**document)

    def _spelled_out(self) -> dict[str, Any]:
        """The document with `infra` as cloud, region and zone."""
        document = self.to_document()
        if "infra" in document:
            infra = document.pop("infra")
            document = {**_infra(infra or "*"), **{k: v for k, v in document.items() if v or k not in PLACE}}
        return document

    def candidates(self) -> list[Candidate]:
        outer = {key: value for key, value in self._spelled_out().items() if key not in ("any_of", "ordered")}
        found = []
        for place, alternative in enumerate(self.ordered or self.any_of or [Resources()]):
            document = {**outer, **alternative._spelled_out()}
            if self.labels and alternative.labels:
                document["labels"] = {**self.labels, **alternative.labels}
            merged = Resources.model_validate(document)
            cloud = cloud_name(merged.cloud) if merged.cloud else None
            region = merged.region and place_name(merged.region)
            cards: list[Accelerator | None] = [*accelerators.each(merged.accelerators)]
            for order, card in enumerate(cards or [None]):
                rank = place if self.ordered else order if isinstance(merged.accelerators, list) else 0
                found.append(Candidate(card, cloud, region, merged.zone, rank, merged))
        return found


def cloud_name(written: str) -> str:
    return CLOUD_SPELLINGS.get(written.lower(), written.lower())


def _without(document: dict[str, Any], changes: dict[str, Any]) -> dict[str, Any]:
    """Drops what is being changed and, with a change of cloud or region, what only made sense in the old one."""
    dropped = set(changes)
    old, new = document.get("cloud"), changes.get("cloud")
    if "cloud" in changes and old and cloud_name(old) != cloud_name(new or ""):
        dropped |= {"region", "zone", "instance_type"} if document.get("accelerators") else {"region", "zone"}
    if changes.get("region") and document.get("region") not in (None, changes["region"]):
        dropped.add("zone")
    return {key: value for key, value in document.items() if key not in dropped}
