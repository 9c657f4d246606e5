"""A cluster's settings. Each is stored as it was written, and read by a function here."""

import re
from collections.abc import Mapping
from contextlib import suppress
from decimal import Decimal, InvalidOperation
from typing import Annotated, Any, NamedTuple

import yaml
from pydantic import AfterValidator, BeforeValidator, Field

from providers.settings import COMMAS, LONG, Settings, Text, like, refusal
from skyfare import gpus
from skyfare.clouds.kubernetes.config import OWN_FOLDERS
from skyfare.spec.base import parsed_by

CPU = "CPU"  # the shape that has no GPU
NAME = r"[a-z0-9]([a-z0-9.-]{0,251}[a-z0-9])?"
LABEL_VALUE = r"([A-Za-z0-9]([A-Za-z0-9_.-]{0,61}[A-Za-z0-9])?)?"
LABEL_KEY = rf"({NAME}/)?{LABEL_VALUE[:-1]}"
TAINT = rf"(?P<key>{LABEL_KEY})(=(?P<value>{LABEL_VALUE}))?(:(?P<effect>NoSchedule|PreferNoSchedule|NoExecute))?"
DECIDED = {
    "image": "Use the `images` setting",
    "terminationGracePeriodSeconds": "Use the `notice_seconds` setting",
    **dict.fromkeys(("command", "args", "restartPolicy"), ""),
}
POOL = "gpus=L4:4 cpus=48 memory=192 nodes=10 LABEL=VALUE"


class Pool(NamedTuple):
    """Nodes that Skyfare cannot see, because an autoscaler has yet to make them or it may not list any."""

    gpu: str
    gpus: int  # in each node
    cpus: float
    memory_gb: float
    nodes: int  # at most
    labels: dict[str, str]


def pools(text: str) -> list[Pool]:
    return [_pool(line) for line in re.split("[\n;]", text) if line.strip()]


def _pool(line: str) -> Pool:
    try:
        given = dict(each.split("=") for each in line.split())
        gpu, _, count = given.pop("gpus", ":0").partition(":")
        sizes = float(given.pop("cpus")), float(given.pop("memory")), int(given.pop("nodes"))
        if not all(0 < each < 10**6 for each in sizes) or not bool(gpu) <= int(count or 1) <= 64 * bool(gpu):
            raise ValueError
    except (ValueError, KeyError):
        raise ValueError(f"Write each pool on a line like {POOL}, not {line.strip()}") from None
    for key, value in given.items():
        if not re.fullmatch(LABEL_KEY, key) or not re.fullmatch(LABEL_VALUE, value):
            raise ValueError(f"{key}={value} is not a label")
    return Pool(gpu and _known_gpu(gpu), int(count or 1), *sizes, given)


def _known_gpu(written: str) -> str:
    if name := gpus.known_name(written):
        return name
    raise ValueError(f"There is no GPU {written}. The nearest known ones: {', '.join(gpus.nearest_names(written))}")


def _offered(written: str) -> str:
    """Slices and shares of a GPU go by the names that `skyfare offers` shows."""
    if written.upper() == CPU:
        return CPU
    return written if re.search("mig-|-shared$", written, re.IGNORECASE) else _known_gpu(written)


def _pairs(value: Any) -> Any:
    listed = value.replace(",", " ").split() if isinstance(value, str) else value
    if not isinstance(listed, list):
        return value
    for each in listed:
        if "=" not in str(each):
            raise ValueError(f"Write KEY=VALUE, not {each}")
    return dict(str(each).split("=", 1) for each in listed)


def _rate(written: str) -> str:
    with suppress(InvalidOperation):
        if 0 <= Decimal(written) <= 100:
            return written
    raise ValueError(f"Write a rate in USD from 0 to 100, like 1.50, not {written}")


def _mount_path(path: str) -> str:
    if not path.startswith("/") or path == "/" or path.startswith(OWN_FOLDERS):
        raise ValueError(f"Write PATH=CLAIM with a path like /data, outside {' and '.join(OWN_FOLDERS)}, not {path}")
    return path


def part_of_a_pod(text: str) -> dict[str, Any]:
    try:
        pod = yaml.safe_load(text) or {}
    except yaml.YAMLError:
        raise ValueError("This is not YAML") from None
    shaped = isinstance(pod, dict) and pod.keys() <= {"metadata", "spec"}
    if not shaped or not all(isinstance(each, dict) for each in pod.values()):
        raise ValueError("Write part of a pod, with `metadata` or `spec` at the top")
    spec = pod.get("spec", {})
    for key in ("containers", "tolerations", "volumes", "imagePullSecrets"):
        if not isinstance(items := spec.get(key, []), list) or not all(isinstance(each, dict) for each in items):
            raise ValueError(f"`spec.{key}` is a list, with `- ` before each item")
    if not isinstance(spec.get("nodeSelector", {}), dict):
        raise ValueError("`spec.nodeSelector` has `label: value` lines")
    for key in sorted(DECIDED.keys() & {*spec, *(spec.get("containers") or [{}])[0]}):
        raise ValueError(f"Skyfare sets `{key}` itself. {DECIDED[key] or 'Leave it out'}")
    return dict(pod)


def tolerations(settings: Mapping[str, Any]) -> list[dict[str, str]]:
    found = [match.groupdict() for each in settings.get("tolerations", ()) if (match := re.fullmatch(TAINT, each))]
    return [
        {key: value for key, value in each.items() if value} | {"operator": "Equal" if each["value"] else "Exists"}
        for each in found
    ]


PAIRS = BeforeValidator(_pairs)
AS_YAML = BeforeValidator(lambda value: yaml.safe_dump(value) if isinstance(value, dict) else value)
Label = Annotated[str, like(LABEL_KEY, "a label, such as example.com/pool")]
Claim = Annotated[str, like(f"{NAME}(:ro)?", "CLAIM or CLAIM:ro")]
Rates = dict[Annotated[str, AfterValidator(_offered)], Annotated[str, AfterValidator(_rate)]]
ImageFor = Annotated[str, AfterValidator(lambda key: key if key == "default" else _offered(key))]


class KubernetesSettings(Settings):
    regions: Annotated[list[Text], COMMAS] | None = None
    rates: Annotated[Rates, PAIRS] | None = Field(
        None, description="GPU=X, in USD for an hour of one GPU, or CPU=X for a pod with none. Empty means free."
    )
    node_selector: Annotated[dict[Label, Annotated[str, like(LABEL_VALUE, "a label's value")]], PAIRS] | None = Field(
        None, description="LABEL=VALUE. Only nodes with all of these are used."
    )
    tolerations: (
        Annotated[list[Annotated[str, like(TAINT, "KEY, KEY=VALUE or KEY=VALUE:NoSchedule")]], COMMAS] | None
    ) = Field(None, description="Taints that pods may ignore, like dedicated=ml:NoSchedule.")
    pull_secrets: Annotated[list[Annotated[str, like(NAME, "a Secret's name")]], COMMAS] | None = Field(
        None, description="Secrets in the namespace, for private images."
    )
    volumes: Annotated[dict[Annotated[str, AfterValidator(_mount_path)], Claim], PAIRS] | None = Field(
        None, description="PATH=CLAIM or PATH=CLAIM:ro, for volume claims that every pod mounts."
    )
    task_volumes: Annotated[list[Claim], COMMAS] | None = Field(
        None, description="CLAIM or CLAIM:ro, for volume claims that a task's `pod_config` may mount."
    )
    images: Annotated[dict[ImageFor, Text], PAIRS] | None = Field(
        None, description="GPU=IMAGE or default=IMAGE, for tasks that name no image."
    )
    node_pools: Annotated[str, parsed_by(pools)] | None = Field(
        None, description=f"Nodes that an autoscaler can add, a pool to a line: {POOL}.", json_schema_extra=LONG
    )
    wait_seconds: int | None = Field(
        None, ge=0, le=86400, description="How long a pod may wait for a node. Empty lets Skyfare judge."
    )
    notice_seconds: int | None = Field(
        None, ge=10, le=3600, description="The pods' grace period, in which an evicted job saves. Empty means 120."
    )
    pod_config: Annotated[str, AS_YAML, parsed_by(part_of_a_pod)] | None = Field(
        None, description="YAML that is laid over every pod, from `metadata` or `spec` down.", json_schema_extra=LONG
    )

    def check_together(self) -> None:
        if self.regions:
            raise refusal("regions", "An account is one context. Choose it with --context, and leave this out.")
