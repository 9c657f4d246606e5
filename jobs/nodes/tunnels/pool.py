"""Keeps one tunnel open for each row that asks for one, in the web process's event loop."""

import asyncio
import logging
from contextlib import suppress
from datetime import timedelta
from pkgutil import resolve_name
from urllib.parse import urlsplit

from asgiref.sync import sync_to_async
from django.conf import settings
from django.db import DatabaseError, connection
from django.db.models.signals import post_save
from django.utils import timezone

from accounts.tokens import local_url
from jobs.locks import locked
from jobs.models import Run, Tunnel
from jobs.reconciler.machines import tunnels
from jobs.storage.history import note
from providers.booting import ssh_user
from providers.registry import connection_for

LOOK_SECONDS = 1
EAGER_LOOK_SECONDS, EAGER_FOR = 0.05, 3  # after a submission, since a machine that is already on starts at once
BOOT_TIME = timedelta(minutes=3)  # until then, a closed port is expected
log = logging.getLogger(__name__)


async def keep() -> None:
    held: dict[tuple[object, ...], asyncio.Task[None]] = {}
    loop, submitted, eager_until = asyncio.get_running_loop(), asyncio.Event(), 0.0

    def on_save(instance: Run, created: bool, **_: object) -> None:
        if created and not instance.simulated:
            loop.call_soon_threadsafe(submitted.set)

    post_save.connect(on_save, Run)  # weakly, so for as long as this runs
    while not settings.PUBLIC_URL:
        try:
            wanted = {_key(row): row for row in await sync_to_async(_wanted)()}
        except DatabaseError as error:
            log.warning("Could not list the tunnels: %s", error)
            await sync_to_async(lambda: connection.close())()
        else:
            for key in [key for key, task in held.items() if key not in wanted or task.done()]:
                held.pop(key).cancel()
            held |= {key: asyncio.create_task(_hold(row)) for key, row in wanted.items() if key not in held}
        await asyncio.sleep(EAGER_LOOK_SECONDS)
        if loop.time() > eager_until:
            with suppress(TimeoutError):
                await asyncio.wait_for(submitted.wait(), LOOK_SECONDS)
        if submitted.is_set():
            submitted.clear()
            eager_until = loop.time() + EAGER_FOR


def _wanted() -> list[Tunnel]:
    return list(tunnels.wanted().select_related("attempt__offer__account"))


def _key(row: Tunnel) -> tuple[object, ...]:
    """When this changes, the tunnel is opened afresh."""
    account = row.attempt.offer.account
    return row.pk, row.address, row.user, account.descriptor.tunnel and account.credentials


async def _hold(row: Tunnel) -> None:
    account, port = row.attempt.offer.account, urlsplit(local_url()).port or 80
    if not account.descriptor.tunnel:
        await _hold_ssh(row, port)
        return
    reach, record = await sync_to_async(connection_for)(account), sync_to_async(lambda problem: _record(row, problem))
    await resolve_name(account.descriptor.tunnel)(reach, row.machine, tunnels.node_port(row.attempt), port, record)


async def _hold_ssh(row: Tunnel, port: int) -> None:
    from jobs.nodes.tunnels.link import Link, hold  # asyncssh is loaded only once a node needs it

    own = row.attempt.offer.account.settings
    user = row.user or ssh_user(own)
    link = Link(row.address, user, tunnels.node_port(row.attempt), row.host_key, own.get("ssh_port", 22))

    def record(problem: str) -> None:
        if link.host_key or timezone.now() >= row.attempt.created_at + BOOT_TIME:
            _record(row, problem, link.host_key)

    await hold(link, tunnels.private_keys(), port, sync_to_async(record))


def _record(row: Tunnel, problem: str, host_key: str = "") -> None:
    if (problem, host_key) != (row.problem, row.host_key):
        if problem and not row.problem:
            with locked(row.attempt.run_id) as run:
                note(run, f"The tunnel to a node is down, and we keep trying. {problem}")
        row.problem, row.host_key = problem, host_key
        row.save(update_fields=["problem", "host_key"])
