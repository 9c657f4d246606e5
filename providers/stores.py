"""Where logs, uploads, bills and checkpoints are kept, by key."""

import os
import shutil
import tempfile
import time
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import BinaryIO, Literal, Protocol
from urllib.parse import quote

from django.conf import settings
from django.utils.crypto import constant_time_compare, salted_hmac

DISK = "disk"


class Store(Protocol):
    name: str  # what `store_named` opens it by

    def put(self, key: str, content: bytes | BinaryIO) -> None:
        """Readers see all of the content or none of it."""

    def open(self, key: str) -> BinaryIO:
        """Raises FileNotFoundError."""

    def delete(self, keys: Iterable[str]) -> None: ...

    def keys(self, prefix: str) -> Iterator[str]: ...

    def signed_url(self, method: Literal["GET", "PUT"], key: str, seconds: int) -> str:
        """A URL that needs no other credential. One that starts with / is on this server."""


class DiskStore:
    name = DISK

    def __init__(self, root: Path) -> None:
        self.root = root

    def path(self, key: str) -> Path:
        if key.startswith("/") or ".." in key.split("/"):
            raise ValueError(f"{key} is not a key")
        return self.root / key

    def put(self, key: str, content: bytes | BinaryIO) -> None:
        path = self.path(key)
        path.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
        descriptor, draft = tempfile.mkstemp(dir=path.parent, prefix=".draft-")
        try:
            with open(descriptor, "wb") as file:
                if isinstance(content, bytes):
                    file.write(content)
                else:
                    shutil.copyfileobj(content, file, 2**20)
                file.flush()
                os.fsync(file.fileno())
            os.replace(draft, path)
        finally:
            Path(draft).unlink(missing_ok=True)

    def open(self, key: str) -> BinaryIO:
        return self.path(key).open("rb")

    def delete(self, keys: Iterable[str]) -> None:
        for key in keys:
            self.path(key).unlink(missing_ok=True)

    def keys(self, prefix: str) -> Iterator[str]:
        for path in self.path(prefix).rglob("*"):
            if path.is_file() and not path.name.startswith(".draft-"):
                yield path.relative_to(self.root).as_posix()

    def signed_url(self, method: Literal["GET", "PUT"], key: str, seconds: int) -> str:
        expires = str(int(time.time()) + seconds)
        return f"/store/{quote(key)}?expires={expires}&signature={_signature(method, key, expires)}"


def _signature(method: str, key: str, expires: str, secret: str | None = None) -> str:
    return salted_hmac("skyfare.store", f"{method}\n{key}\n{expires}", secret, algorithm="sha256").hexdigest()


def is_signed(method: str, key: str, expires: str, signature: str) -> bool:
    secrets = [settings.SECRET_KEY, *settings.SECRET_KEY_FALLBACKS]
    genuine = any(constant_time_compare(signature, _signature(method, key, expires, secret)) for secret in secrets)
    return genuine and int(expires) > time.time()


def disk_store() -> DiskStore:
    return DiskStore(settings.HOME / "store")


def default_store() -> Store:
    return disk_store()


def store_named(name: str) -> Store:
    if name != DISK:
        raise ValueError(f"There is no store named {name}")
    return disk_store()


def read(store: Store, key: str) -> bytes:
    with store.open(key) as file:
        return file.read()
