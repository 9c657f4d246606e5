"""boto3 sessions and clients for a connection."""

import threading
from contextlib import suppress
from datetime import datetime
from functools import lru_cache
from typing import Any

import boto3
from botocore.config import Config
from botocore.session import get_session
from botocore.utils import parse_timestamp

from providers.base import Connection
from providers.errors import BadCredentials

HOME_REGION = "us-east-1"  # for services that are global, or served from few regions

_SESSION_ARGUMENTS = {
    "access_key_id": "aws_access_key_id",
    "secret_access_key": "aws_secret_access_key",
    "session_token": "aws_session_token",
    "profile": "profile_name",
}
_building = threading.Lock()  # clients may be shared between threads, but a session may not

Arguments = tuple[tuple[str, str], ...]


def session(connection: Connection) -> boto3.Session:
    return _session(_arguments(connection))


def client(connection: Connection, service: str, region: str = HOME_REGION, *, attempts: int = 2) -> Any:
    """A kept client whose timeouts are short enough that a dead region does not outlast a poll."""
    with _building:
        return _client(_arguments(connection), connection.settings.get("endpoint"), service, region, attempts)


def _arguments(connection: Connection) -> Arguments:
    given = connection.credentials
    if not given.get("profile") and not (given.get("access_key_id") and given.get("secret_access_key")):
        # Given nothing, boto3 would act as whoever the server's host happens to be.
        raise BadCredentials("This AWS account has no key. Run `skyfare clouds connect aws`.")
    return tuple((theirs, given[ours]) for ours, theirs in _SESSION_ARGUMENTS.items() if given.get(ours))


@lru_cache(maxsize=8)
def _session(arguments: Arguments) -> boto3.Session:
    core = get_session()
    core.get_component("response_parser_factory").set_parser_defaults(timestamp_parser=_timestamp)
    return boto3.Session(botocore_session=core, **dict(arguments))


def _timestamp(value: Any) -> datetime:
    """botocore's own parser takes half of a price poll's time."""
    if isinstance(value, str) and value.endswith("Z"):
        with suppress(ValueError):
            return datetime.fromisoformat(value)
    parsed: datetime = parse_timestamp(value)
    return parsed


@lru_cache(maxsize=256)
def _client(arguments: Arguments, endpoint: str | None, service: str, region: str, attempts: int) -> Any:
    config = Config(connect_timeout=5, read_timeout=20, retries={"mode": "standard", "total_max_attempts": attempts})
    if service == "s3":
        config = config.merge(Config(signature_version="s3v4", s3={"addressing_style": "path" if endpoint else "auto"}))
    return _session(arguments).client(service, region_name=region, endpoint_url=endpoint, config=config)
