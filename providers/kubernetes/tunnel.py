"""A pod's way to a server that has no public URL: one `exec` through the API server, which runs the relay in the pod.

It runs in the web process's event loop, which the official client's blocking streams could not share.
"""

import asyncio
import json
from collections.abc import Awaitable, Callable
from contextlib import suppress
from typing import Any
from urllib.parse import urlencode

from websockets.asyncio.client import ClientConnection, connect
from websockets.exceptions import InvalidStatus, WebSocketException
from websockets.typing import Subprotocol

from providers.base import Connection
from providers.errors import ProviderError
from providers.kubernetes import access
from providers.kubernetes.pod.relay import Relay
from skyfare.clouds.kubernetes.config import CONTAINER, OWN_FOLDERS

STDIN, STDOUT = b"\0", b"\1"
RETRY_SECONDS = 2
# The pod's command may still be installing a Python.
RELAY = "until [ -e {0}/python ]; do sleep 0.2; done; exec {0}/python -I -S {1}/relay.py {port}"
Note = Callable[[str], Awaitable[None]]


class _Direct(connect):
    def process_redirect(self, exc: Exception) -> Exception:
        return exc  # which would take the token elsewhere


async def hold(connection: Connection, pod: str, node_port: int, server_port: int, note: Note) -> None:
    """Keeps the tunnel open until cancelled. `note` gets each problem, and an empty string once it is open."""
    refused = False
    while True:
        try:
            reach = await asyncio.to_thread(access.to, connection, afresh=refused)
            async with _exec(reach, pod, RELAY.format(*OWN_FOLDERS, port=node_port)) as stream:
                refused, problem = False, await _relay(stream, server_port, note)
        except InvalidStatus as error:
            refused, problem = error.response.status_code == 401, _message(bytes(error.response.body)) or str(error)
        except (OSError, WebSocketException, ProviderError) as error:
            problem = str(error) or "no answer"
        await note(f"Exec in the pod {pod}: {problem}")
        await asyncio.sleep(RETRY_SECONDS * (5 if refused else 1))


def _exec(reach: access.Access, pod: str, script: str) -> connect:
    streams = dict.fromkeys(("stdin", "stdout", "stderr"), "true")
    query = urlencode({"container": CONTAINER, "command": ["/bin/sh", "-c", script], **streams}, doseq=True)
    named: dict[str, Any] = {"server_hostname": reach.server_name} if reach.server_name else {}
    return _Direct(
        f"wss{reach.server.removeprefix('https')}/api/v1/namespaces/{reach.namespace}/pods/{pod}/exec?{query}",
        subprotocols=[Subprotocol("v4.channel.k8s.io")],
        additional_headers=reach.headers,
        ssl=reach.tls,
        proxy=reach.proxy or True,
        compression=None,
        open_timeout=30,
        close_timeout=2,
        ping_interval=None,  # the relay has its own, which also proves the pod's end
        **named,
    )


async def _relay(stream: ClientConnection, server_port: int, note: Note) -> str:
    """Returns why it ended."""
    frames, complaints = asyncio.StreamReader(), bytearray()

    async def send(data: bytes) -> None:
        try:
            await stream.send(STDIN + data)
        except WebSocketException as error:
            raise OSError(error) from None

    async def receive() -> None:
        with suppress(WebSocketException):
            async for message in stream:
                if isinstance(message, bytes) and message[:1] == STDOUT:
                    frames.feed_data(message[1:])
                elif isinstance(message, bytes):
                    complaints[:] = (complaints + message[1:])[-1000:]
        frames.feed_eof()

    async def announce() -> None:
        await relay.heard.wait()
        await note("")

    relay = Relay(frames, send)
    helpers = [asyncio.create_task(receive()), asyncio.create_task(announce())]
    try:
        await relay.run(lambda: asyncio.open_connection("127.0.0.1", server_port))
    finally:
        for task in helpers:
            task.cancel()
    return _message(bytes(complaints)) or "the connection dropped"


def _message(said: bytes) -> str:
    with suppress(ValueError, TypeError, AttributeError):
        return str(json.loads(said).get("message", ""))
    return " ".join(said.decode(errors="replace").split())[-300:]
