"""Finding a cloud's credentials on this machine, and reading pasted ones.

This is in the client because a user's profiles and variables are where the CLI runs. It contacts nothing, and no
message quotes what it read.
"""

import os
from collections.abc import Iterator, Mapping
from contextlib import suppress
from datetime import UTC, datetime
from importlib import import_module
from pathlib import Path
from typing import Any, Protocol, cast

from skyfare.clouds import CLOUDS
from skyfare.clouds.reading import Flag, Found, Kind, Unusable, json_object, moment

EXPIRES = {"--expires": ("expires_at", "when the key or secret expires, if it does not say: 2030-01-31T18:00Z")}


class Reader(Protocol):
    """A provider's `credentials` module. It may also have these:

    - `FLAGS`: {flag of `clouds connect`: a `Flag`, or its field and help}
    - `gather(flags, text, name)`: a `Gathered`, in place of `sources`. Only the CLI calls it, so it may read files and
      run programs. It gets the flags that were given, by field, the text of --file or --paste if any, and --name
    - `OWNED`: true if the machines are the user's own, so that nothing is bought
    - `YAML`: true if what is pasted is YAML, in which a brace does not mean JSON
    - `HOST`: what the identity of the server's host is called, if `check` takes the field `host_identity`
    - `in_namespace(policy, name)`: its policy for another namespace
    - `kind(fields)`: a `Kind`, unless its credentials are always a key that lasts
    - `is_temporary(fields)`: whether they are certain to expire within days
    """

    PASTE: str  # what to ask the user for

    def sources(self, environ: Mapping[str, str], home: Path) -> Iterator[tuple[str, Mapping[str, Any]]]:
        """Each place to look, with the fields found there."""

    def from_text(self, text: str) -> dict[str, Any]: ...

    def check(self, fields: Mapping[str, Any]) -> dict[str, Any]:
        """The fields to store. Raises Unusable."""


def reader(cloud: str) -> Reader:
    return cast(Reader, import_module(f"skyfare.clouds.{CLOUDS[cloud].folder}.credentials"))


def flags(cloud: str) -> dict[str, Flag]:
    return {name: Flag(*each) for name, each in (getattr(reader(cloud), "FLAGS", {}) | EXPIRES).items()}


def host_identity(cloud: str) -> str:
    """What this cloud calls the identity of a host, or nothing if it has none."""
    return getattr(reader(cloud), "HOST", "")


def find(
    cloud: str, environ: Mapping[str, str] = os.environ, home: Path | None = None, overrides: Mapping[str, Any] = {}
) -> list[Found]:
    """The credentials here, in the order that the cloud's own tools prefer them. Never the host's identity.

    It also finds those that are usable only with `overrides`, such as a person's sign-in that may impersonate.
    """
    found = []
    for source, given in reader(cloud).sources(environ, home or Path.home()):
        for more in (overrides, {}):  # a mistake in a flag must not hide a source: `parse` reports it later
            with suppress(Unusable):
                found.append(Found(source, parse(cloud, {**given, "host_identity": False}, **more)))
                break
    return found


def parse(cloud: str, given: str | Mapping[str, Any], **overrides: str | None) -> dict[str, Any]:
    """Credentials in the form that the server stores, from pasted text or from fields."""
    is_yaml = getattr(reader(cloud), "YAML", False)
    if isinstance(given, str) and "{" in given and not (is_yaml or json_object(given)):
        raise Unusable("That JSON is cut off or damaged. Copy all of it again.")
    fields = reader(cloud).from_text(given.lstrip("\ufeff").strip()) if isinstance(given, str) else dict(given)
    fields |= {name: value for name, value in overrides.items() if value}
    if fields.get("host_identity") and not host_identity(cloud):
        raise Unusable(f"{CLOUDS[cloud].title} gives its hosts no identity. Give {reader(cloud).PASTE}.")
    parsed = dict(reader(cloud).check(fields))
    if expiry := fields.get("expires_at") or parsed.get("expires_at"):
        if parsed.get("host_identity"):
            raise Unusable("A host's identity does not expire. Leave the expiry out.")
        parsed["expires_at"] = moment(expiry)
    return parsed


def accept(cloud: str, given: str | Mapping[str, Any], **overrides: str | None) -> dict[str, Any]:
    """The same for an account that is being connected. Once its credentials expire, nothing can remove its machines."""
    parsed = parse(cloud, given, **overrides)
    if has_expired(parsed):
        raise Unusable(f"These credentials {summary(cloud, parsed)['expiry']}. Get new ones.")
    if "expires_at" not in parsed and _is_temporary(cloud, parsed):
        raise Unusable(
            "These credentials are temporary, and do not say when they expire. Give that time with --expires, or "
            "connect a role or a profile, which Skyfare can renew."
        )
    return parsed


def has_expired(fields: Mapping[str, Any]) -> bool:
    return "expires_at" in fields and datetime.fromisoformat(fields["expires_at"]) <= datetime.now(UTC)


def summary(cloud: str, fields: Mapping[str, Any]) -> dict[str, Any]:
    """What may be shown of stored credentials."""
    kind, expiry = getattr(reader(cloud), "kind", lambda _: Kind("API key"))(fields)
    if expires_at := fields.get("expires_at"):
        expiry = f"{'expired ' * has_expired(fields)}{datetime.fromisoformat(expires_at):%Y-%m-%d %H:%M} UTC"
    return {"kind": kind, "expiry": expiry, "expires_at": expires_at}


def _is_temporary(cloud: str, fields: Mapping[str, Any]) -> bool:
    return bool(getattr(reader(cloud), "is_temporary", lambda _: False)(fields))
