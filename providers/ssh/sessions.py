"""SSH connections to hosts, and requests to the program in `remote/`.

They are made by a library, from the account's own settings and keys. No ssh command is run, nothing of the operator's
SSH set-up is read, and no key reaches a file.
"""

import asyncio
import errno
import json
import os
from collections.abc import Mapping
from contextlib import suppress
from functools import cache
from pathlib import Path
from typing import Any, Self

import asyncssh

from providers.base import Connection
from providers.errors import BadCredentials
from providers.ssh import pool, remote
from providers.ssh.pool import Host, Route
from providers.ssh.remote.main import MARK

CONNECT_SECONDS = 15
HASTY_SECONDS = 3
ANSWER_SECONDS = 45
MOST_OUTPUT = 2**22
NO_PYTHON = 97
PYTHONS = (
    "python3", *(f"python3.{minor}" for minor in range(14, 8, -1)), "python", "/opt/conda/bin/python3",
    *(f"~/{name}/bin/python3" for name in ("miniconda3", "miniforge3", "anaconda3")),
)  # fmt: skip
# One line in single quotes, with no `!` or backslash, means the same to sh, csh and fish.
COMMAND = (
    """sh -c 'for p in {}; do "$p" -ISc "import sys; sys.exit(sys.version_info < (3, 9))" 2>/dev/null """
    f"""&& exec "$p" -IS - skyfare; done; exit {NO_PYTHON}'"""
)
LOADER = """
import json, sys, types
for name in ("providers", "providers.ssh", "providers.ssh.remote"):
    sys.modules[name] = types.ModuleType(name)
for name, source in SOURCES:
    module = sys.modules["providers.ssh.remote." + name] = types.ModuleType("providers.ssh.remote." + name)
    exec(compile(source, name + ".py", "exec"), vars(module))
"""
OPTIONS: dict[str, Any] = {
    "config": None,
    "agent_path": None,
    "x509_trusted_certs": None,
    "gss_host": None,
    "preferred_auth": "publickey",
    "encryption_algs": "^aes128-gcm@openssh.com",  # the cheapest for us
    "compression_algs": ["none", "zlib@openssh.com"],
    "keepalive_interval": 10,
}


class Problem(Exception):
    """A call to a host failed. Unless it was `sent`, the host did nothing."""

    heard = True  # something answered, if only to refuse, so the server's own network works

    def __init__(self, what: str, fix: str = "", *, sent: bool = False, new_key: tuple[str, str] | None = None) -> None:
        super().__init__(f"{what} {fix}".strip())
        self.what, self.fix, self.sent, self.new_key = what, fix, sent, new_key


class _Client(asyncssh.SSHClient):
    offered = ""

    def validate_host_public_key(self, host: str, addr: str, port: int, key: asyncssh.SSHKey) -> bool:
        """It is asked only about a key that is not the pinned one."""
        self.offered = key.export_public_key().decode().strip()
        return False


class Session:
    """Make it outside the event loop, since it reads the pins. Hosts behind one jump host share its connection."""

    def __init__(self, connection: Connection) -> None:
        self.connection = connection
        self.pins: dict[str, str] = connection.records.read(pool.PIN)
        self.new_pins: dict[str, str] = {}
        self._usual_key = _load(connection.credentials["key"])
        loaded = cache(_load)
        self._keys = {each["login"]: loaded(each["key"]) for each in connection.credentials.get("others", ())}
        self._jumps: dict[Route, asyncio.Task[asyncssh.SSHClientConnection]] = {}

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *_: object) -> None:
        for task in self._jumps.values():
            task.cancel()
            with suppress(Problem, asyncio.CancelledError):
                (await task).abort()
        self._jumps.clear()

    async def open(self, route: Route, seconds: float = CONNECT_SECONDS) -> asyncssh.SSHClientConnection:
        through = None
        if way := route[:-1]:
            if way not in self._jumps:
                self._jumps[way] = asyncio.create_task(self._open_jump(way))
            through = await asyncio.shield(self._jumps[way])
        login, name, client = route[-1], pool.pin_name(route), _Client()
        pinned = self.pins.get(name)
        try:
            async with asyncio.timeout(seconds):
                ssh = await asyncssh.connect(
                    login.address,
                    login.port,
                    username=login.user,
                    tunnel=through,
                    client_keys=[*self._keys.get(str(login), ()), *self._usual_key],
                    known_hosts=([asyncssh.import_public_key(pinned)], [], []) if pinned else None,
                    client_factory=lambda: client,
                    **OPTIONS,
                )
        except (OSError, asyncssh.Error, UnicodeError) as error:
            problem = self._explain(error, route, client.offered)
            refused = f"[Errno {errno.ECONNREFUSED}]" in str(error)  # a name's several addresses give one plain OSError
            problem.heard = bool(way) or refused or isinstance(error, ConnectionError | asyncssh.Error)
            raise problem from None
        if not pinned and (key := ssh.get_server_host_key()):
            self.pins[name] = self.new_pins[name] = key.export_public_key().decode().strip()
        return ssh

    async def ask(self, host: Host, request: Mapping[str, Any], *, forwarding: bool, hasty: bool) -> dict[str, Any]:
        async with await self.open(host.route, HASTY_SECONDS if hasty else CONNECT_SECONDS) as ssh:
            if forwarding:
                await try_forwarding(ssh)
            answer = await self.run(ssh, request)
        return answer  # noqa: RET504 (mypy takes the block for one that may swallow errors)

    async def run(self, ssh: asyncssh.SSHClientConnection, request: Mapping[str, Any]) -> dict[str, Any]:
        settings = self.connection.settings
        whole = {"folder": pool.folder(self.connection), "installation": self.connection.installation}
        program = f"{_program()}module.main(json.loads({json.dumps({**whole, **request})!r}))\n"
        command = COMMAND.format(settings.get("python") or " ".join(PYTHONS))
        try:
            async with asyncio.timeout(ANSWER_SECONDS):
                process = await ssh.create_process(command, input=program, stderr=asyncssh.STDOUT, errors="replace")
                return await _answer(process)
        except TimeoutError:
            fix = "See whether a login script waits for something, or a disk hangs."
            raise Problem(f"It did not answer within {ANSWER_SECONDS} seconds of signing in.", fix, sent=True) from None
        except (OSError, asyncssh.Error) as error:
            raise Problem(f"The connection broke off ({error}).", sent=True) from None

    async def _open_jump(self, way: Route) -> asyncssh.SSHClientConnection:
        try:
            return await self.open(way)
        except Problem as problem:
            told = Problem(f"Its jump host cannot be used. {problem.what}", problem.fix, new_key=problem.new_key)
            told.heard = problem.heard
            raise told from None

    def _explain(self, error: Exception, route: Route, offered: str) -> Problem:
        login, name = route[-1], pool.pin_name(route)
        if isinstance(error, asyncssh.HostKeyNotVerifiable) or (name in self.pins and "host key" in str(error)):
            return Problem(
                f"The host key of {login} has changed: it was reinstalled, or another machine answers in its place.",
                "If you expected that, compare the new key's fingerprint in `skyfare hosts list` with the machine's "
                "own, then run `skyfare hosts trust` for it.",
                new_key=(name, offered),
            )
        if isinstance(error, asyncssh.PermissionDenied):
            return Problem(
                f"{login} refused the key.",
                f"Add its public key to ~/.ssh/authorized_keys of {login.user} there, or give another with "
                "`skyfare clouds connect ssh`.",
            )
        if isinstance(error, asyncssh.ChannelOpenError) and error.code == asyncssh.OPEN_ADMINISTRATIVELY_PROHIBITED:
            return Problem(f"{route[-2]} forwards no connections.", "Set AllowTcpForwarding to yes in its sshd_config.")
        number = getattr(error, "errno", None) or 0
        why = os.strerror(number) if number > 0 else getattr(error, "strerror", "") or str(error) or "no answer"
        fix = "Check its name and port, that it is on, and that sshd runs there."
        return Problem(f"{login} cannot be reached ({why[:200]}).", fix)


async def try_forwarding(ssh: asyncssh.SSHClientConnection) -> None:
    try:
        async with asyncio.timeout(CONNECT_SECONDS):
            (await ssh.forward_remote_port("127.0.0.1", 0, "127.0.0.1", 0)).close()
    except (OSError, asyncssh.Error, asyncssh.ChannelListenError):
        raise Problem(
            "Its sshd refuses the tunnel by which jobs reach this server.",
            "Set AllowTcpForwarding to yes in its sshd_config, or give the server a SKYFARE_PUBLIC_URL.",
        ) from None


async def _answer(process: asyncssh.SSHClientProcess[str]) -> dict[str, Any]:
    """It does not wait for the end of the output, which something that a login script started may hold open."""
    printed = ""
    while len(printed) < MOST_OUTPUT and (more := await process.stdout.read(2**16)):
        printed += more
        line, whole, _ = printed.partition(f"\n{MARK}")[2].partition("\n")
        if whole:
            with suppress(ValueError, TypeError):  # PostgreSQL stores no NUL
                if error := (answer := dict(json.loads(line.replace("\\u0000", "")))).get("error"):
                    raise Problem(f"Skyfare's program failed there ({str(error)[:300]}).", sent=True)
                return answer
    if len(printed) < MOST_OUTPUT:
        await process.wait_closed()
    if process.exit_status == NO_PYTHON:
        raise Problem("It has no Python 3.9 or later.", "Install one, or name its path in the `python` setting.")
    said = "".join(filter(str.isprintable, " ".join(printed.split())[-200:])) or "nothing"
    raise Problem(f"It let us in, but ran no command. It said: {said}", "Give the account a shell.", sent=True)


def _load(text: str) -> list[Any]:
    try:
        return list(asyncssh.load_keypairs([asyncssh.import_private_key(text)]))
    except (asyncssh.KeyImportError, ValueError):
        fix = "Give an Ed25519, ECDSA or RSA private key with `skyfare clouds connect ssh`."
        raise BadCredentials(f"The key is damaged, or of a kind that cannot be used. {fix}") from None


@cache
def _program() -> str:
    folder = Path(remote.__file__).parent
    return f"SOURCES = {[(name, (folder / f'{name}.py').read_text()) for name in remote.MODULES]!r}{LOADER}"
