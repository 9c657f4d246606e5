"""A node's way back to a server that has no public URL: a port that its host chose, forwarded over SSH."""

import asyncio
from collections.abc import Awaitable, Callable

import asyncssh
from asgiref.sync import sync_to_async

from providers.base import Connection
from providers.errors import ProviderError
from providers.ssh import pool
from providers.ssh.pool import Host
from providers.ssh.sessions import Problem, Session
from skyfare.errors import SkyfareError

RETRY_SECONDS = 3


async def hold(
    connection: Connection, name: str, _: int, server_port: int, note: Callable[[str], Awaitable[None]]
) -> None:
    """Until it is cancelled. The host has chosen the node's port. Pins are read at each try, as one may be new."""
    while True:
        try:
            session, host, port = await sync_to_async(_way_to)(connection, name)
            async with session, await session.open(host.route) as ssh:
                try:
                    await ssh.forward_remote_port("127.0.0.1", port, "127.0.0.1", server_port)
                except asyncssh.ChannelListenError:
                    await session.run(ssh, {"tunnel": {"name": name, "is_open": False}})
                    raise Problem(f"Port {port} of {host.name} is not free yet.") from None
                await note("")
                await _leave_pid(session, ssh, name)
                await ssh.wait_closed()
                await note(f"The connection to {host.name} dropped.")
        except (Problem, ProviderError, SkyfareError, OSError, asyncssh.Error) as error:
            await note(str(error))
        await asyncio.sleep(RETRY_SECONDS)


async def _leave_pid(session: Session, ssh: asyncssh.SSHClientConnection, name: str) -> None:
    """The tunnel works without, so a host that is too busy or too full for this keeps it."""
    try:
        await session.run(ssh, {"tunnel": {"name": name, "is_open": True}})
    except Problem:
        return


def _way_to(connection: Connection, name: str) -> tuple[Session, Host, int]:
    node = pool.placement(connection, name.rpartition("-")[0]).get(name, {})
    if "tunnel" not in node.get("ports", {}):
        raise Problem("The node was started without a tunnel.")
    return Session(connection), pool.as_listed(connection, Host(*node["host"])), node["ports"]["tunnel"]
