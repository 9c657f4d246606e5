"""Where a cluster is, and how to sign in to it. It needs no SDK, because the web process's tunnels use it too.

The official client's own loader is not used: it runs and reads whatever a kubeconfig names, with no time limit.
"""

import base64
import functools
import json
import os
import ssl
import subprocess
import tempfile
import time
from collections.abc import Mapping
from datetime import datetime
from pathlib import Path
from typing import Any, NamedTuple

from providers.base import Connection
from providers.errors import BadCredentials
from skyfare.clouds import place_name
from skyfare.clouds.kubernetes.credentials import CERTIFICATES, USE_A_TOKEN

SERVICE_ACCOUNT = Path("/var/run/secrets/kubernetes.io/serviceaccount")
PLUGIN_SECONDS = 30
RECONNECT = "Connect again with `skyfare clouds connect kubernetes`."
_issued: dict[str, tuple[float, dict[str, Any]]] = {}  # by each plugin, with the time until which it is good


class Access(NamedTuple):
    server: str
    namespace: str
    tls: ssl.SSLContext
    headers: dict[str, str]
    server_name: str | None = None
    proxy: str | None = None


def region(connection: Connection) -> str:
    return place_name(connection.credentials["context"])


def to(connection: Connection, *, afresh: bool = False) -> Access:
    """`afresh` asks an exec plugin again, although its last answer has not expired."""
    given = connection.credentials
    if given.get("host_identity"):
        return _own_cluster(given)
    for key, does in (("exec", "run a command"), ("tokenFile", "read one of its own files")):
        if key in given and connection.deployed:
            raise BadCredentials(f"The kubeconfig's `{key}` would have a deployed server {does}. {USE_A_TOKEN}")
    authority, certificate, key = (base64.b64decode(given.get(name, "")).decode() for name in CERTIFICATES)
    token = given.get("token") or (_read(Path(given["tokenFile"])) if "tokenFile" in given else "")
    if "exec" in given:
        issued = _from_plugin(given, afresh)
        token = str(issued.get("token") or "")
        certificate, key = issued.get("clientCertificateData", certificate), issued.get("clientKeyData", key)
    tls = _tls(authority, certificate, key, "insecure-skip-tls-verify" not in given)
    reach = given.get("tls-server-name"), given.get("proxy-url")
    return Access(given["server"], given["namespace"], tls, _bearer(token), *reach)


def _own_cluster(given: Mapping[str, Any]) -> Access:
    """The token is sent only to the address, and under the authority, that the server's own pod was given."""
    if not (host := os.environ.get("KUBERNETES_SERVICE_HOST")):
        raise BadCredentials("The server is not in a Kubernetes pod, so it has no service account. Give a kubeconfig.")
    server = f"https://{f'[{host}]' if ':' in host else host}:{os.environ.get('KUBERNETES_SERVICE_PORT', '443')}"
    namespace = given.get("namespace") or _read(SERVICE_ACCOUNT / "namespace")
    tls = _tls(_read(SERVICE_ACCOUNT / "ca.crt"), "", "", True)
    return Access(server, namespace, tls, _bearer(_read(SERVICE_ACCOUNT / "token")))


def is_beside_the_server(connection: Connection) -> bool:
    """Whether the account's pods go into the namespace of the server's own pod."""
    given = connection.credentials
    return bool(given.get("host_identity")) and given.get("namespace") in (None, _read(SERVICE_ACCOUNT / "namespace"))


def _bearer(token: str) -> dict[str, str]:
    if not (token.isascii() and token.isprintable()):
        raise BadCredentials(f"What the kubeconfig leads to is not a token. {RECONNECT}")
    return {"Authorization": f"Bearer {token}"} if token else {}


def _read(path: Path) -> str:
    try:
        return path.read_text(errors="replace").strip()
    except OSError as error:
        raise BadCredentials(f"The server cannot read {path}: {error.strerror}. {RECONNECT}") from None


@functools.lru_cache(maxsize=32)
def _tls(authority: str, certificate: str, key: str, verify: bool) -> ssl.SSLContext:
    try:
        context = ssl.create_default_context(cadata=authority or None)
        context.verify_flags &= ~ssl.VERIFY_X509_STRICT  # many clusters' authorities lack what Python 3.13 asks for
        if certificate:
            with tempfile.NamedTemporaryFile("w") as file:  # `ssl` takes a key only from a file
                file.write(f"{certificate}\n{key}")
                file.flush()
                context.load_cert_chain(file.name, password="")
    except (ssl.SSLError, TypeError, ValueError):
        raise BadCredentials(
            f"The kubeconfig's certificates are damaged, or do not match its key. {RECONNECT}"
        ) from None
    if not verify:
        context.check_hostname, context.verify_mode = False, ssl.CERT_NONE
    return context


def _from_plugin(given: Mapping[str, Any], afresh: bool) -> dict[str, Any]:
    plugin, name = given["exec"], json.dumps(given, sort_keys=True)
    if afresh or time.time() >= _issued.get(name, (0, {}))[0]:
        cluster = {key: given[key] for key in ("server", CERTIFICATES[0]) if key in given}
        spec = {"interactive": False, "cluster": cluster}
        asked = json.dumps({"apiVersion": plugin["apiVersion"], "kind": "ExecCredential", "spec": spec})
        variables = {**os.environ, **{each["name"]: each["value"] for each in plugin["env"]}}
        printed = _run([plugin["command"], *plugin["args"]], variables | {"KUBERNETES_EXEC_INFO": asked})
        try:
            issued = dict(json.loads(printed)["status"])
            expiry = issued.get("expirationTimestamp")
            _issued[name] = datetime.fromisoformat(expiry).timestamp() - 60 if expiry else time.time() + 600, issued
        except (ValueError, KeyError, TypeError):
            raise BadCredentials(f"The exec plugin {plugin['command']} printed no credential. {RECONNECT}") from None
    return _issued[name][1]


def _run(command: list[str], variables: dict[str, str]) -> str:
    try:
        done = subprocess.run(
            command, env=variables, input="", capture_output=True, text=True, errors="replace", timeout=PLUGIN_SECONDS
        )
    except subprocess.TimeoutExpired:
        problem = f"gave no answer in {PLUGIN_SECONDS} s. It may be waiting for you to sign in"
    except OSError as error:
        problem = f"cannot be run ({error.strerror})"
    else:
        if not done.returncode:
            return done.stdout
        problem = f"failed: {' '.join(done.stderr.split())[-300:].rstrip('.') or f'status {done.returncode}'}"
    fix = "Make `kubectl get pods` work on the server's host."
    raise BadCredentials(f"The exec plugin {command[0]} {problem}. {fix}", cooldown_seconds=60)
