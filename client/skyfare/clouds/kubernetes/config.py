"""What a task's `config.kubernetes` may say of its pods.

Whoever may launch a job writes this, so it is a list of what is allowed. Anything more could make a pod privileged, or
mount a host's disk or another run's Secret.
"""

import re
from collections.abc import Mapping
from typing import Any

CONTAINER = "job"
OWN_FOLDERS = ("/skyfare", "/etc/skyfare")
TOLERATION = {"key": str, "operator": str, "value": str, "effect": str, "tolerationSeconds": int}
VOLUME = {
    "name": str,
    "persistentVolumeClaim": {"claimName": str, "readOnly": bool},
    "emptyDir": {"medium": str, "sizeLimit": str},
}
PULL_SECRET = {"name": str}
MAIN = {
    "name": str,  # there is one container, whatever it is called
    "env": [{"name": str, "value": str}],
    "imagePullPolicy": str,
    "volumeMounts": [{"name": str, "mountPath": str, "subPath": str, "readOnly": bool}],
}
SPEC = {
    "nodeSelector": {"*": str},
    "tolerations": [TOLERATION],
    "imagePullSecrets": [PULL_SECRET],
    "volumes": [VOLUME],
    "containers": [MAIN],
}
ALLOWED = {"pod_config": {"metadata": {"labels": {"*": str}}, "spec": SPEC}}
WHY = "A task cannot set this. An admin can, in the account's `pod_config` setting."


class _LeftOut(Exception):
    pass


def read(config: Any) -> tuple[dict[str, Any], dict[str, str]]:
    """The part of a pod that is applied, and the path of each key that is not, with the reason."""
    left_out: dict[str, str] = {}
    try:
        pod = _kept(config or {}, ALLOWED, "", left_out).get("pod_config", {})
    except _LeftOut:
        return {}, left_out
    spec = pod.get("spec", {})
    volumes = {each.get("name") for each in spec.get("volumes", [])}
    for container in spec.get("containers", []):
        container.pop("name", None)
        for mount in [each for each in container.get("volumeMounts", []) if each.get("name") not in volumes]:
            container["volumeMounts"].remove(mount)
            left_out[f".pod_config.spec.containers[0].volumeMounts.{mount.get('name')}"] = "It has no volume."
    # Or a task could name one of the account's volumes, and mount it as it pleased.
    for each in [*spec.get("volumes", []), *(m for c in spec.get("containers", []) for m in c.get("volumeMounts", []))]:
        each["name"] = f"skyfare-task-{each.get('name')}"
    return pod, left_out


def _kept(value: Any, shape: Any, path: str, left_out: dict[str, str]) -> Any:
    if isinstance(shape, dict) and isinstance(value, Mapping):
        kept = {}
        for key, each in value.items():
            if key not in shape and "*" not in shape:
                left_out[f"{path}.{key}"] = WHY if path else "Skyfare reads only `pod_config` here."
            elif each is not None:
                try:
                    kept[str(key)] = _kept(each, shape.get(key, shape.get("*")), f"{path}.{key}", left_out)
                    continue
                except _LeftOut:
                    pass
            if each is not None and path.endswith("]") and shape is not MAIN:
                raise _LeftOut  # half of a volume or of a variable would be another one
        return kept
    if isinstance(shape, list) and isinstance(value, list):
        items = []
        for index, each in enumerate(value):
            try:
                item = _kept(each, shape[0], f"{path}[{index}]", left_out)
            except _LeftOut:
                continue
            if _oversteps(item, shape[0], index):
                left_out[f"{path}[{index}]"] = WHY
            else:
                items.append(item)
        return items
    if shape is str and isinstance(value, str | int | float):
        return str(value).lower() if isinstance(value, bool) else str(value)
    if shape in (bool, int) and isinstance(value, shape):
        return value
    kind = {"dict": "`key: value` lines", "list": "a list"}.get(type(shape).__name__, "a single value")
    left_out[path] = f"Write {kind} here."
    raise _LeftOut


def _oversteps(item: Mapping[str, Any], shape: Any, index: int) -> bool:
    if shape is MAIN:
        return index > 0
    if shape is TOLERATION:  # with no key, or one of the cluster's own, it would get past a cordon
        return not item.get("key") or item["key"].partition("/")[0].endswith("kubernetes.io")
    if shape is PULL_SECRET:  # another run's holds its registry's password
        return bool(re.fullmatch("skyfare-[0-9a-f]{16}", item.get("name", "")))
    own_name = item.get("name", "").lower().startswith(("skyfare", "nvidia_visible", "amd_visible"))
    return own_name or item.get("mountPath", "").startswith(OWN_FOLDERS)
