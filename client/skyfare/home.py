"""The folder that holds all local state."""

import json
import os
from pathlib import Path
from typing import Any


def home() -> Path:
    return Path(os.environ.get("SKYFARE_HOME") or "~/.skyfare").expanduser().absolute()


def read(name: str) -> dict[str, Any]:
    """A JSON file of the home folder, or nothing if it is missing."""
    try:
        return json.loads((home() / name).read_text())
    except (FileNotFoundError, NotADirectoryError, ValueError):
        return {}


def write(name: str, value: dict[str, Any]) -> None:
    """Replace a file at once, readable by its owner alone."""
    home().mkdir(mode=0o700, parents=True, exist_ok=True)
    draft = home() / f".{name}.{os.getpid()}"
    with open(os.open(draft, os.O_WRONLY | os.O_CREAT | os.O_TRUNC, 0o600), "w") as file:
        json.dump(value, file)
    draft.replace(home() / name)
