"""A folder as a list of files, each a list of content-addressed chunks. Uploads and checkpoints both travel this way.

An entry is {"path", "mode", "size", "chunks": [sha256]}, {"path", "link": target} or {"path", "folder": true}.
"""

from __future__ import annotations

import hashlib
import os
import stat
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any

CHUNK_BYTES = 8 * 2**20
Entry = dict[str, Any]


class Damaged(Exception):
    """A chunk is missing or is not what its hash says, or a path leads outside the folder."""


def walk(root: Path, skip: Callable[[str, bool], bool], prefix: str = "") -> Iterator[tuple[str, os.stat_result]]:
    """Files, links and empty folders, by relative path. `skip(path, is_folder)` leaves things out."""
    with os.scandir(root / prefix) as listing:
        found = sorted(listing, key=lambda item: item.name)
    if prefix and not found:
        yield prefix.rstrip("/"), (root / prefix).lstat()
    for item in found:
        path, is_folder = prefix + item.name, item.is_dir(follow_symlinks=False)
        if skip(path, is_folder):
            continue
        if is_folder:
            yield from walk(root, skip, path + "/")
        elif item.is_symlink() or item.is_file():
            yield path, item.stat(follow_symlinks=False)


def describe(file: Path, path: str, status: os.stat_result, take: Callable[[str, bytes, int], None]) -> Entry:
    """The file's entry. Each chunk goes to `take(sha256, data, offset)` as it is read."""
    if stat.S_ISLNK(status.st_mode):
        return {"path": path, "link": os.readlink(file)}
    if stat.S_ISDIR(status.st_mode):
        return {"path": path, "folder": True}
    chunks, size = [], 0
    with file.open("rb") as content:
        while data := content.read(CHUNK_BYTES):
            chunks.append(hashlib.sha256(data).hexdigest())
            take(chunks[-1], data, size)
            size += len(data)
    return {"path": path, "mode": status.st_mode & 0o777, "size": size, "chunks": chunks}


def is_safe(path: str) -> bool:
    return "\0" not in path and all(part not in ("", ".", "..") for part in path.split("/"))


def restore(root: Path, entries: Iterable[Entry], fetch: Callable[[str], bytes]) -> None:
    """Write the entries under `root`, checking every chunk against its hash."""
    root.mkdir(parents=True, exist_ok=True)
    pieces = []
    # Links come last, so that nothing is written through one.
    for entry in sorted(entries, key=lambda entry: "link" in entry):
        target = root / entry["path"]
        if not is_safe(entry["path"]) or not target.parent.resolve().is_relative_to(root.resolve()):
            raise Damaged(f"{entry['path']} leads outside its folder")
        target.parent.mkdir(parents=True, exist_ok=True)
        if target.is_symlink() or target.is_file():
            target.unlink()
        if "link" in entry:
            if any(target == written for written, *_ in pieces):
                raise Damaged(f"{entry['path']} is both a file and a link")
            target.symlink_to(entry["link"])
        elif entry.get("folder"):
            target.mkdir(exist_ok=True)
        else:
            target.touch(entry["mode"] & 0o777 | 0o600)
            pieces += [(target, index * CHUNK_BYTES, sha) for index, sha in enumerate(entry["chunks"])]

    def write(piece: tuple[Path, int, str]) -> None:
        target, offset, sha = piece
        data = fetch(sha)
        if hashlib.sha256(data).hexdigest() != sha:
            raise Damaged(f"a chunk of {target.relative_to(root)} does not match its hash")
        with target.open("r+b") as file:
            file.seek(offset)
            file.write(data)

    with ThreadPoolExecutor(4) as pool:
        for _ in pool.map(write, pieces):
            pass
