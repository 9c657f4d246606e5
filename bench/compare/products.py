"""How each product is started and asked for its status. None of these requests needs a cloud."""

import json
import sys
from collections.abc import Awaitable, Callable
from dataclasses import dataclass
from pathlib import Path

from bench.kit.http import Client

DSTACK_PORT, DSTACK_TOKEN, SKYPILOT_PORT = 3000, "bench", 46580
QUIET = {
    "SKYPILOT_DISABLE_USAGE_COLLECTION": "1",
    "DO_NOT_TRACK": "1",
    "AWS_EC2_METADATA_DISABLED": "true",
    "NO_GCE_CHECK": "true",
}  # dstack reports only to a Sentry or an OpenTelemetry address that its environment names


@dataclass(frozen=True)
class Product:
    package: str
    python: str
    cli: list[str]
    start: list[str]
    list_runs: str
    client: Callable[[], Client]
    status: Callable[[Client], Awaitable[bytes]]
    most_calls: int = 10_000


def _skyfare_client() -> Client:
    return Client(**json.loads((Path.home() / ".skyfare/local-login.json").read_text()))


async def _skyfare_status(client: Client) -> bytes:
    return (await client.send("GET", "/api/v1/runs/")).body


async def _dstack_status(client: Client) -> bytes:
    return (await client.send("POST", "/api/runs/list", b'{"project_name": "main", "limit": 100}')).body


async def _skypilot_status(client: Client) -> bytes:
    """It queues the request, and a second one waits for the answer."""
    user = {"SKYPILOT_USER_ID": "bench000", "SKYPILOT_USER": "bench"}
    queued = await client.send("POST", "/status", json.dumps({"env_vars": user}).encode())
    answer = await client.call("GET", f"/api/get?request_id={queued.headers['x-skypilot-request-id']}")
    return json.dumps({name: answer[name] for name in ("status", "return_value")}).encode()


PRODUCTS = {
    "skyfare": Product(
        package="skyfare",
        python=sys.executable,
        cli=[sys.executable, "-m", "skyfare"],
        start=["server", "start", "--detach", "--port", "0"],
        list_runs="status",
        client=_skyfare_client,
        status=_skyfare_status,
    ),
    "dstack": Product(
        package="dstack",
        python="python",
        cli=["dstack"],
        start=["server", "--yes", "--port", str(DSTACK_PORT), "--token", DSTACK_TOKEN],
        list_runs="ps",
        client=lambda: Client(f"http://127.0.0.1:{DSTACK_PORT}", DSTACK_TOKEN),
        status=_dstack_status,
    ),
    "skypilot": Product(
        package="sky",
        python="python",
        cli=["sky"],
        start=["api", "start"],
        list_runs="status",
        client=lambda: Client(f"http://127.0.0.1:{SKYPILOT_PORT}", ""),
        status=_skypilot_status,
        most_calls=10,  # its server passes 7 GB under 100
    ),
}
