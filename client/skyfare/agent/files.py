"""Puts a task's workdir and mounts in place."""

from __future__ import annotations

import os
import subprocess
from collections.abc import Callable
from pathlib import Path
from typing import Any

from skyfare import trees
from skyfare.agent.machine import Machine
from skyfare.meter import Meter


def place_upload(machine: Machine, upload: dict[str, Any], say: Callable[[str], None]) -> None:
    meter = Meter("Fetching the uploaded files", upload["size"], say)
    for tree in upload["trees"]:
        folder = writable(machine.place(tree["destination"]))
        trees.restore(folder, tree["files"], meter.counting(trees.fetcher(upload["urls"], machine.link.download)))


def writable(folder: Path) -> Path:
    """Make a folder, through sudo where it is outside the home."""
    try:
        folder.mkdir(parents=True, exist_ok=True)
    except PermissionError:
        subprocess.run(["sudo", "-n", "install", "-d", "-o", str(os.getuid()), str(folder)], check=False)
    return folder


# The URL may hold a token, so it travels in the environment and not on a command line.
CLONE = """set -e
git init -q .
git config remote.origin.url "$SKYFARE_GIT_URL"
git fetch -q --depth 1 origin -- "$SKYFARE_GIT_REF"
git checkout -q -f FETCH_HEAD
"""


def clone_environment(git: dict[str, str]) -> dict[str, str]:
    return {"SKYFARE_GIT_URL": git["url"], "SKYFARE_GIT_REF": git.get("ref") or "HEAD", "GIT_TERMINAL_PROMPT": "0"}
