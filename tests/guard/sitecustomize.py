"""Keeps a test's Python processes on loopback. Its folder is on their PYTHONPATH, and conftest.py imports it."""

import ipaddress
import os
import sys


def _is_local(host):
    host = host.decode() if isinstance(host, bytes) else host
    try:
        address = ipaddress.ip_address(host)
    except ValueError:
        return host in (None, "", "localhost") or host.endswith(".localhost")
    return address.is_loopback or address.is_unspecified


def _guard(event, arguments):
    if event == "socket.getaddrinfo":
        host = arguments[0]
    elif event in ("socket.connect", "socket.sendto") and isinstance(arguments[1], tuple):
        host = arguments[1][0]
    else:
        return
    if host is not None and not _is_local(host):
        raise PermissionError(f"Tests reach loopback only, and not {host}")


sys.addaudithook(_guard)


def _note_import(event, arguments):
    if event == "import":
        with open(f"{os.environ['SKYFARE_TEST_IMPORTS']}/{os.getpid()}", "ab", 0) as file:
            file.write(f"{arguments[0]}\n".encode())


if os.environ.get("SKYFARE_TEST_IMPORTS"):
    sys.addaudithook(_note_import)
