"""Google credentials for a connection, and plain HTTP with them. Light to import, unlike the Compute SDK."""

import json
from functools import lru_cache
from typing import Any

from google.api_core.exceptions import from_http_response
from google.auth.credentials import Credentials
from google.auth.transport.requests import AuthorizedSession
from google.oauth2 import service_account

from providers.base import Connection
from providers.errors import BadCredentials

SCOPES = ["https://www.googleapis.com/auth/cloud-platform"]
TOKEN_URL = "https://oauth2.googleapis.com/token"


def credentials(connection: Connection) -> Credentials:
    endpoint = connection.settings.get("endpoint")
    key = json.dumps(connection.credentials.get("key", {}), sort_keys=True)
    return _credentials(key, f"{endpoint}/token" if endpoint else TOKEN_URL)


def project(connection: Connection) -> str:
    return str(connection.credentials["project"])


def base_url(connection: Connection, service: str) -> str:
    return str(connection.settings.get("endpoint") or f"https://{service}.googleapis.com")


def call(connection: Connection, service: str, method: str, path: str, **arguments: Any) -> Any:
    """One request to a Google API. Raises what the SDKs raise."""
    with AuthorizedSession(credentials(connection)) as session:
        reply = session.request(method, base_url(connection, service) + path, timeout=60, **arguments)
    if not reply.ok:
        raise from_http_response(reply)
    return reply.json()


@lru_cache(maxsize=8)
def _credentials(key: str, token_url: str) -> Credentials:
    # A key names where to sign in. We choose that ourselves, so a pasted key cannot point the server elsewhere.
    info = json.loads(key) | {"token_uri": token_url}
    try:
        return service_account.Credentials.from_service_account_info(info, scopes=SCOPES)
    except (ValueError, TypeError):
        raise BadCredentials("The GCP key is damaged. Make a new one, then run `skyfare clouds connect gcp`.") from None
