"""What the clouds' credential readers share."""

import json
import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from datetime import UTC, datetime
from pathlib import Path
from typing import Any, NamedTuple

from skyfare.text import decode


class Unusable(ValueError):
    pass


@dataclass(frozen=True)
class Found:
    source: str
    credentials: dict[str, Any] = field(repr=False)


class Flag(NamedTuple):
    """A provider's own flag of `clouds connect`. Unless it says otherwise, it gives a field of the credentials."""

    field: str
    about: str
    many: bool = False  # it may be repeated, and gives a list
    setting: bool = False  # it gives the account's setting of that name
    local: bool = False  # it names something on the user's computer, so only `gather` sees it, and no page has it


class Gathered(NamedTuple):
    """An account, as the CLI has put it together from flags and the user's files."""

    credentials: str | Mapping[str, Any]
    settings: Mapping[str, Any] = {}  # these take the place of what the flags gave
    name: str = ""  # unless --name gives one
    notes: Sequence[str] = ()  # what the user is told


class Kind(NamedTuple):
    """What credentials are and when they expire, in words that hold no secret."""

    name: str
    expiry: str = "never"


RENEWED = "never (renewed)"
UNKNOWN = "unknown"


def text_of(path: Path) -> str:
    try:
        return decode(path.read_bytes())
    except OSError:
        return ""


def json_object(text: str) -> dict[str, Any]:
    """The first JSON object in the text, past any warnings that a cloud's CLI printed around it."""
    try:
        return dict(json.JSONDecoder().raw_decode(text, text.index("{"))[0])
    except ValueError:
        return {}


def assignments(text: str) -> dict[str, str]:
    """`name = value` lines, as in an INI file, a shell or PowerShell, with names in lower case."""
    lines = re.findall(r"^\s*(?:export |set |\$env:)?(\w+)\s*[=:]\s*(.*?)\s*$", text, re.MULTILINE | re.IGNORECASE)
    return {name.lower(): value.strip("\"'") for name, value in lines}


def word(fields: Mapping[str, Any], *names: str) -> str:
    """The first of these fields that is given. Keys and ids are printable ASCII without spaces."""
    value = next((fields[name] for name in names if fields.get(name)), "")
    if not isinstance(value, str) or not re.fullmatch(r"[!-~]*", value.strip()):
        raise Unusable(f"{names[0]} holds a space or an unusual character. Copy it again.")
    return value.strip()


def asks_for_host(fields: Mapping[str, Any], *instead: str) -> bool:
    """Whether the identity of the server's host is asked for, which rules out these other fields."""
    asked = fields.get("host_identity") or False
    if not isinstance(asked, bool):
        raise Unusable("host_identity is true or false.")
    if asked and any(map(fields.get, instead)):
        raise Unusable("Give a key or ask for the host's identity, not both.")
    return asked


def moment(written: Any) -> str:
    """A time in ISO 8601, as UTC. One with no zone is taken to be in UTC."""
    try:
        parsed = datetime.fromisoformat(str(written).strip().replace("UTC", "Z").replace(" Z", "Z"))
        return f"{parsed.replace(tzinfo=parsed.tzinfo or UTC).astimezone(UTC):%Y-%m-%dT%H:%M:%SZ}"
    except (ValueError, OverflowError):
        raise Unusable("The expiry is not a time. Write it like 2030-01-31T18:00Z.") from None
