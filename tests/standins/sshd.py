"""Debian's own sshd on loopback, which lets one key in as the current user."""

import os
import socket
import subprocess
from contextlib import contextmanager, suppress
from pathlib import Path

import asyncssh
import psutil

from tests import needs
from tests.services import eventually


def listening(port):
    with socket.socket() as probe:
        return probe.connect_ex(("127.0.0.1", port)) == 0


@contextmanager
def sshd(folder, port):
    """Has a new host key each time. It lets in the keys in `folder/authorized_keys`."""
    program = needs.program("sshd", "/usr/sbin")
    if os.getuid() == 0:
        Path("/run/sshd").mkdir(exist_ok=True)
    (folder / "host_key").touch(0o600)
    asyncssh.generate_private_key("ssh-ed25519").write_private_key(folder / "host_key")
    options = {
        "ListenAddress": f"127.0.0.1:{port}",
        "HostKey": folder / "host_key",
        "AuthorizedKeysFile": folder / "authorized_keys",
        "PidFile": "none",
        "StrictModes": "no",
        "UsePAM": "yes" if os.getuid() == 0 else "no",  # without it, an account that has no password counts as locked
        "AuthenticationMethods": "publickey",
    }
    arguments = [f"-o{name}={value}" for name, value in options.items()]
    with (folder / "sshd.log").open("a") as log:
        process = psutil.Popen([program, "-De", "-f", "/dev/null", *arguments], stdin=subprocess.DEVNULL, stderr=log)
    try:
        eventually(lambda: listening(port))
        yield process
    finally:
        for each in [*process.children(recursive=True), process]:
            with suppress(psutil.Error):
                each.kill()
        process.wait()
