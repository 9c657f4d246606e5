"""Finding a cloud's credentials on this machine, and reading pasted ones.

This is in the client because a user's profiles and variables are where the CLI runs. It contacts nothing, and no
message quotes what it read. Each cloud's module has `PASTE` (what to ask for), `sources`, `from_text` and `check`.
"""

import os
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any

from skyfare.credentials import aws, azure, gcp, lambda_cloud
from skyfare.credentials.reading import Found, Unusable, json_object

__all__ = ["CLOUDS", "Found", "Unusable", "find", "parse"]

CLOUDS: dict[str, Any] = {"aws": aws, "gcp": gcp, "azure": azure, "lambda": lambda_cloud}


def find(cloud: str, environ: Mapping[str, str] = os.environ, home: Path | None = None) -> list[Found]:
    """The usable credentials here, in the order that the cloud's own tools prefer them."""
    found = []
    for source, given in CLOUDS[cloud].sources(environ, home or Path.home()):
        with suppress(Unusable):
            found.append(Found(source, parse(cloud, given)))
    return found


def parse(cloud: str, given: str | Mapping[str, Any], **overrides: str | None) -> dict[str, Any]:
    """Credentials in the form that the server stores, from pasted text or from fields."""
    if isinstance(given, str) and "{" in given and not json_object(given):
        raise Unusable("That JSON is cut off or damaged. Copy all of it again.")
    fields = CLOUDS[cloud].from_text(given.lstrip("\ufeff").strip()) if isinstance(given, str) else dict(given)
    return dict(CLOUDS[cloud].check(fields | {name: value for name, value in overrides.items() if value}))
