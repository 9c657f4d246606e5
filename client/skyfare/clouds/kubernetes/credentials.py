"""One context of a kubeconfig, cut down to the keys that Skyfare knows, or the service account of the server's pod."""

import base64
import json
import os
import re
from collections.abc import Iterator, Mapping
from contextlib import suppress
from datetime import UTC, datetime
from pathlib import Path
from typing import Any
from urllib.parse import urlsplit

from skyfare.clouds.kubernetes import kubeconfig
from skyfare.clouds.reading import RENEWED, UNKNOWN, Flag, Gathered, Kind, Unusable, asks_for_host, text_of, word
from skyfare.errors import BadInput

OWNED = True
YAML = True
PASTE = "a kubeconfig: the output of `kubectl config view --minify --flatten --raw`"
HOST = "the service account of the server's own pod"
FLAGS = {
    "--kubeconfig": Flag("kubeconfig", "a kubeconfig file; by default, the ones that kubectl reads", local=True),
    "--context": Flag("context", "the kubeconfig's context; by default, its current one"),
    "--namespace": Flag("namespace", "where the pods go; by default, the context's namespace"),
    "--token-file": Flag("token_file", "a service account's token, to use in place of the context's user", local=True),
    "--rate": Flag("rates", "GPU=X, in USD for an hour of one GPU; may be repeated", many=True, setting=True),
}
USE_A_TOKEN = "Connect with a service account's token and `--token-file`. docs/kubernetes.md has the three commands."

IN_CLUSTER = "in-cluster"
CERTIFICATES = ("certificate-authority-data", "client-certificate-data", "client-key-data")
USERS = ("token", "tokenFile", "exec", "client-certificate-data", "client-key-data")
UNSUPPORTED = ("auth-provider", "username", "password", "as", "as-uid", "as-groups", "as-user-extra")
NAMESPACE = "[a-z0-9]([a-z0-9-]{0,61}[a-z0-9])?"
NO_NAMESPACE = "{} is not a namespace. Its name has lower-case letters, digits and dashes."


def sources(environ: Mapping[str, str], home: Path) -> Iterator[tuple[str, Mapping[str, Any]]]:
    with suppress(Unusable):
        document = kubeconfig.from_files(kubeconfig.paths(environ, home))
        current = document.get("current-context")
        for name in sorted(kubeconfig.entries(document, "contexts"), key=lambda name: name != current):
            with suppress(Unusable):
                yield f"context {name}", kubeconfig.flattened(kubeconfig.context_of(document, name))


def gather(flags: Mapping[str, Any], text: str | None, name: str) -> Gathered:
    if text is not None and "kubeconfig" in flags:
        raise Unusable("Give the kubeconfig once: with `--kubeconfig`, `--file` or `--paste`.")
    files = [Path(flags["kubeconfig"]).expanduser()] if "kubeconfig" in flags else []
    if files and not os.access(files[0], os.R_OK):
        raise Unusable(f"Cannot read {files[0]}. Check the path after `--kubeconfig`.")
    if text is None and not (files := files or kubeconfig.paths(os.environ, Path.home())):
        raise Unusable(f"There is no kubeconfig here. Give `--kubeconfig`, or use --host-identity for {HOST}.")
    document = kubeconfig.from_files(files) if text is None else kubeconfig.parse(text)
    context = kubeconfig.context_of(document, flags.get("context", ""))
    if "token_file" in flags:
        if not (token := text_of(Path(flags["token_file"]).expanduser()).strip()):
            raise Unusable(f"There is no token in {flags['token_file']}.")
        own = (*USERS, *UNSUPPORTED, "client-certificate", "client-key")
        context = {key: value for key, value in context.items() if key not in own} | {"token": token}
    namespace = flags.get("namespace") or context["namespace"] or "default"
    note = f"Using the context {context['context']} and the namespace {namespace}."
    return Gathered(kubeconfig.flattened(context), notes=[note])


def from_text(text: str) -> dict[str, Any]:
    return {"kubeconfig": kubeconfig.parse(text)}


def check(fields: Mapping[str, Any]) -> dict[str, Any]:
    """It opens no file and runs nothing. `exec` and `tokenFile` are kept, for a server that may use them."""
    if asks_for_host(fields, "kubeconfig", "server", "proxy-url", *USERS):
        # Nothing here may say where the server's own token is sent.
        return {"host_identity": True, **_place(fields, IN_CLUSTER, "")}
    if fields.get("kubeconfig"):
        context = kubeconfig.context_of(kubeconfig.parse(fields["kubeconfig"]), str(fields.get("context") or ""))
        fields = context | {"namespace": fields.get("namespace") or context["namespace"]}
    if not fields.get("server"):
        raise Unusable(f"No cluster is named. Give {PASTE}.")
    for key in (key for key in kubeconfig.FILES if fields.get(key) and not fields.get(f"{key}-data")):
        raise Unusable(f"The kubeconfig's {key} is a file, which the server does not open. Give {PASTE}.")
    for key in filter(fields.get, UNSUPPORTED):
        raise Unusable(f"Skyfare does not sign in with a kubeconfig's `{key}`. {USE_A_TOKEN}")
    return _place(fields, "default", "default") | _cluster(fields) | _user(fields)


def _place(fields: Mapping[str, Any], context: str, namespace: str) -> dict[str, str]:
    context, namespace = fields.get("context") or context, word(fields, "namespace") or namespace
    if not isinstance(context, str) or not context.isprintable():
        raise Unusable("The context's name holds an unusual character. Rename it with `kubectl config rename-context`.")
    if namespace and not re.fullmatch(NAMESPACE, namespace):
        raise Unusable(NO_NAMESPACE.format(namespace))
    return {"context": context.strip().strip("/")} | ({"namespace": namespace} if namespace else {})


def _cluster(fields: Mapping[str, Any]) -> dict[str, Any]:
    found: dict[str, Any] = {"server": _url(fields, "server", "https").rstrip("/")}
    found |= {"proxy-url": _url(fields, "proxy-url", "http")} if fields.get("proxy-url") else {}
    found |= {"tls-server-name": name} if (name := word(fields, "tls-server-name")) else {}
    found |= {"insecure-skip-tls-verify": True} if fields.get("insecure-skip-tls-verify") is True else {}
    return found | _certificates(fields, CERTIFICATES[:1])


def _url(fields: Mapping[str, Any], key: str, scheme: str) -> str:
    with suppress(ValueError):
        parts = urlsplit(written := word(fields, key))
        signs_in = key == "server" and "@" in parts.netloc
        if parts.scheme == scheme and parts.hostname and parts.port != 0 and not (signs_in or {*"?#"} & {*written}):
            return written
    raise Unusable(f"Write the kubeconfig's {key} like {scheme}://HOST:PORT.")


def _certificates(fields: Mapping[str, Any], keys: tuple[str, ...]) -> dict[str, str]:
    found = {key: "".join(str(fields[key]).split()) for key in keys if fields.get(key)}
    for key, value in found.items():
        with suppress(ValueError):
            if "-----BEGIN " in base64.b64decode(value, validate=True).decode():
                continue
        raise Unusable(f"The kubeconfig's {key} is left out or damaged. Give {PASTE}.")
    return found


def _user(fields: Mapping[str, Any]) -> dict[str, Any]:
    found: dict[str, Any] = _certificates(fields, CERTIFICATES[1:])
    if len(found) == 1:
        raise Unusable("The kubeconfig has a client certificate or its key, and not both.")
    if (token := word(fields, "token")) == "REDACTED":
        raise Unusable(f"The kubeconfig's token is left out. Give {PASTE}.")
    if token:
        return found | {"token": token} | _expiry(token)
    if fields.get("tokenFile"):
        return found | {"tokenFile": str(fields["tokenFile"])}
    if fields.get("exec"):
        return found | {"exec": _plugin(fields["exec"])}
    if not found:
        raise Unusable(f"The context's user has no token, certificate or exec plugin. {USE_A_TOKEN}")
    return found


def _plugin(given: Any) -> dict[str, Any]:
    try:
        return {
            "apiVersion": str(given.get("apiVersion") or "client.authentication.k8s.io/v1"),
            "command": _text(given["command"]),
            "args": [_text(each) for each in given.get("args") or []],
            "env": [{"name": _text(each["name"]), "value": _text(each["value"])} for each in given.get("env") or []],
        }
    except (TypeError, KeyError, AttributeError):
        raise Unusable("The kubeconfig's `exec` is damaged. It needs a `command`, and lists for the rest.") from None


def _text(value: Any) -> str:
    if not isinstance(value, str | int) or "\0" in str(value):
        raise TypeError
    return str(value)


def _claims(token: str) -> dict[str, Any]:
    with suppress(ValueError, IndexError, TypeError):
        return dict(json.loads(base64.urlsafe_b64decode(token.split(".")[1] + "==")))
    return {}


def _expiry(token: str) -> dict[str, str]:
    with suppress(KeyError, ValueError, TypeError, OverflowError, OSError):
        return {"expires_at": datetime.fromtimestamp(_claims(token)["exp"], UTC).isoformat()}
    return {}


def kind(fields: Mapping[str, Any]) -> Kind:
    if fields.get("host_identity"):
        return Kind("the server's service account", RENEWED)
    if "exec" in fields:
        return Kind(f"exec plugin {Path(fields['exec']['command']).name}", "when the plugin's sign-in does")
    if "token" in fields:
        return Kind("token", "never" if _claims(fields["token"]) else UNKNOWN)
    return Kind("token file" if "tokenFile" in fields else "client certificate", UNKNOWN)


def in_namespace(policy: dict[str, Any], namespace: str) -> dict[str, Any]:
    """The cluster-wide role is named after it, so that a second namespace's policy leaves the first's as it is."""
    if not re.fullmatch(NAMESPACE, namespace):
        raise BadInput(NO_NAMESPACE.format(namespace))
    moved = json.loads(json.dumps(policy).replace('"namespace": "skyfare"', f'"namespace": "{namespace}"'))
    for item in moved["items"]:
        if item["kind"] == "Namespace":
            item["metadata"]["name"] = namespace
        elif item["kind"].startswith("Cluster") and namespace != "skyfare":
            item["metadata"]["name"] = item.get("roleRef", {})["name"] = f"skyfare-{namespace}"
    return dict(moved)
