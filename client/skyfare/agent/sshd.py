"""One OpenSSH server for each connection, on a socket pair, as the job's user. It listens on no port."""

from __future__ import annotations

import contextlib
import os
import shlex
import socket
import subprocess
import tempfile
import threading
from collections.abc import Iterator
from pathlib import Path

from skyfare.agent import system
from skyfare.agent.machine import Machine

SFTP_SERVERS = ("/usr/lib/openssh/sftp-server", "/usr/libexec/openssh/sftp-server", "/usr/lib/ssh/sftp-server")
# sshd would give a session the home in /etc/passwd, which on the sandbox is not the node's.
ENTER = """{exports}
cd
[ -z "$SSH_ORIGINAL_COMMAND" ] || exec bash -c "$SSH_ORIGINAL_COMMAND"
exec bash --login
"""
CONFIG = """HostKey "{folder}/host-key"
AuthorizedKeysFile "{keys}"
AuthenticationMethods publickey
PermitRootLogin prohibit-password
StrictModes no
UsePAM no
PrintMotd no
PrintLastLog no
PermitUserRC no
SetEnv "HOME={home}"
Subsystem sftp {sftp}
ForceCommand exec bash "{folder}/enter"
"""
_preparing = threading.Lock()


@contextlib.contextmanager
def session(machine: Machine, public_key: str) -> Iterator[socket.socket]:
    """The server has already decided that this key's owner may come in."""
    program, folder = _program(machine), _prepared(machine)
    ours, theirs = socket.socketpair()
    with ours, tempfile.TemporaryDirectory(dir=folder) as own:
        keys, config = Path(own, "keys"), Path(own, "config")
        sftp = next(filter(os.path.exists, SFTP_SERVERS), "sftp-server")
        keys.write_text(f"{public_key}\n")
        config.write_text(CONFIG.format(folder=folder, keys=keys, home=machine.home, sftp=sftp))
        with theirs:
            daemon = subprocess.Popen(
                [program, "-i", "-f", config, "-E", folder / "log"], stdin=theirs.fileno(), stdout=theirs.fileno()
            )
        try:
            yield ours
        finally:
            ours.close()
            daemon.wait()


def _program(machine: Machine) -> str:
    """Few containers' images have it."""
    why = " (on the sandbox, on the server's host)"
    with _preparing:
        if not machine.borrowed and not system.program("sshd"):
            try:
                system.install("openssh-server")
            except system.Failed as failure:
                why = f", or use an image that has it: {failure}"
    if not (program := system.program("sshd")):
        raise OSError(f"The node has no sshd. Install openssh-server on it{why}.")
    return program


def _prepared(machine: Machine) -> Path:
    folder = machine.root / "ssh"
    with _preparing:
        if not (folder / "host-key").exists():
            folder.mkdir(mode=0o700, exist_ok=True)
            subprocess.run(["ssh-keygen", "-q", "-t", "ed25519", "-N", "", "-f", folder / "host-key"], check=False)
            variables = {**os.environ, **machine.environment()}
            names = [name for name in variables if name.isidentifier() and name not in ("TERM", "PWD", "SHLVL", "_")]
            exports = "\n".join(f"export {name}={shlex.quote(variables[name])}" for name in names)
            (folder / "enter").write_text(ENTER.format(exports=exports))
        if os.geteuid() == 0:
            os.makedirs("/run/sshd", 0o755, exist_ok=True)  # as root, sshd insists on it
    return folder
