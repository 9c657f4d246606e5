"""Reads kubeconfigs. Only `from_files` and `flattened` open a file, and a deployed server calls neither."""

import base64
import os
import shutil
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any

import yaml

from skyfare.clouds.reading import Unusable, json_object, text_of

SECTIONS = {"clusters": "cluster", "users": "user", "contexts": "context"}
FILES = ("certificate-authority", "client-certificate", "client-key")
NOT_ONE = "That is not a kubeconfig. Give the output of `kubectl config view --minify --flatten --raw`."


def parse(text: Any) -> dict[str, Any]:
    try:
        document = _load(text) if isinstance(text, str) else text
    except (yaml.YAMLError, RecursionError, ValueError):
        raise Unusable(NOT_ONE) from None
    if not isinstance(document, Mapping) or not any(map(document.get, SECTIONS)):
        raise Unusable(NOT_ONE)
    return dict(document)


def _load(text: str) -> Any:
    """JSON is YAML too, unless it is indented with tabs."""
    return (text.lstrip().startswith("{") and json_object(text)) or yaml.safe_load(text)


def entries(document: Mapping[str, Any], section: str) -> dict[str, dict[str, Any]]:
    """By name. As for kubectl, the first of a name wins."""
    try:
        listed = reversed(document.get(section) or [])
        return {str(each["name"]): dict(each.get(SECTIONS[section]) or {}) for each in listed}
    except (TypeError, KeyError, ValueError, AttributeError):
        raise Unusable(f"The kubeconfig's `{section}` is damaged. {NOT_ONE.partition('. ')[2]}") from None


def context_of(document: Mapping[str, Any], name: str = "") -> dict[str, Any]:
    """What one context says, with its cluster and its user, under the kubeconfig's own keys."""
    contexts = entries(document, "contexts")
    name = name or str(document.get("current-context") or "") or (next(iter(contexts)) if len(contexts) == 1 else "")
    if name not in contexts:
        problem = f"has no context {name}" if name else "has no current context"
        raise Unusable(f"The kubeconfig {problem}. Name one with --context. It has: {', '.join(contexts) or 'none'}.")
    found = {"context": name, "namespace": contexts[name].get("namespace")}
    for section, kind in (("clusters", "cluster"), ("users", "user")):
        known, wanted = entries(document, section), str(contexts[name].get(kind))
        if wanted not in known:
            raise Unusable(f"The context {name} names the {kind} {wanted}, which the kubeconfig lacks.")
        found = known[wanted] | found
    return found


def paths(environ: Mapping[str, str], home: Path) -> list[Path]:
    listed = [Path(each).expanduser() for each in environ.get("KUBECONFIG", "").split(os.pathsep) if each]
    return [path for path in listed or [home / ".kube/config"] if path.is_file()]


def from_files(files: Iterable[Path]) -> dict[str, Any]:
    """Merged as kubectl merges them, with each path taken from the folder of the file that holds it."""
    merged: dict[str, Any] = {section: [] for section in SECTIONS}
    for file in files:
        if not (text := text_of(file)).strip():
            continue
        document = parse(text)
        merged["current-context"] = merged.get("current-context") or document.get("current-context")
        for section, kind in SECTIONS.items():
            for name, entry in entries(document, section).items():
                merged[section].append({"name": name, kind: _anchored(entry, file.absolute().parent)})
    return merged


def _anchored(entry: dict[str, Any], folder: Path) -> dict[str, Any]:
    entry |= {key: str(folder / str(entry[key])) for key in (*FILES, "tokenFile") if entry.get(key)}
    if isinstance(plugin := entry.get("exec"), dict) and isinstance(command := plugin.get("command"), str):
        # The server may have been started with another PATH.
        found = str(folder / command) if "/" in command else shutil.which(command) or command
        entry["exec"] = plugin | {"command": found}
    return entry


def flattened(context: Mapping[str, Any]) -> dict[str, Any]:
    """With the contents of its certificates' files in place of their names."""
    flat = {key: value for key, value in context.items() if key not in FILES}
    for key in (key for key in FILES if context.get(key) and not context.get(f"{key}-data")):
        try:
            flat[f"{key}-data"] = base64.b64encode(Path(str(context[key])).read_bytes()).decode()
        except OSError as error:
            raise Unusable(f"Cannot read {context[key]}, the kubeconfig's {key}: {error.strerror}.") from None
    return flat
