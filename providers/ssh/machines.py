"""Finds and ends a group's nodes, on the hosts where they were placed, even ones since removed from the account."""

import time
from dataclasses import replace
from typing import Any

from providers.base import Connection, Group, Machine, Resource, Tagged
from providers.errors import OutcomeUnknown
from providers.ssh import CUT_OFF_SECONDS, DRAIN_SECONDS, pool
from providers.ssh.pool import Host
from providers.ssh.sessions import Problem
from providers.ssh.visits import Answer, visit

WITNESSES = 3


def machine(name: str, host: Host) -> Machine:
    return Machine(name, "running", public_address=host.route[-1].address[:64], resources=[_resource(name, host)])


def find(connection: Connection, group: Group) -> list[Machine]:
    """While a host is silent and not yet lost, nothing is known: a peer's failure may be its doing."""
    nodes, drained, found = _nodes(connection, group), pool.drained(connection), []
    answers, cut_off = _ask(connection, {host for host, _ in nodes.values()}) if nodes else ({}, False)
    for name, (host, has_started) in nodes.items():
        if isinstance(answer := answers[host], Problem):
            if cut_off and not pool.is_lost(connection, host, CUT_OFF_SECONDS):
                raise OutcomeUnknown(f"{host.name}: {answer}")
            _require_lost(connection, host, answer)
            away = replace(machine(name, host), state="gone", detail=answer.what.rstrip("."))
            found += [replace(away, unreachable="account" if cut_off else "machine")] * has_started
            continue
        if there := [node for node in answer.survey.nodes if node.name == name]:
            gone, has_started = there[0].gone and f"{host.name}: {there[0].gone}", True
        else:
            gone = f"{host.name}: its folder has gone"
        if gone and has_started:
            found.append(replace(machine(name, host), state="gone", detail=gone))
        elif not gone and host.name in drained:
            detail = f"{host.name} is being drained"
            found.append(replace(machine(name, host), reclaimed=True, detail=detail, notice_seconds=DRAIN_SECONDS))
        elif not gone:
            found.append(machine(name, host))
    return found


def _ask(connection: Connection, hosts: set[Host]) -> tuple[dict[Host, Answer | Problem], bool]:
    """Their answers, and whether nothing at all was heard, as when the server is a laptop that is off its network."""
    answers = visit(connection, {host: {} for host in hosts})
    if not any(isinstance(each, Problem) and pool.is_lost(connection, host) for host, each in answers.items()):
        return answers, False
    if not _heard(answers):
        seen, others = pool.seen(connection), [host for host in pool.hosts(connection) if host not in hosts]
        others.sort(key=lambda host: bool(seen.get(host.name, pool.Seen()).problem))
        if not _heard(visit(connection, {host: {} for host in others[:WITNESSES]}, record=False)):
            return answers, True
    return visit(connection, {host: {} for host in hosts}), False  # the network may only just have come back


def _heard(answers: dict[Host, Answer | Problem]) -> bool:
    return any(isinstance(each, Answer) or each.heard for each in answers.values())


def terminate(connection: Connection, group: Group) -> bool:
    """A lost host cannot confirm anything, and must not hold up its run. It is owed the removal until it answers."""
    hosts = {host for host, _ in _nodes(connection, group).values()}
    answers = visit(connection, {host: {"end": [group.key]} for host in hosts}) if hosts else {}
    changes: dict[str, Any] = {pool.PLACED + group.key: None}
    for host, answer in answers.items():
        if isinstance(answer, Problem):
            _require_lost(connection, host, answer)
        elif failure := answer.failures.get(group.key):
            raise OutcomeUnknown(f"{host.name}: {failure}.")
        elif not (left := [node for node in answer.survey.nodes if node.key == group.key]):
            continue
        elif not all(node.leftover for node in left):
            return False  # its files are still being removed
        changes[f"{pool.OWED}{host.name} {group.key}"] = {"host": host, "since": time.time()}
    connection.records.write(changes)
    return True


def inventory(connection: Connection) -> list[Tagged]:
    """Of the hosts that answer. Any that is owed a removal is tried too, since it may no longer be polled."""
    seen = pool.seen(connection)
    hosts = [host for host in pool.hosts(connection) if not seen.get(host.name, pool.Seen()).problem]
    hosts += [pool.as_listed(connection, Host(*each["host"])) for each in connection.records.read(pool.OWED).values()]
    answers, owed = visit(connection, {host: {} for host in hosts}), connection.records.read(pool.OWED)
    if not any(isinstance(each, Answer) for each in answers.values()):
        raise OutcomeUnknown("None of its hosts answers.")
    return [
        Tagged(node.installation, Group(node.key, connection.account, connection.account), _resource(node.name, host))
        for host, answer in answers.items()
        if isinstance(answer, Answer)
        for node in answer.survey.nodes
        if f"{host.name} {node.key}" not in owed
    ]


def _resource(name: str, host: Host) -> Resource:
    return Resource("machine", f"{host.name}/{name}")


def _nodes(connection: Connection, group: Group) -> dict[str, tuple[Host, bool]]:
    """Each one's host, and whether it is known to have started. With no record of it, where it was last seen."""
    if placed := pool.placement(connection, group.key):
        return {name: (pool.as_listed(connection, Host(*at["host"])), "ports" in at) for name, at in placed.items()}
    seen, owed = pool.seen(connection), connection.records.read(pool.OWED)
    return {
        node.name: (host, False)
        for host in pool.hosts(connection)
        if (survey := seen.get(host.name, pool.Seen()).survey) and f"{host.name} {group.key}" not in owed
        for node in survey.nodes
        if node.key == group.key
    }


def _require_lost(connection: Connection, host: Host, problem: Problem) -> None:
    if not pool.is_lost(connection, host):
        raise OutcomeUnknown(f"{host.name}: {problem}")
