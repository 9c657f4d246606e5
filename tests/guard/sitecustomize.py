"""Keeps a test's Python processes on loopback. Its folder is on their PYTHONPATH, and conftest.py imports it."""

import ipaddress
import os
import socket
import sys


def _is_local(host):
    host = host.decode() if isinstance(host, bytes) else host
    try:
        address = ipaddress.ip_address(host)
    except ValueError:
        return host in (None, "", "localhost") or host.endswith(".localhost")
    return address.is_loopback or address.is_unspecified


def _guard(owner, name, host_in):
    """An audit hook would do too, but hears of every `id()` and `open()`, which slows Django by a fifth."""
    function = getattr(owner, name)

    def guarded(*arguments, **options):
        host = host_in(*arguments, **options)
        if not _is_local(host):
            raise PermissionError(f"Tests reach loopback only, and not {host}")
        return function(*arguments, **options)

    setattr(owner, name, guarded)


_guard(socket, "getaddrinfo", lambda host, *_, **__: host)
for _method in ("connect", "connect_ex", "sendto"):
    _guard(socket.socket, _method, lambda *given: given[-1][0] if isinstance(given[-1], tuple) else None)


def _note_import(event, arguments):
    if event == "import":
        with open(f"{os.environ['SKYFARE_TEST_IMPORTS']}/{os.getpid()}", "ab", 0) as file:
            file.write(f"{arguments[0]}\n".encode())


if os.environ.get("SKYFARE_TEST_IMPORTS"):
    sys.addaudithook(_note_import)
