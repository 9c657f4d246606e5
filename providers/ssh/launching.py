"""Chooses a host for each node of a group, and starts them all or none. Only the host itself says what is free."""

import contextlib
import re
from collections import Counter
from collections.abc import Iterator
from typing import Any

from providers.base import Connection, Launch, Machine
from providers.errors import BadRequest, NoCapacity, OutcomeUnknown, ProviderError
from providers.ssh import machines, pool, shapes
from providers.ssh.pool import Host, Survey
from providers.ssh.sessions import Problem
from providers.ssh.shapes import Shape
from providers.ssh.visits import visit

FULL = ("its GPUs are in use", "its CPUs are in use")
FULL_SECONDS = 5  # the next poll says when there is room


def launch(connection: Connection, launch: Launch) -> list[Machine]:
    group = launch.group
    if launch.image:
        raise BadRequest("Your own machines boot no image. Remove image_id, or name a container: docker:IMAGE.")
    if launch.system_paths and not launch.container:
        raise BadRequest(
            f"The task puts files at {launch.system_paths[0]}, and on a machine that others share a job writes only in "
            "its own home. Use a path that begins with ~/, or give the task a container with image_id: docker:IMAGE."
        )
    if pool.placement(connection, group.key):
        return machines.find(connection, group)
    nodes: dict[str, dict[str, Any]] = {}
    refusals: dict[str, str] = {}
    for name in map(group.machine_name, range(group.size)):
        if not any(
            _start(connection, launch, nodes, name, *each, refusals)
            for each in _hosts(connection, launch, nodes, refusals)
        ):
            with contextlib.suppress(ProviderError):  # it is asked for again until it is done
                machines.terminate(connection, group)
            raise _refusal(connection, launch, len(nodes), refusals)
    return [machines.machine(name, Host(*node["host"])) for name, node in nodes.items()]


def _hosts(
    connection: Connection, launch: Launch, nodes: dict[str, Any], refusals: dict[str, str]
) -> Iterator[tuple[Host, Survey]]:
    """Those that had room when last seen, then any that have it now. None that is known to be away is waited for."""
    shape, used = Shape.of(launch.listing), Counter(Host(*node["host"]).name for node in nodes.values())
    for afresh in (False, True):
        seen, drained, ranked = pool.seen(connection), pool.drained(connection), []
        for host in pool.hosts(connection):
            last = seen.get(host.name, pool.Seen())
            if host.name in drained or host.name in refusals or last.problem:
                continue
            room = shapes.room(connection, last.survey, shape) if last.survey else 0
            if room is not None and not (last.survey and last.survey.disk_gb < launch.needs.disk_gb):
                ranked.append((host, last.survey, room))
        # A group spreads over hosts. Otherwise the fullest goes first, which keeps whole machines free for large jobs.
        ranked.sort(key=lambda each: (used[each[0].name], each[2]))
        for host, survey, room in ranked:
            if survey and room and (afresh or not used[host.name]):
                yield host, survey
        if not afresh and (others := [host for host, *_ in ranked if host.name not in refusals]):
            visit(connection, {host: {} for host in others})


def _start(
    connection: Connection,
    launch: Launch,
    nodes: dict[str, dict[str, Any]],
    name: str,
    host: Host,
    survey: Survey,
    refusals: dict[str, str],
) -> bool:
    shape, record = Shape.of(launch.listing), pool.PLACED + launch.group.key
    first = nodes.get(launch.group.machine_name(0), {}).get("ports", {})
    order = {
        "name": name,
        "boot_script": launch.boot_script,
        "count": shape.gpus,
        "among": [gpu.uuid for gpu in survey.gpus if pool.gpu_name(connection, gpu) == shape.accelerator],
        "cpus": shape.cpus,
        "container": launch.container,
        "fixed_ports": [] if first else list(launch.fixed_ports),  # only the first node listens on them
        "ports": {"rendezvous": first.get("rendezvous"), "service": None}
        | ({"tunnel": None} if launch.needs_ssh else {}),
        "owns_base": "folder" not in connection.settings,
    }
    place = {"host": host, "folder": pool.folder(connection)}
    connection.records.write({record: {**nodes, name: place}})  # first, so that it can always be found
    answer = visit(connection, {host: {"start": order}}, forwarding=launch.needs_ssh)[host]
    if isinstance(answer, Problem) and answer.sent:
        raise OutcomeUnknown(f"{host.name}: {answer}")
    if isinstance(answer, Problem) or answer.refused:
        refusals[host.name] = str(answer) if isinstance(answer, Problem) else answer.refused
    else:
        nodes[name] = {**place, "ports": answer.ports}
    connection.records.write({record: nodes or None})
    return name in nodes


def _refusal(connection: Connection, launch: Launch, started: int, refusals: dict[str, str]) -> ProviderError:
    told = " ".join(f"{name}: {why.rstrip('.')}." for name, why in list(refusals.items())[:5])
    # What only this task needs must not close the offer to others. But a host that is busy now may have it.
    untried = (each.survey for name, each in pool.seen(connection).items() if name not in refusals and each.survey)
    may_wait = launch.container and any(
        each.engines and shapes.room(connection, each, Shape.of(launch.listing)) is not None for each in untried
    )
    if refusals and not may_wait and all(re.search("^the task needs|root alone", why) for why in refusals.values()):
        return BadRequest(told)
    lack = f"There is room for {started} of {launch.group.size} nodes." if started else "No host has room."
    passing = all(why in FULL for why in refusals.values())
    return NoCapacity(f"{lack} {told}".strip(), cooldown_seconds=FULL_SECONDS if passing else 3 * FULL_SECONDS)
