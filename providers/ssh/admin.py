"""What an admin sees of an account's hosts, and does to them. It calls no host."""

import base64
import hashlib
from collections.abc import Mapping, Sequence
from typing import Any

from providers.base import Connection
from providers.ssh import pool
from providers.ssh.pool import Host, Seen, Survey
from skyfare.clouds.reading import Unusable
from skyfare.clouds.ssh.addresses import named_host
from skyfare.errors import BadInput, Refused


def listed(connection: Connection) -> list[dict[str, Any]]:
    """With those that have been removed and still have a job. `groups` has the keys of the attempts there."""
    records, hosts = connection.records, {host.name: host for host in pool.hosts(connection)}
    seen, drained, pins = pool.seen(connection), pool.drained(connection), records.read(pool.PIN)
    owed = [each.split()[0] for each in records.read(pool.OWED)]
    kept, groups = set(hosts), dict[str, set[str]]()
    for key, nodes in records.read(pool.PLACED).items():
        for host in (Host(*node["host"]) for node in nodes.values()):
            hosts.setdefault(host.name, host)
            groups.setdefault(host.name, set()).add(key)
    rows = []
    for name, host in hosts.items():
        last = seen.get(name, Seen())
        state = "removed" if name not in kept else "unusable" if last.trouble else "ready"
        if name in drained and name in kept:
            state = "draining" if name in groups else "drained"
        remarks = notes(connection, last.survey) if last.survey else []
        if last.problem and name in owed:
            remarks.append("Its old jobs are ended as soon as it answers, before its GPUs are offered.")
        rows.append(
            {
                "name": name,
                "address": str(host.route[-1]),
                "jump": ",".join(map(str, host.route[:-1])) or None,
                "state": state,
                "drained": name in drained,
                "problem": last.trouble or None,
                "notes": remarks,
                "host_key": _fingerprint(pins.get(pool.pin_name(host.route), "")),
                "new_host_key": last.new_key and (_fingerprint(last.new_key[1]) or "of another kind"),
                "groups": sorted(groups.get(name, ())),
                **_hardware(connection, last),
            }
        )
    return rows


def notes(connection: Connection, survey: Survey) -> list[str]:
    found = [f"Its GPUs are not offered, because {survey.gpu_problem}."] if survey.gpu_problem else []
    for name in dict.fromkeys(gpu.name for gpu in survey.gpus if not pool.gpu_name(connection, gpu)):
        found.append(f"Skyfare does not know the {name}. To offer it, give it a name in the `gpu_names` setting.")
    return found + [f"{node.leftover}. Remove it as root." for node in survey.nodes if node.leftover]


def drain(connection: Connection, name: str, drained: bool) -> None:
    connection.records.write({pool.DRAINED + name: drained or None})


def trust(connection: Connection, name: str) -> None:
    """It pins the key that was shown, and not whichever is offered next."""
    last = pool.seen(connection, name).get(name, Seen())
    if not last.new_key:
        raise Refused(f"The host key of {name} has not changed, so there is nothing to trust.")
    pin, key = last.new_key
    connection.records.write({pool.PIN + pin: key or None, pool.SEEN + name: Seen(survey=last.survey).model_dump()})


def added(settings: Mapping[str, Any], hosts: Sequence[str], jump: str | None) -> dict[str, Any]:
    """The changes to the settings. With no `jump`, they are reached as the others are."""
    try:
        own = {named_host(each)[0]: jump for each in hosts if jump and jump != settings.get("jump")}
    except Unusable as error:
        raise BadInput(f"{error}.", field="hosts") from None
    return {"hosts": [*settings.get("hosts", ()), *hosts], "jumps": {**settings.get("jumps", {}), **own}}


def removed(settings: Mapping[str, Any], name: str) -> dict[str, Any]:
    if not (hosts := [each for each in settings["hosts"] if named_host(each)[0] != name]):
        raise Refused(f"{name} is the account's last host. Drain it, or delete the account in /admin/.")
    return {"hosts": hosts, "jumps": {host: way for host, way in settings.get("jumps", {}).items() if host != name}}


def _hardware(connection: Connection, last: Seen) -> dict[str, Any]:
    if not (survey := last.survey):
        return {"gpus": [], "cpus": None, "memory_gb": None, "disk_free_gb": None, "engines": []}
    holders = {uuid: node.key for node in survey.nodes if not node.ended for uuid in node.gpus}
    gpus = [
        {
            "index": gpu.index,
            "name": pool.gpu_name(connection, gpu) or gpu.name,
            "use": "unknown" if last.problem else gpu.use,
            "group": holders.get(gpu.uuid),
        }
        for gpu in survey.gpus
    ]
    size = {"cpus": survey.cpus, "memory_gb": survey.memory_gb, "disk_free_gb": survey.disk_gb}
    return {"gpus": gpus, **size, "engines": survey.engines}


def _fingerprint(key: str) -> str | None:
    """As `ssh-keygen -l` writes it."""
    if not key:
        return None
    digest = hashlib.sha256(base64.b64decode(key.split()[1])).digest()
    return f"SHA256:{base64.b64encode(digest).decode().rstrip('=')}"
