"""Calls to the API server through the official client, with its answers as plain JSON and its errors as ours.

The client's generated models are left aside: building them costs many times more than reading a large cluster may.
"""

import functools
import json
import ssl
from collections.abc import Iterator
from contextlib import suppress
from datetime import UTC, datetime
from email.utils import parsedate_to_datetime
from typing import Any
from urllib.parse import urlencode

import msgspec
import urllib3
from kubernetes.client import ApiClient, ApiException, Configuration

from providers.base import Connection
from providers.errors import BadCredentials, BadRequest, NoQuota, OutcomeUnknown, ProviderError, Throttled
from providers.kubernetes import access
from providers.kubernetes.fields import Page

TIMEOUT = (10, 60)
PAGE = 500
HEADERS = {"Accept": "application/json", "Accept-Encoding": "gzip", "Content-Type": "application/json"}
POLICY = "`skyfare clouds policy kubernetes` prints the rights that Skyfare needs, for `kubectl apply`."
Json = dict[str, Any]
_decoder = functools.cache(msgspec.json.Decoder)


class Forbidden(BadCredentials):
    """The user lacks a right."""


class Missing(BadRequest):
    pass


class Exists(BadRequest):
    pass


class Api:
    def __init__(self, connection: Connection) -> None:
        self.connection = connection
        self.access = access.to(connection)
        self.now = datetime.now(UTC)  # by the cluster's clock once it has answered, since its objects' times are too

    @property
    def namespace(self) -> str:
        return self.access.namespace

    def ours(self, kind: str, name: str = "") -> str:
        return f"/api/v1/namespaces/{self.namespace}/{kind}/{name}".rstrip("/")

    def call(self, method: str, path: str, body: Json | None = None, shape: Any = Json, **query: Any) -> Json:
        try:
            return dict(_decoder(shape).decode(self.send(method, path, body, **query)))
        except msgspec.DecodeError:
            raise OutcomeUnknown(f"{self.access.server} does not answer like a Kubernetes API server.") from None

    def items(self, path: str, shape: Any = Json, **query: Any) -> Iterator[Json]:
        """A page at a time, so that a large cluster is never in memory whole."""
        while True:
            page = self.call("GET", path, None, Page[shape], limit=PAGE, **query)
            yield from page["items"] or ()
            if not (token := page["metadata"].get("continue")):
                return
            query["continue"] = token

    def delete(self, path: str, **query: Any) -> None:
        with suppress(Missing):
            self.call("DELETE", path, **query)

    def send(self, method: str, path: str, body: Json | None = None, **query: Any) -> bytes:
        target = f"{path}?{urlencode(query)}" if query else path
        status, headers, data = self._once(method, target, body)
        if status == 401 and "exec" in self.connection.credentials:
            self.access = access.to(self.connection, afresh=True)
            status, headers, data = self._once(method, target, body)
        with suppress(KeyError, ValueError):
            self.now = parsedate_to_datetime(headers["Date"])
        if status >= 300:
            raise _refusal(status, headers, data)
        return data

    def _once(self, method: str, target: str, body: Json | None) -> tuple[int, Any, bytes]:
        reach = self.access
        client = _client(reach.server, reach.tls, reach.server_name, reach.proxy)
        try:
            reply = client.call_api(method, reach.server + target, HEADERS | reach.headers, body, None, TIMEOUT)
            return reply.status, reply.headers, reply.read()
        except (ApiException, urllib3.exceptions.HTTPError, OSError) as error:
            why = " ".join(str(getattr(error, "reason", None) or error).rpartition(">: ")[2].split())
            if "CERTIFICATE_VERIFY_FAILED" in why:
                why = f"{reach.server} has a certificate that the kubeconfig does not trust: {why}."
                raise BadCredentials(f"{why} {access.RECONNECT}") from None
            raise OutcomeUnknown(f"There is no answer from {reach.server}: {why}") from None


@functools.lru_cache(maxsize=32)
def _client(server: str, tls: ssl.SSLContext, server_name: str | None, proxy: str | None) -> ApiClient:
    configuration = Configuration(host=server)
    configuration.retries = False  # nor is a redirect followed, which could take the token elsewhere
    configuration.verify_ssl, configuration.tls_server_name = tls.verify_mode != ssl.CERT_NONE, server_name
    if not configuration.verify_ssl:  # `clouds check` says so, where urllib3 would with every request
        urllib3.disable_warnings(urllib3.exceptions.InsecureRequestWarning)
    if proxy:
        configuration.proxy, configuration.no_proxy = proxy, ""
    if configuration.proxy and (login := urllib3.util.parse_url(configuration.proxy).auth):
        configuration.proxy_headers = urllib3.make_headers(proxy_basic_auth=login)
    client = ApiClient(configuration)
    client.rest_client.pool_manager.connection_pool_kw["ssl_context"] = tls
    return client


def _refusal(status: int, headers: Any, data: bytes) -> ProviderError:
    try:
        reply = json.loads(data)
        said, reason = str(reply["message"]).rstrip("."), reply.get("reason")
    except (ValueError, KeyError, TypeError):  # a load balancer's page, which says nothing of any object
        if status not in (401, 429):
            return OutcomeUnknown(f"The cluster answered with HTTP {status}.")
        said, reason = f"HTTP {status}", ""
    if status == 401:
        return BadCredentials(f"The cluster does not accept the credentials ({said}). {access.RECONNECT}")
    if status == 429 or reason == "Conflict":
        wait = headers.get("Retry-After", "")
        return Throttled(f"The cluster is busy: {said}.", retry_after=int(wait) if wait.isdigit() else 2)
    if status >= 500 and "admission webhook" not in said and "failed calling webhook" not in said:
        return OutcomeUnknown(f"The cluster failed: {said}.")
    if "exceeded quota" in said:
        said = said.rpartition("forbidden: ")[2]
        message = f"The namespace has no room: {said}. Wait, or have its ResourceQuota raised."
        return NoQuota(message, unit="gpus" if "/gpu" in said else "machines", cooldown_seconds=60)
    if status == 403 and " cannot " in said and " resource " in said:
        return Forbidden(f"{said}. {POLICY}")
    kind = Missing if status == 404 else Exists if reason == "AlreadyExists" else BadRequest
    return kind(f"The cluster refused: {said}.")
