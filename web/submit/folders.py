"""A folder from a browser. It comes through the server, because a browser may not write to a bucket."""

import hashlib
import tempfile
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from typing import IO

from pydantic import BaseModel, Field

from accounts.models import User
from jobs import uploads
from jobs.models import Upload
from skyfare import trees
from skyfare.errors import BadInput
from skyfare.ignores import Ignores
from skyfare.spec.mounts import WORKDIR
from skyfare.uploads import require_within

RULE_FILES = (".gitignore", ".skyignore")


class File(BaseModel):
    path: uploads.SafePath
    size: int = Field(ge=0, lt=2**50)
    rules: str | None = Field(None, max_length=2**20)  # the text of one of RULE_FILES


class Listing(BaseModel):
    files: list[File]


def wanted(listing: Listing) -> list[str]:
    """The paths that the CLI would send."""
    with tempfile.TemporaryDirectory() as folder:
        files = [file for file in listing.files if ".git" not in file.path.split("/")]
        for file in files:
            if file.rules is not None and (target := Path(folder, file.path)).name in RULE_FILES:
                with suppress(OSError, UnicodeError):
                    target.parent.mkdir(parents=True, exist_ok=True)
                    target.write_text(file.rules)
        ignores = Ignores(Path(folder))

        def ignored(path: str) -> bool:
            parts = path.split("/")
            return any(ignores("/".join(parts[:n]), n < len(parts)) for n in range(1, len(parts) + 1))

        kept = [file for file in files if not ignored(file.path)]
    require_within(uploads.limits(), [(file.path, file.size) for file in kept])
    return [file.path for file in kept]


def receive(user: User, listing: Listing, content: IO[bytes]) -> Upload:
    """`content` is the listed files, end to end."""
    if content.seek(0, 2) != sum(file.size for file in listing.files):
        raise BadInput("A file changed while it was sent. Choose the folder again.")
    entries = {file.path: uploads.Entry(path=file.path, size=file.size) for file in listing.files}
    for path, sha, data in _chunks(listing, content):
        if not entries[path].chunks and data.startswith(b"#!"):  # a browser does not tell what is executable
            entries[path].mode = 0o755
        entries[path].chunks.append(sha)
    tree = uploads.Tree(destination=WORKDIR, files=list(entries.values()))
    upload, missing = uploads.begin(user, uploads.NewUpload(trees=[tree]))
    for _, sha, data in _chunks(listing, content):
        if missing.pop(sha, None):
            uploads.put_chunk(upload, sha, data)
    return upload


def _chunks(listing: Listing, content: IO[bytes]) -> Iterator[tuple[str, str, bytes]]:
    content.seek(0)
    for file in listing.files:
        for at in range(0, file.size, trees.CHUNK_BYTES):
            data = content.read(min(trees.CHUNK_BYTES, file.size - at))
            yield file.path, hashlib.sha256(data).hexdigest(), data
