"""Your own machines in the Python API. Each function returns what its command prints with --json."""

from typing import Any

from skyfare import checks, connection

Host = dict[str, Any]


def list_hosts() -> list[Host]:
    return list(connection.get("hosts/")["hosts"])


def add_hosts(account: str, *hosts: str, jump: str | None = None) -> checks.Check:
    """Each is `[NAME=]USER@HOST[:PORT]`, and lets the account's key in."""
    return checks.follow(connection.post("hosts/", {"account": account, "hosts": hosts, "jump": jump}))


def drain_host(host: str, *, account: str = "") -> Host:
    """It takes no more jobs, and those on it save and move."""
    return change("drain", host, account)


def undrain_host(host: str, *, account: str = "") -> Host:
    return change("undrain", host, account)


def trust_host(host: str, *, account: str = "") -> Host:
    """Pins its `new_host_key`."""
    return change("trust", host, account)


def remove_host(host: str, *, account: str = "") -> Host:
    """Its jobs run on to their end."""
    return change("remove", host, account)


def change(action: str, host: str, account: str) -> Host:
    return dict(connection.post(f"hosts/{action}/", {"host": host, "account": account}))
