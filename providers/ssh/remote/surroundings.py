"""A node's own home, temporary folder and variables, which keep what its job writes away from the account's."""

from __future__ import annotations

import contextlib
import os
import re
import shlex
import shutil
import sys
from pathlib import Path

from providers.ssh.remote import ending, folders, survey
from providers.ssh.remote.folders import Node

# These would lead the job into the account's own session, environments or caches.
THE_ACCOUNTS = re.compile(
    r"(SSH|XDG|DBUS|_*CONDA|_CE|MAMBA|PYENV|PYTHON|SKYFARE|BASH|HIST|TMUX).*|.*_CACHE(_DIR)?|(HF|TORCH)_HOME"
    r"|VIRTUAL_ENV|PIP_(TARGET|PREFIX|USER)|ENV|MAIL|DISPLAY|PWD|OLDPWD|TMP|TEMP"
)
ENVIRONMENT_MANAGERS = re.compile("conda|mamba|miniforge|pyenv")
FOR_ENGINES = ("HOME", "XDG_RUNTIME_DIR", "XDG_CONFIG_HOME", "XDG_DATA_HOME", "DBUS_SESSION_BUS_ADDRESS")
# It labels the job's containers so that they end with it, and keeps its registry passwords in its own folder.
ENGINE = """#!/bin/sh
: >>{folder}/used-{name}
export {variables}
[ "$1" != login ] || mkdir -p {folder}/logins
[ ! -d {folder}/logins ] || export DOCKER_CONFIG={folder}/logins REGISTRY_AUTH_FILE={folder}/logins/config.json
case "$1 $2" in "container run" | "container create") shift ;; esac
case $1 in run | create) verb=$1 && shift && set -- "$verb" {label} "$@" ;; esac
exec {program} "$@"
"""


def prepare(node: Node) -> dict[str, str]:
    """Makes its folders, and returns its environment."""
    home, tmp, programs = (node.folder / name for name in ("home", "tmp", "bin"))
    for folder in (home, tmp, programs):
        folder.mkdir(0o700)
    with contextlib.suppress(OSError):  # sockets go there, and their paths can have 107 characters
        node.short_tmp.symlink_to(tmp)
        tmp = node.short_tmp
    _wrap_engines(node, programs)
    return {
        **{name: value for name, value in os.environ.items() if not THE_ACCOUNTS.fullmatch(name)},
        "HOME": str(home),
        "PATH": ":".join([str(programs), *filter(_is_shareable, os.get_exec_path())]),
        "TMPDIR": str(tmp),
        "TMUX_TMPDIR": str(tmp),  # or its sessions would join the account's own server
        "CONDA_ENVS_PATH": f"{home}/.conda/envs",
        "CONDA_PKGS_DIRS": f"{home}/.conda/pkgs",
        folders.MARK: node.name,
        "SKYFARE_NODE_ROOT": str(node.folder / "node"),
        "SKYFARE_AGENT_PYTHON": sys.executable,
        "SKYFARE_AGENT_SHARED": node.name,
    }


def _is_shareable(folder: str) -> bool:
    """`conda install` would change an environment that the account can write to."""
    return not (ENVIRONMENT_MANAGERS.search(folder) and os.access(folder, os.W_OK))


def _wrap_engines(node: Node, programs: Path) -> None:
    variables = shlex.join(f"{name}={os.environ[name]}" for name in FOR_ENGINES if name in os.environ)
    for name in survey.ENGINES:
        if program := shutil.which(name):
            words = {"folder": str(node.folder), "label": f"--label={ending.LABEL}={node.name}", "program": program}
            quoted = {key: shlex.quote(word) for key, word in words.items()}
            (programs / name).write_text(ENGINE.format(name=name, variables=variables, **quoted))
            (programs / name).chmod(0o700)
