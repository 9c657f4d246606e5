"""Reads SkyPilot's ssh_node_pools.yaml."""

import re
from typing import Any, NamedTuple

import yaml

from skyfare.clouds.reading import Unusable
from skyfare.spec.base import did_you_mean

SHARED = ("user", "identity_file", "password")


class Entry(NamedTuple):
    written: str  # as for --host
    key_file: str | None = None


class Pool(NamedTuple):
    name: str
    entries: list[Entry]
    notes: list[str]


class _Loader(yaml.BaseLoader):
    """Every value is text, so that a host named 010 or `no` keeps its name."""

    def construct_mapping(self, node: yaml.MappingNode, deep: bool = False) -> dict[Any, Any]:
        keys = [str(key.value) for key, _ in node.value]
        if twice := [key for at, key in enumerate(keys) if key in keys[:at]]:
            raise Unusable(f"The node pools file has {twice[0]} twice in one place. Keep one")
        found: dict[Any, Any] = super().construct_mapping(node, deep=True)
        merged = found.pop("<<", {})
        for each in merged if isinstance(merged, list) else [merged]:
            found = {**_mapping(each, "<<"), **found}
        return {key: value for key, value in found.items() if value not in ("null", "~")}


def read(text: str, name: str) -> Pool:
    """The pool of that name, or the only one."""
    try:
        pools = yaml.load(text, _Loader)
    except (yaml.YAMLError, RecursionError) as error:
        mark = getattr(error, "problem_mark", None)  # the line itself may hold a password
        raise Unusable(f"The node pools file is not valid YAML{f' at line {mark.line + 1}' if mark else ''}") from None
    if not isinstance(pools, dict) or not pools:
        raise Unusable("The node pools file names no pool. Each is a name with `hosts:` beneath it")
    chosen = [each for each in pools if len(pools) == 1 or name in (each, _slug(each))]
    if not chosen:
        raise Unusable(f"The node pools file has {', '.join(pools)}. Connect each by itself, naming it with --name")
    pool = _fields(pools[chosen[0]], f"the pool {chosen[0]}", "hosts")
    if not isinstance(pool.get("hosts"), list) or not pool["hosts"]:
        raise Unusable(f"The pool {chosen[0]} has no hosts. List them under `hosts:`, each after a dash")
    entries, has_password = [], bool(pool.get("password"))
    for number, given in enumerate(pool["hosts"], 1):
        where = f"host {number} of the pool {chosen[0]}"
        host = {**pool, **_fields({"ip": given} if isinstance(given, str) else given, where, "ip")}
        if not host.get("ip"):
            raise Unusable(f"Give {where} its address, as `ip:`")
        address = f"[{host['ip']}]" if re.fullmatch(r"[\da-fA-F]*(:[\da-fA-F]*){2,}", host["ip"]) else host["ip"]
        user = f"{host['user']}@" if host.get("user") and "@" not in address else ""
        entries.append(Entry(user + address, host.get("identity_file")))
        has_password |= bool(host.get("password"))
    notes = ["The pool's password is neither used nor sent: Skyfare never runs sudo."] * has_password
    if others := [each for each in pools if each != chosen[0]]:
        notes.append(f"The file also has {', '.join(others)}. Connect each with its own --name.")
    return Pool(_slug(chosen[0]), entries, notes)


def _slug(name: str) -> str:
    return re.sub(r"[^\w-]", "-", name, flags=re.ASCII)


def _mapping(given: Any, where: str) -> dict[str, Any]:
    if not isinstance(given, dict):
        raise Unusable(f"In the node pools file, write {where} as fields, like `hosts:` or `ip:`")
    return given


def _fields(given: Any, where: str, own: str) -> dict[str, Any]:
    known = (own, *SHARED)
    for key, value in _mapping(given, where).items():
        if key not in known:
            hint = did_you_mean(key, known)
            raise Unusable(f"Skyfare knows no field {key} in {where}.{hint} There are: {', '.join(known)}")
        if key != "hosts" and not isinstance(value, str):
            raise Unusable(f"In {where}, {key} takes one value")
    return {key: value for key, value in given.items() if value}
