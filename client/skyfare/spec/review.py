"""What is wrong with a well-formed task. `validate` reports all of it; a launch refuses what it cannot do without."""

import os
from collections.abc import Iterator
from importlib import import_module, util
from pathlib import Path

from skyfare import gpus
from skyfare.clouds import REGISTRY
from skyfare.errors import BadInput
from skyfare.spec.base import did_you_mean
from skyfare.spec.mounts import DATASET, WORKDIR, is_remote
from skyfare.spec.resources import CLOUDS, Candidate
from skyfare.spec.secrecy import masked
from skyfare.spec.task import Task

BUCKET_SCHEMES = tuple(scheme for cloud in REGISTRY for scheme in cloud.schemes)
STORES = tuple(cloud.store for cloud in REGISTRY if cloud.store)
LARGEST_VARIABLE = 2**17  # Linux's limit on NAME=value and its closing zero
ALL_VARIABLES = 2**21 - 2**18  # its usual limit on them all, less room for the node's own and for command lines
UNSUPPORTED = {
    "pool": "Skyfare has no worker pools. Remove it, or keep machines warm with a cluster.",
    "volumes": "Skyfare has no named volumes. Use `file_mounts` or the checkpoint folder.",
    "managed_secrets": "Name them under `secrets` instead.",
    "event_callback": "Skyfare runs no script on a change of state. Remove it.",
    "api_server_access": "Jobs get no access to the server. Pass SKYFARE_URL and SKYFARE_TOKEN under `secrets`.",
    "local_disk": "Skyfare cannot choose machines by local disk. Name an `instance_type` that has it.",
    "accelerator_args": "Skyfare has no TPUs. Ask for a GPU and remove it.",
}
IGNORED = {
    "inputs": "It is not used for routing. Give `dataset` instead.",
    "outputs": "It is not used for routing.",
    "priority_class": "It is not applied. Give `priority` instead.",
    "ephemeral_storage": "It is not applied. Give `disk_size` instead.",
    "network_tier": "Nodes get their cloud's standard network.",
}


def _about(field: str, message: str) -> BadInput:
    return BadInput(f"{field}: {message}", code="bad_task", field=field)


def _keyed(task: Task, messages: dict[str, str]) -> Iterator[BadInput]:
    for key, message in messages.items():
        if getattr(task, key, None) not in (None, "false", False):
            yield _about(key, message)
        elif any(getattr(candidate.resources, key, None) not in (None, "standard") for candidate in task.candidates):
            yield _about(f"resources.{key}", message)


def flaws(candidate: Candidate, task: Task) -> Iterator[BadInput]:
    """Why no offer of ours could ever answer this alternative."""
    if candidate.cloud and candidate.cloud not in CLOUDS:
        field = "resources.infra" if task.resources.infra else "resources.cloud"
        hint = did_you_mean(candidate.cloud, CLOUDS) or " Name one of those, or none."
        yield _about(field, f"Skyfare runs on {', '.join(CLOUDS)}, and not on {candidate.cloud}.{hint}")
    if candidate.accelerator and not candidate.accelerator.cards():
        name = candidate.accelerator.name
        if name.lower().startswith("tpu"):
            yield _about("resources.accelerators", "Skyfare has no TPUs. Ask for a GPU.")
        else:
            nearest = ", ".join(gpus.nearest_names(name))
            yield _about("resources.accelerators", f"Unknown GPU {name}. The nearest known ones: {nearest}.")


def usable(task: Task) -> list[tuple[int, Candidate]]:
    return [(index, each) for index, each in enumerate(task.candidates) if not any(flaws(each, task))]


def blockers(task: Task) -> Iterator[BadInput]:
    if not usable(task):
        yield from _all_flaws(task)
    yield from _keyed(task, UNSUPPORTED)
    yield from bad_envs(task)
    for name in (name for name, value in task.secrets.items() if value is None):
        yield _about(f"secrets.{name}", f"This needs a value. Give it with --secret {name}=VALUE.")
    yield from secret_destinations(task)
    secrets = task.secrets_in_paths
    for destination, mount in task.file_mounts.items():
        field, source = masked(f"file_mounts.{destination}", secrets), mount.source
        if not source and not mount.name:
            yield _about(field, "Give a `source`, or the `name` of a bucket.")
        elif isinstance(source, str) and is_remote(source) and source.partition("://")[0] not in BUCKET_SCHEMES:
            source = masked(source, secrets)
            yield _about(field, f"Skyfare reads {', '.join(STORES)} buckets, and not {source}. Copy the data to one.")
        elif mount.store and mount.store not in STORES:
            yield _about(field, f"Skyfare has no {masked(mount.store, secrets)} store. Use one of {', '.join(STORES)}.")


def nothing_to_run(task: Task) -> Iterator[BadInput]:
    """It can be quoted, and it can make a cluster. As a job, it would buy machines and succeed."""
    if not ((task.run or "").strip() or (task.setup or "").strip()):
        yield _about("run", "There is nothing to run. Give a command.")


def secret_destinations(task: Task) -> Iterator[BadInput]:
    for destination in task.as_written.file_mounts:
        for name in task.secrets_in(destination):
            yield _about(f"file_mounts.{destination}", f"A destination is stored and shown. Put {name} under `envs`.")


def bad_envs(task: Task) -> Iterator[BadInput]:
    for name in (name for name, value in task.envs.items() if value is None):
        yield _about(f"envs.{name}", f"This needs a value. Give it with --env {name}=VALUE.")
    yield from _oversized(task)


def _oversized(task: Task) -> Iterator[BadInput]:
    """Variables with which the job's shell could not even be started."""
    total, fix = 0, "Put large data in a file, and upload it with the workdir or `file_mounts`."
    for kind, variables in (("envs", task.envs), ("secrets", task.secrets)):
        for name, value in variables.items():
            size = len((value or "").encode())
            most = LARGEST_VARIABLE - len(name) - 2 - (4096 if name == "PYTHONPATH" else 0)  # the node adds to that
            total += len(name) + size + 10  # with its `=`, its zero and a pointer to it
            if size > most:
                yield _about(f"{kind}.{name}", f"This is {size:,} bytes, and Linux lets it be {most:,}. {fix}")
    if total > ALL_VARIABLES:
        sizes = f"With `secrets` these are {total:,} bytes, and Linux leaves room for {ALL_VARIABLES:,}."
        yield _about("envs", f"{sizes} {fix}")


def remarks(task: Task) -> Iterator[BadInput]:
    """What a launch goes ahead without."""
    if usable(task):
        yield from _all_flaws(task)
    yield from _keyed(task, IGNORED)
    yield from _unapplied_config(task)
    if any(len(each.resources.ports or ()) for each in task.candidates) and not task.service:
        yield _about("resources.ports", "No port is opened to the internet. Reach it with `skyfare ssh RUN -L`.")
    for destination, mount in task.file_mounts.items():
        if mount.type or mount.config:
            yield _about(
                f"file_mounts.{destination}", "`type` and `config` tune SkyPilot's mounts, and are not applied."
            )
    allowed = {card for each in task.candidates if each.accelerator for card in each.accelerator.cards()}
    for name in (name for name in task.speeds if name not in allowed):
        yield _about(f"speeds.{name}", f"This is not applied, because `resources.accelerators` does not allow {name}.")
    for key in ("load_balancer", "tls"):
        if getattr(task.service, key, None):
            yield _about(f"service.{key}", "This is not applied: the endpoint is on the server, behind its TLS.")
    policy = task.service and task.service.replica_policy
    if policy and policy.target_qps_per_replica and policy.max_replicas is None:
        yield _about("service.replica_policy", "Without `max_replicas` the service will not grow.")


def _unapplied_config(task: Task) -> Iterator[BadInput]:
    """A provider with a `config` module reads what is under its name."""
    readers = {cloud.name: f"skyfare.clouds.{cloud.folder}.config" for cloud in REGISTRY}
    given = task.config if isinstance(task.config, dict) else {}
    applied = [key for key in given if key in readers and util.find_spec(readers[key])]
    for key in applied:
        for path, why in import_module(readers[key]).read(given[key])[1].items():
            yield _about(f"config.{key}{path}", f"This is not applied. {why}")
    if task.config not in (None, "false", False) and not (applied and len(applied) == len(given)):
        others = f", except those under `{'`, `'.join(applied)}`" if applied else ""
        yield _about("config", f"SkyPilot's provider settings and hooks are not applied{others}.")


def _all_flaws(task: Task) -> Iterator[BadInput]:
    yield from {flaw.message: flaw for each in task.candidates for flaw in flaws(each, task)}.values()


def local_sources(task: Task) -> Iterator[tuple[str, str, Path]]:
    """The field, destination and path of everything that comes from this machine."""
    task = task.expanded()
    if isinstance(task.workdir, str):
        yield "workdir", WORKDIR, _local(task.workdir)
    if task.dataset and not is_remote(task.dataset.uri):
        yield "dataset", DATASET, _local(task.dataset.uri)
    for destination, mount in task.file_mounts.items():
        for source in mount.local_sources:
            path = _local(source)
            inside = isinstance(mount.source, list)  # each item of a list keeps its own name
            yield f"file_mounts.{destination}", f"{destination}/{path.name}" if inside else destination, path


def _local(written: str) -> Path:
    """Path's own `expanduser` raises where `~name` is no user. Such a path is simply missing."""
    return Path(written if "\0" in written else os.path.expanduser(written))


def missing_paths(task: Task) -> Iterator[BadInput]:
    for field, _, path in local_sources(task):
        try:
            found = path.is_dir() if field == "workdir" else path.exists()
        except OSError:
            found = False
        if not found:
            kind = "folder" if field == "workdir" else "file or folder"
            field, shown = (masked(str(each), task.secrets_in_paths) for each in (field, path))
            yield _about(field, f"There is no {kind} {shown}. A relative path starts from where you run the command.")
