"""A group's Secret and its pods, as they are sent. The task's part goes under the account's, and ours over both."""

import base64
import json
import re
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any

from providers.base import Connection, Launch
from providers.errors import BadRequest
from providers.kubernetes import access, settings
from providers.kubernetes.labels import AMD, NVIDIA, Cards
from providers.kubernetes.namespace import Rules
from providers.kubernetes.quantities import GB, written
from skyfare.clouds.kubernetes import config

Json = dict[str, Any]
FILES = Path(__file__).with_name("pod")
ROOT, SCRIPTS = config.OWN_FOLDERS
IMAGE = "python:3.12"
NOTICE_SECONDS = 120
# Annotations, by which any worker knows what to make of a pod that waits.
MAY_GROW, PLACED_BY_TASK = "skyfare/may-grow", "skyfare/placed-by-task"
KEEP_THE_NODE = {"cluster-autoscaler.kubernetes.io/safe-to-evict": "false", "karpenter.sh/do-not-disrupt": "true"}
RESTRICTED = {
    "spec": {
        "securityContext": {
            "runAsNonRoot": True,
            "runAsUser": 1000,
            "fsGroup": 1000,
            "fsGroupChangePolicy": "OnRootMismatch",
            "seccompProfile": {"type": "RuntimeDefault"},
        },
        "containers": [{"securityContext": {"allowPrivilegeEscalation": False, "capabilities": {"drop": ["ALL"]}}}],
    }
}
IDENTITIES = {"volumeMounts": "mountPath", "volumes": "name", "env": "name", "imagePullSecrets": "name"}


def merged(under: Any, over: Any, key: str = "") -> Any:
    """Lists are joined, an item takes the place of its namesake, and the first containers are one."""
    if isinstance(under, dict) and isinstance(over, dict):
        return under | {name: merged(under.get(name), each, name) for name, each in over.items()}
    if not (isinstance(under, list) and isinstance(over, list) and under and over) or key in ("command", "args"):
        return under if over == [] and under else over
    if key == "containers":
        return [merged(under[0], over[0]), *under[1:], *over[1:]]
    if identity := IDENTITIES.get(key):
        return list({each.get(identity): each for each in [*under, *over]}.values())
    return [*under, *(each for each in over if each not in under)]


def from_settings(given: Mapping[str, Any]) -> Json:
    claims = {claim.removesuffix(":ro"): path for path, claim in given.get("volumes", {}).items()}
    names = {claim: f"skyfare-claim-{index}" for index, claim in enumerate(claims)}
    mounts = [
        {"name": names[claim.removesuffix(":ro")], "mountPath": path, "readOnly": claim.endswith(":ro")}
        for path, claim in given.get("volumes", {}).items()
    ]
    spec = {
        "nodeSelector": dict(given.get("node_selector", {})),
        "tolerations": settings.tolerations(given),
        "imagePullSecrets": [{"name": name} for name in given.get("pull_secrets", ())],
        "volumes": [{"name": name, "persistentVolumeClaim": {"claimName": claim}} for claim, name in names.items()],
        "containers": [{"volumeMounts": mounts}],
    }
    return dict(merged({"spec": spec}, settings.part_of_a_pod(given.get("pod_config", ""))))


def from_task(connection: Connection, launch: Launch) -> Json:
    """Raises BadRequest where it would reach what is in the namespace and not the task's."""
    theirs = config.read(launch.config)[0]
    allowed = connection.settings.get("task_volumes", ())
    for volume in theirs.get("spec", {}).get("volumes", ()):
        if (claim := volume.get("persistentVolumeClaim")) is None:
            continue
        if f"{(name := claim.get('claimName'))}:ro" in allowed:
            claim["readOnly"] = True
        elif name not in allowed:
            fix = "An admin can add it to the account's `task_volumes` setting."
            raise BadRequest(f"A task may not mount the volume claim {name}. {fix}")
    labelled = merged({"metadata": {"labels": _labels(launch.labels)}}, theirs)
    if labelled["metadata"]["labels"] and access.is_beside_the_server(connection):
        why = "A task cannot label a pod in the server's own namespace, where labels could draw the server's traffic."
        raise BadRequest(f"{why} Leave them out, or connect the account with a --namespace of its own.")
    return dict(labelled)


def usual_requests(gpus: int, cpus: float, memory_gb: float) -> dict[str, float]:
    """For a task that does not say. They are modest, so that other pods' CPUs and memory seldom strand a free GPU."""
    return {"cpu": min(2 * max(gpus, 1), cpus / 2), "memory": min(8 * gpus or 4, memory_gb / 2) * GB}


def secret(connection: Connection, launch: Launch) -> Json:
    """It holds the boot script, and so the token, which is then in no pod's spec."""
    files = {name: (FILES / name).read_text() for name in ("entry.sh", "init.py", "relay.py")}
    body: Json = {
        "metadata": {"name": launch.group.key, "labels": connection.tags(launch.group.key)},
        "immutable": True,
        "stringData": files | {"boot.sh": launch.boot_script},
    }
    if login := launch.registry_login:
        pair = base64.b64encode(f"{login['username']}:{login['password']}".encode()).decode()
        body["stringData"][".dockerconfigjson"] = json.dumps({"auths": {_registry(launch): {"auth": pair}}})
        body["type"] = "kubernetes.io/dockerconfigjson"
    return body


def _registry(launch: Launch) -> str:
    host, slash, _ = (launch.image or "").partition("/")
    return host if slash and (host == "localhost" or {*".:"} & {*host}) else "docker.io"


def pod(
    connection: Connection, launch: Launch, kinds: Iterable[Cards], rules: Rules, *, may_grow: bool, restricted: bool
) -> Json:
    """All but its name, its rank and its owner."""
    kinds, theirs = sorted(set(kinds), key=repr), from_task(connection, launch)
    placed = bool(theirs.get("spec", {}).keys() & {"nodeSelector", "volumes"})
    notes = {MAY_GROW: "true"} if may_grow else {}
    notes |= KEEP_THE_NODE | ({PLACED_BY_TASK: "true"} if placed else {})
    defaults = {
        "metadata": {"annotations": notes},
        "spec": {
            "automountServiceAccountToken": False,
            "enableServiceLinks": False,  # or a Service named skyfare would set SKYFARE_PORT
            "volumes": [{"name": "skyfare-shm", "emptyDir": {"medium": "Memory"}}],  # the usual 64 MB starves loaders
            "containers": [
                {
                    "volumeMounts": [{"name": "skyfare-shm", "mountPath": "/dev/shm"}],
                    "resources": _resources(launch, kinds[0].resource if kinds else "", rules),
                }
            ],
        },
    }
    whole: Json = {"apiVersion": "v1", "kind": "Pod"}
    for part in (defaults, RESTRICTED if restricted else {}, theirs, from_settings(connection.settings)):
        whole = merged(whole, part)
    return _on_nodes_with(merged(whole, _essentials(connection, launch)), kinds)


def numbered(template: Json, name: str, rank: int, owner: Json) -> Json:
    """With a controller, a pod is one that `kubectl drain` takes without --force."""
    reference = {"apiVersion": "v1", "kind": "Secret", "name": owner["name"], "uid": owner["uid"], "controller": True}
    own = {"containers": [{"env": [{"name": "SKYFARE_NODE_RANK", "value": str(rank)}]}]}
    return dict(merged(template, {"metadata": {"name": name, "ownerReferences": [reference]}, "spec": own}))


def _essentials(connection: Connection, launch: Launch) -> Json:
    given, listing, key = connection.settings, launch.listing, launch.group.key
    images, notice = given.get("images", {}), given.get("notice_seconds", NOTICE_SECONDS)
    variables = {"SKYFARE_NODE_ROOT": ROOT, "SKYFARE_AGENT_NOTICE_SECONDS": str(notice)}
    if not listing.count:  # CUDA's images ask for every GPU of the node, and get them
        variables["NVIDIA_VISIBLE_DEVICES"] = "void"
    # Unless it is told an address, torchrun gives its peers the pod's name, which they cannot resolve.
    told = ("SKYFARE_NODE_ADDRESS", "PET_LOCAL_ADDR") if launch.group.size > 1 else ("SKYFARE_NODE_ADDRESS",)
    addresses = [{"name": name, "valueFrom": {"fieldRef": {"fieldPath": "status.podIP"}}} for name in told]
    scripts = [{"key": name, "path": name} for name in ("entry.sh", "init.py", "relay.py", "boot.sh")]
    container = {
        "name": config.CONTAINER,
        "image": launch.image or images.get(listing.accelerator or settings.CPU) or images.get("default", IMAGE),
        "command": ["/bin/sh", f"{SCRIPTS}/entry.sh"],  # in place of the image's own entrypoint
        "env": [*({"name": name, "value": value} for name, value in variables.items()), *addresses],
        "volumeMounts": [
            {"name": "skyfare-root", "mountPath": ROOT},
            {"name": "skyfare-scripts", "mountPath": SCRIPTS, "readOnly": True},
        ],
        "terminationMessagePolicy": "FallbackToLogsOnError",
    }
    spec = {
        "restartPolicy": "Never",
        "terminationGracePeriodSeconds": notice,
        "containers": [container],
        "volumes": [
            {"name": "skyfare-root", "emptyDir": {}},
            {"name": "skyfare-scripts", "secret": {"secretName": key, "items": scripts}},
        ],
        "imagePullSecrets": [{"name": key}] if launch.registry_login else [],
    }
    spec |= {"activeDeadlineSeconds": launch.max_run_seconds} if launch.max_run_seconds else {}
    return {"metadata": {"labels": connection.tags(key)}, "spec": spec}


def _resources(launch: Launch, resource: str, rules: Rules) -> Json:
    """A pod reserves what its task asks for, and may use as much as its offer says."""
    listing, needs = launch.listing, launch.needs
    limits = {"cpu": listing.cpus, "memory": listing.memory_gb * GB}
    asks = usual_requests(listing.count, listing.cpus, listing.memory_gb)
    asks |= {name: each for name, each in (("cpu", needs.cpus), ("memory", needs.memory_gb * GB)) if each}
    requests = {name: rules.request(name, each, limits[name]) for name, each in asks.items()}
    if needs.disk_gb:
        requests["ephemeral-storage"] = limits["ephemeral-storage"] = needs.disk_gb * GB
    if listing.count:
        requests[resource] = limits[resource] = listing.count
    parts = {"requests": requests, "limits": limits}
    return {part: {name: written(name, each) for name, each in values.items()} for part, values in parts.items()}


def _on_nodes_with(whole: Json, kinds: list[Cards]) -> Json:
    """A node must match one of the terms. So each of ours is joined to each that the account has."""
    if not kinds:
        return whole
    taint = {"key": AMD if kinds[0].resource == AMD else NVIDIA, "operator": "Exists"}
    whole = merged(whole, {"spec": {"tolerations": [taint | {"effect": "NoSchedule"}]}})
    if all(each.labels for each in kinds):
        affinity = whole["spec"].setdefault("affinity", {}).setdefault("nodeAffinity", {})
        required = affinity.setdefault("requiredDuringSchedulingIgnoredDuringExecution", {})
        required["nodeSelectorTerms"] = [
            merged(term, {"matchExpressions": [_expression(*label) for label in each.labels]})
            for term in required.get("nodeSelectorTerms") or [{}]
            for each in kinds
        ]
    return whole


def _expression(key: str, value: str | None) -> Json:
    return (
        {"key": key, "operator": "DoesNotExist"} if value is None else {"key": key, "operator": "In", "values": [value]}
    )


def _labels(given: Mapping[str, str]) -> dict[str, str]:
    """As on a cloud, a label that would be refused is spelt so that it is not."""

    def tidy(text: str) -> str:
        return re.sub(r"[^A-Za-z0-9_.-]", "-", text)[:63].strip("-_.")

    spelt = {key if re.fullmatch(settings.LABEL_KEY, key) else tidy(key): tidy(value) for key, value in given.items()}
    return {key: value for key, value in spelt.items() if key}
