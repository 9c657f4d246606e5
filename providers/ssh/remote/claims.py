"""Who holds which GPU, cores and port on this host.

A claim is the name of an abstract Unix socket. The kernel gives a name to one process at a time, whatever its account
or installation, needs no file for it, and takes it back when that process ends.
"""

from __future__ import annotations

import errno
import random
import socket
import time

PREFIX = "skyfare/"
SPARE_PORTS = range(20000, 29000)  # below those that PyTorch favours, and those that the kernel hands out


class Refused(Exception):
    """This host cannot take the job now."""


def take(name: str) -> socket.socket | None:
    claim = socket.socket(socket.AF_UNIX)
    try:
        claim.bind(f"\0{PREFIX}{name}")
    except OSError as error:
        claim.close()
        if error.errno != errno.EADDRINUSE:
            raise
        return None
    return claim


def held() -> set[str]:
    with open("/proc/net/unix", errors="replace") as sockets:
        return {name.strip() for line in sockets if (name := line.partition(f" @{PREFIX}")[2])}


def turn() -> socket.socket:
    """One job is started at a time, so that two do not each get half of what they need."""
    until = time.monotonic() + 30
    while not (claim := take("turn")):
        if time.monotonic() > until:
            raise Refused("another job has been starting there for too long")
        time.sleep(0.02)
    return claim


def take_port(port: int) -> socket.socket | None:
    """Only if nothing listens on it, and no other job means to."""
    with socket.socket() as probe:
        probe.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
        try:
            probe.bind(("", port))
        except OSError:
            return None
    return take(f"port/{port}")


def spare_port(claims: list[socket.socket]) -> int:
    for port in random.sample(SPARE_PORTS, 200):
        if claim := take_port(port):
            claims.append(claim)
            return port
    raise Refused("it has no free port")
