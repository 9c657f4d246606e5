"""Asks many hosts at once, and writes down how each was found."""

import asyncio
from collections.abc import Collection, Mapping
from typing import Any

from pydantic import BaseModel, ValidationError

from providers.base import Connection
from providers.ssh import pool
from providers.ssh.pool import Host, Seen, Survey
from providers.ssh.sessions import Problem, Session

AT_ONCE = 200  # a host that does not answer holds its place for CONNECT_SECONDS


class Answer(BaseModel):
    survey: Survey
    failures: dict[str, str] = {}  # by group: why it could not be ended
    refused: str = ""
    ports: dict[str, int] = {}


def visit(
    connection: Connection,
    requests: Mapping[Host, Mapping[str, Any]],
    *,
    forwarding: bool = False,
    record: bool = True,
    hasty: Collection[str] = (),
) -> dict[Host, Answer | Problem]:
    """A host first ends whatever it is owed, so no GPU of a lost job is ever seen as free while that job lives.

    The hosts named in `hasty` get little time to connect.
    """
    session, owed = Session(connection), _owed(connection)
    whole = {host: {**each, "end": [*each.get("end", ()), *owed.get(host.name, ())]} for host, each in requests.items()}
    answers = dict(zip(whole, asyncio.run(_ask_all(session, whole, forwarding, hasty)), strict=True))
    if record:
        changes: dict[str, Any] = {pool.PIN + name: key for name, key in session.new_pins.items()}
        before = pool.seen(connection, next(iter(whole)).name if len(whole) == 1 else "")
        for host, answer in answers.items():
            last = before.get(host.name, Seen())
            if (now := _seen(last, answer)) != last:
                changes[pool.SEEN + host.name] = now.model_dump(mode="json")
            if isinstance(answer, Answer):
                removed = set(owed.get(host.name, ())) - {node.key for node in answer.survey.nodes}
                changes |= {f"{pool.OWED}{host.name} {key}": None for key in removed}
        connection.records.write(changes)
    return answers


def _owed(connection: Connection) -> dict[str, list[str]]:
    owed: dict[str, list[str]] = {}
    for name, key in map(str.split, connection.records.read(pool.OWED)):
        owed.setdefault(name, []).append(key)
    return owed


def _seen(last: Seen, answer: Answer | Problem) -> Seen:
    if isinstance(answer, Answer):
        return Seen(survey=answer.survey)
    failing = pool.failing_now(last)
    return Seen(survey=last.survey, problem=answer.what, fix=answer.fix, failing=failing, new_key=answer.new_key)


async def _ask_all(
    session: Session, requests: Mapping[Host, Any], forwarding: bool, hasty: Collection[str]
) -> list[Answer | Problem]:
    turns = asyncio.Semaphore(AT_ONCE)

    async def ask(host: Host) -> Answer | Problem:
        async with turns:
            try:
                return Answer.model_validate(
                    await session.ask(host, requests[host], forwarding=forwarding, hasty=host.name in hasty)
                )
            except Problem as problem:
                return problem
            except ValidationError:
                return Problem("Its answer made no sense.", sent=True)

    async with session:
        return await asyncio.gather(*map(ask, requests))
