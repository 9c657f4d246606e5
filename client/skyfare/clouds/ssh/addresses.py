"""How a host is written. Nothing that is accepted here can be taken for an option or a command."""

import re
from functools import lru_cache
from typing import NamedTuple

from skyfare.clouds.reading import Unusable

DIRECT = "none"  # as a jump host
NAME = re.compile(r"\w[\w.:-]{0,99}", re.ASCII)
LOGIN = re.compile(
    r"(?:(?P<user>\w[\w.@\\$-]{0,63})@)?"
    r"(?:\[(?P<six>[0-9a-fA-F:.]{2,45})\]|(?P<address>\w[\w.-]{0,93}))(?::(?P<port>\d{1,5}))?",
    re.ASCII,
)


class Login(NamedTuple):
    user: str
    address: str
    port: int  # 0 only where a `partial` one leaves it out

    @property
    def place(self) -> str:
        return (f"[{self.address}]" if ":" in self.address else self.address) + f":{self.port}" * (self.port != 22)

    def __str__(self) -> str:
        return f"{self.user}@{self.place}"


def partial(written: str) -> Login:
    """As on ssh's command line, where the user and the port may be left out."""
    found = LOGIN.fullmatch(written.strip().removeprefix("ssh://"))
    if not found or (found["port"] and not 0 < int(found["port"]) < 2**16):
        raise Unusable(f"Write a host like USER@HOST or USER@HOST:PORT, not {written[:100]!r}")
    return Login(found["user"] or "", found["six"] or found["address"], int(found["port"] or 0))


def login_of(written: str) -> Login:
    login = partial(written)
    if not login.user:
        raise Unusable(f"Say which user signs in, as in USER@{written}")
    return login._replace(port=login.port or 22)


@lru_cache(4096)
def named_host(entry: str) -> tuple[str, Login]:
    """From `[NAME=]USER@HOST[:PORT]`. Without a name, it is known by its address."""
    name, equals, written = entry.rpartition("=")
    if equals and not NAME.fullmatch(name):
        raise Unusable(f"Write a host like USER@HOST, USER@HOST:PORT or NAME=USER@HOST, not {entry[:100]!r}")
    login = login_of(written)
    return name or re.sub(r"[\[\]]", "", login.place), login


def jumps_of(written: str) -> tuple[Login, ...]:
    """Several are separated by commas, the nearest first."""
    return () if written in ("", DIRECT) else tuple(map(login_of, written.split(",")))
