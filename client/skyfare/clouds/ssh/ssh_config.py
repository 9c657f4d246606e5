"""Finds out where `ssh HOST` would go, by asking the user's own ssh. Only the CLI does this, never the server."""

import getpass
import re
import shutil
import subprocess
from pathlib import Path
from typing import NamedTuple

from skyfare.clouds.reading import Unusable
from skyfare.clouds.ssh.addresses import DIRECT, Login, login_of, partial

MOST_JUMPS = 8
# The way to name a jump host before there was ProxyJump.
JUMP_COMMAND = re.compile(r"ssh(?: -q)? (?:-W ['\"]?\[?%h\]?:%p['\"]? (\w\S*)|(\w\S*) -W ['\"]?\[?%h\]?:%p['\"]?)")


class Stop(NamedTuple):
    login: Login
    key: Path | None  # the one that the configuration names for it


def route(written: str, jump: str | None = None, depth: int = 0) -> list[Stop]:
    """The jump hosts and then the host. `jump` takes the place of the configuration's."""
    asked = partial(written)
    if depth > MOST_JUMPS:
        raise Unusable(f"In ~/.ssh/config, the jump hosts of {written} lead in a circle. Give that one ProxyJump none")
    options = _options(asked)
    address, port = options["hostname"][0], options["port"][0]
    login = login_of(f"{options['user'][0]}@{f'[{address}]' if ':' in address else address}:{port}")
    if "certificatefile" in options:
        raise Unusable(
            f"~/.ssh/config signs in to {written} with a certificate, which Skyfare cannot. Give a plain key"
        )
    jump = jump or _jump(written, options)
    return [*way(jump, depth + 1), Stop(login, _key(options, login))]


def way(jump: str, depth: int = 0) -> list[Stop]:
    """As with ssh, only the first of several jump hosts can have one of its own."""
    hops = [] if jump == DIRECT else jump.split(",")
    return [stop for at, each in enumerate(hops) for stop in route(each, DIRECT if at else None, depth)]


def _options(asked: Login) -> dict[str, list[str]]:
    config = Path.home() / ".ssh/config"
    if not config.is_file():
        return {"hostname": [asked.address], "user": [asked.user or getpass.getuser()], "port": [str(asked.port or 22)]}
    if not (program := shutil.which("ssh")):
        raise Unusable("Reading ~/.ssh/config needs the ssh command, which is not here. Install OpenSSH's client")
    given = [*(["-l", asked.user] if asked.user else []), *(["-p", str(asked.port)] if asked.port else [])]
    command = [program, "-G", "-F", str(config), *given, "--", asked.address]
    done = subprocess.run(command, stdin=subprocess.DEVNULL, capture_output=True, text=True, errors="replace")
    if done.returncode:
        raise Unusable(f"ssh cannot read ~/.ssh/config: {' '.join(done.stderr.split())[:300].rstrip('.')}")
    options: dict[str, list[str]] = {}
    for name, _, value in (line.partition(" ") for line in done.stdout.splitlines()):
        options.setdefault(name, []).append(value)
    return options


def _jump(written: str, options: dict[str, list[str]]) -> str:
    command = options.get("proxycommand", [DIRECT])[0]
    if command == DIRECT:
        return re.sub(r"\[([\d.]+)\]", r"\1", options.get("proxyjump", [DIRECT])[0])
    if found := JUMP_COMMAND.fullmatch(command):
        return found[1] or found[2]
    raise Unusable(
        f"~/.ssh/config reaches {written} by a ProxyCommand, and the server runs no command to reach a host. Name a "
        "jump host with --jump, or give --jump none if the server can reach it directly"
    )


def _key(options: dict[str, list[str]], login: Login) -> Path | None:
    files = options.get("identityfile", [])
    if {"~/.ssh/id_rsa", "~/.ssh/id_ecdsa", "~/.ssh/id_ed25519"} <= set(files):  # ssh's defaults: none is named
        return None
    tokens = {"%d": str(Path.home()), "%h": login.address, "%r": login.user, "%u": getpass.getuser(), "%%": "%"}
    paths = [Path(re.sub("%.", lambda token: tokens.get(token[0], token[0]), each)).expanduser() for each in files]
    return next((each for each in paths if each.is_file()), paths[0] if paths else None)
