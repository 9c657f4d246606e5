"""A folder as a list of files, each a list of content-addressed chunks. Uploads and checkpoints both travel this way.

An entry is {"path", "mode", "mtime_ns", "size", "chunks": [sha256]}, {"path", "link": target} or {"path", "folder"}.
"""

from __future__ import annotations

import hashlib
import os
import stat
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any

from skyfare.errors import NotFound

CHUNK_BYTES = 8 * 2**20
DOWNLOADERS = 6
PUT_HEADERS = {"x-ms-blob-type": "BlockBlob"}  # Azure needs it, and the others pay it no heed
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


def outline(file: Path, path: str, status: os.stat_result) -> Entry:
    """The file's entry, but for its chunks."""
    if stat.S_ISLNK(status.st_mode):
        return {"path": path, "link": os.readlink(file)}
    if stat.S_ISDIR(status.st_mode):
        return {"path": path, "folder": True}
    return {"path": path, "mode": status.st_mode & 0o777, "mtime_ns": status.st_mtime_ns, "size": status.st_size}


def is_safe(path: str) -> bool:
    return "\0" not in path and all(part not in ("", ".", "..") for part in path.split("/"))


def cleared(root: Path, path: str) -> Path:
    """Where to write this path: inside `root`, whatever links are there, with its folder made and no old file."""
    target = root / path
    if not is_safe(path) or not target.parent.resolve().is_relative_to(root.resolve()):
        raise Damaged(f"{path} leads outside its folder")
    try:
        target.parent.mkdir(parents=True, exist_ok=True)
    except (FileExistsError, NotADirectoryError):
        raise Damaged(f"{path} lies under a file") from None
    if target.is_symlink() or target.is_file():
        target.unlink()
    return target


def fetcher(urls: dict[str, str], get: Callable[[str], bytes]) -> Callable[[str], bytes]:
    def fetch(sha: str) -> bytes:
        try:
            return get(urls[sha])
        except NotFound:
            raise Damaged("a chunk is missing") from None

    return fetch


def restore(root: Path, entries: Iterable[Entry], fetch: Callable[[str], bytes]) -> None:
    """Write the entries under `root`, checking every chunk against its hash."""
    root.mkdir(parents=True, exist_ok=True)
    entries = list(entries)
    files = []
    for entry in (each for each in entries if "link" not in each):
        target = cleared(root, entry["path"])
        if entry.get("folder"):
            target.mkdir(exist_ok=True)
        else:
            target.touch(entry["mode"] & 0o777 | 0o600)
            files.append((target, entry))

    def write(piece: tuple[Path, int, str]) -> None:
        target, offset, sha = piece
        # Twice, because it may be the network that is at fault and not the store.
        data = next((data for data in map(fetch, [sha, sha]) if hashlib.sha256(data).hexdigest() == sha), None)
        if data is None:
            raise Damaged(f"a chunk of {target.relative_to(root)} does not match its hash")
        with target.open("r+b") as file:
            file.seek(offset)
            file.write(data)

    pieces = [(file, index * CHUNK_BYTES, sha) for file, entry in files for index, sha in enumerate(entry["chunks"])]
    with ThreadPoolExecutor(DOWNLOADERS) as pool:
        for _ in pool.map(write, pieces):
            pass
    # Links come last, so that nothing is written through one.
    for entry in (each for each in entries if "link" in each):
        target = cleared(root, entry["path"])
        if target.is_dir():
            raise Damaged(f"{entry['path']} is both a folder and a link")
        target.symlink_to(entry["link"])
    _set_times(root, [(file, entry["mtime_ns"]) for file, entry in files if entry.get("mtime_ns")])


def _set_times(root: Path, files: list[tuple[Path, int]]) -> None:
    """Scripts find their newest checkpoint by its time. A folder takes that of its newest file."""
    times = {}
    for file, moment in sorted(files, key=lambda pair: pair[1]):
        times.update(dict.fromkeys([file, *file.parents][: len(file.parts) - len(root.parts)], moment))
    for path, moment in times.items():
        if not path.is_symlink():
            os.utime(path, ns=(moment, moment))
