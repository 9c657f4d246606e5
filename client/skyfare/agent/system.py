"""Changes to the system of a machine that is ours alone. Nothing here is called on a borrowed one."""

from __future__ import annotations

import contextlib
import os
import shutil
import subprocess
import time
from pathlib import Path

ADMIN_PATH = "/usr/local/sbin:/usr/sbin:/sbin"
LOCK_SECONDS = 600


class Failed(Exception):
    pass


def program(name: str) -> str | None:
    return shutil.which(name, path=f"{os.environ.get('PATH', os.defpath)}:{ADMIN_PATH}")


def as_root(*command: str | Path, given: str = "") -> str:
    """Returns what the command printed."""
    words = [*(["sudo", "-n"] if os.getuid() else []), program(str(command[0])) or command[0], *command[1:]]
    try:
        done = subprocess.run(words, input=given, capture_output=True, text=True, errors="replace")
    except OSError as error:
        raise Failed(f"`{command[0]}` could not be run as root: {error}") from None
    if done.returncode:
        said = " ".join((done.stderr or done.stdout).split())[-400:].rstrip(".")
        raise Failed(f"`{command[0]}` failed: {said or f'status {done.returncode}'}")
    return done.stdout


def write(path: str, text: str, mode: str = "644") -> bool:
    """Returns whether that changed the file."""
    with contextlib.suppress(Failed):
        if as_root("cat", path) == text:
            return False
    # The draft's name ends in a tilde, which sudo and systemd both skip.
    script = 'mkdir -p "${1%/*}" && cat >"$1~" && chmod "$2" "$1~" && mv "$1~" "$1"'
    as_root("sh", "-c", script, "sh", path, mode, given=text)
    return True


def install(*packages: str) -> None:
    """From the image's own sources."""
    if "SKYFARE_NODE_NAME" in os.environ:  # a stub may get here, and the account may be root's
        raise Failed("Skyfare installs nothing on a machine that others share, so ask its owner")
    if not shutil.which("apt-get"):
        raise Failed("the image has no apt-get")
    until, stale = time.monotonic() + LOCK_SECONDS, ""
    while True:
        try:
            as_root("apt-get", "-q", "update")
        except Failed as failure:
            if "Could not get lock" in str(failure) and time.monotonic() < until:  # apt never waits for this one
                time.sleep(2)
                continue
            stale = f". Before that, {failure}"  # one dead source need not be the one that has the package
        break
    options = ["-qy", "--no-install-recommends", "-o", f"DPkg::Lock::Timeout={LOCK_SECONDS}"]
    try:
        as_root("env", "DEBIAN_FRONTEND=noninteractive", "apt-get", "install", *options, *packages)
    except Failed as failure:
        raise Failed(str(failure).replace("`env`", "`apt-get`", 1) + stale) from None
