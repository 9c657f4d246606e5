"""Gives a task the programs that ordinary task files take for granted, where its image lacks them.

Each missing one gets a stub, which has `installing.py` fetch the real one when it is first called, so a task pays only
for what it uses. No Python is added: packages go where the image's own Python and its scripts both see them.
"""

from __future__ import annotations

import contextlib
import os
import re
import shlex
import shutil
import subprocess
import sys

from skyfare.agent.installing import SYSTEM_PYTHON, is_system_python
from skyfare.agent.machine import Machine

SYSTEM_FOLDERS = ("/usr/local/sbin", "/usr/local/bin", "/usr/sbin", "/usr/bin", "/sbin", "/bin")
IF_MISSING = ("pip", "pip3", "uvx", "git", "curl")
HELPER = "import sys; sys.path.insert(0, sys.argv.pop(1)); from skyfare.agent.installing import main; main()"
STUB = """#!/bin/sh
found=$({helper} {name} "$@" </dev/null) || exit 127
eval "exec $found"
"""
PYTHON = '#!/bin/sh\nexec python3 "$@"\n'
SUDO_AS_ROOT = """#!/bin/sh
while :; do
  case $1 in
    -[EHnS] | -EH | -HE | --preserve-env* | --) shift ;;
    -*) echo "skyfare: This image has no sudo, and the job is root already. Leave out 'sudo $1'." >&2; exit 1 ;;
    *) exec env "$@" ;;
  esac
done
"""
PYTHON3 = """#!/bin/sh
case " $* " in
  *" -m pip "* | *" -mpip "*) {helper} pip-module </dev/null || exit ;;
  *" -m venv "* | *" -mvenv "*) {helper} venv-module </dev/null || exit ;;
esac
exec {python} "$@"
"""
HAS_MODULES = "import importlib.util as u, sys; sys.exit(not (u.find_spec('pip') and u.find_spec('ensurepip')))"
# `conda activate` must be a function. This one gives way to conda's own, and activates nothing by itself.
OFFER_CONDA = """\
PATH=$PATH:{folder}
conda() {{
  [ "${{1-}}" != deactivate ] || [ -n "${{CONDA_PREFIX-}}" ] || return 0
  local __skyfare_base
  __skyfare_base=$({helper} conda-base </dev/null) || return
  unset -f conda
  . "$__skyfare_base/etc/profile.d/conda.sh" && conda "$@"
}}
export -f conda
"""
ADD_USERS_FOLDER = 'case :$PATH: in *:"$HOME/.local/bin":*) ;; *) export PATH="$HOME/.local/bin:$PATH" ;; esac\n'
BRINGS_CONDA = re.compile(r"(Miniconda|Miniforge|Anaconda|Mambaforge)\d?-")  # an installer's name
FILLS_BASE = re.compile(r"\b(conda|mamba) +(install|env +update)\b(?!.* (-n|--name|-p|--prefix)\b)")


def provide(machine: Machine) -> None:
    """Writes the stubs, and puts them into the agent's environment, which jobs and SSH sessions inherit."""
    helper = _helper(machine)
    stubs = {"first/uv": STUB.format(helper=helper, name="uv")}  # also before a real one, to deal with `--system`
    for name in (name for name in IF_MISSING if not shutil.which(name)):
        stubs[f"last/{name}"] = STUB.format(helper=helper, name=name)
    for name in ("conda", "mamba"):
        stubs[f"conda/{name}"] = STUB.format(helper=helper, name=name)
    stubs["conda/activate"] = 'conda activate "$@"\n'
    if not shutil.which("python"):
        stubs["last/python"] = PYTHON
    if not (machine.borrowed or os.getuid() or shutil.which("sudo")):  # as in most containers
        stubs["last/sudo"] = SUDO_AS_ROOT
    if is_system_python(shutil.which("python3")) and subprocess.run([SYSTEM_PYTHON, "-c", HAS_MODULES]).returncode:
        stubs["system/python3"] = PYTHON3.format(helper=helper, python=SYSTEM_PYTHON)
    for name, text in stubs.items():
        (path := machine.tools / name).parent.mkdir(parents=True, exist_ok=True)
        path.write_text(text)
        path.chmod(0o755)
    # Tasks source this after uv's installer, which does not write it if the folder is on the path already.
    with contextlib.suppress(OSError):
        (machine.home / ".local/bin").mkdir(parents=True, exist_ok=True)
        with open(machine.home / ".local/bin/env", "x") as file:
            file.write(ADD_USERS_FOLDER)
    # pip then installs for this user alone, so the system's own services keep their packages.
    os.environ.setdefault("PIP_BREAK_SYSTEM_PACKAGES", "1")
    os.environ.setdefault("UV_BREAK_SYSTEM_PACKAGES", "1")
    os.environ["PATH"] = on_path(machine, os.environ.get("PATH", os.defpath))


def on_path(machine: Machine, path: str) -> str:
    """An environment that the image or the task has put before the system's folders stays ahead of all these."""
    folders, users, tools = path.split(":"), str(machine.home / ".local/bin"), machine.tools
    ahead_of = {
        users: SYSTEM_FOLDERS,
        f"{tools}/first": (users, *SYSTEM_FOLDERS),
        f"{tools}/system": ("/usr/bin", "/bin"),
        "/usr/local/bin": (),  # where pip puts commands for root
        f"{tools}/last": (),
    }
    for folder, others in ahead_of.items():
        if folder not in folders:
            folders.insert(next((at for at, each in enumerate(folders) if each in others), len(folders)), folder)
    return ":".join(folders)


def around_bashrc(machine: Machine, scripts: str) -> tuple[str, str]:
    """Bash for before and after ~/.bashrc, for a task with these scripts."""
    if BRINGS_CONDA.search(scripts):  # it may first ask whether there is one
        return "", ""
    before = OFFER_CONDA.format(folder=shlex.quote(str(machine.tools / "conda")), helper=_helper(machine))
    after = "export -nf conda 2>/dev/null\n"
    in_use = machine.tools / "base-in-use"  # a cluster's later jobs need what its `setup` installed
    if FILLS_BASE.search(scripts) and not re.search(r"\bactivate\b", scripts):
        in_use.touch()
    if in_use.exists():
        after += '[ -n "$CONDA_PREFIX" ] || conda activate base\n'
    elif re.search(r"(~|HOME}?\"?)/miniconda3/", scripts):
        after += "conda --version >/dev/null\n"
    return before, after


def _helper(machine: Machine) -> str:
    return shlex.join([sys.executable, "-I", "-S", "-c", HELPER, str(machine.package), str(machine.tools)])
