"""Sends a task's local files to the server, leaving out the chunks that it has."""

import os
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any

from skyfare import connection, trees
from skyfare.errors import BadInput
from skyfare.spec import Task, review


def upload(task: Task) -> str | None:
    """Returns the upload's id, or None for a task with no local files."""
    where: dict[str, tuple[Path, int, int]] = {}

    def entry(file: Path, path: str, status: os.stat_result) -> trees.Entry:
        return trees.describe(file, path, status, lambda sha, data, at: where.update({sha: (file, at, len(data))}))

    def send(sha: str) -> None:
        file, offset, size = where[sha]
        with file.open("rb") as content:
            content.seek(offset)
            connection.server(patience=30).send("PUT", begun["missing"][sha], content.read(size))

    listed: list[dict[str, Any]] = []
    try:
        for _, destination, source in review.local_sources(task):
            if source.is_dir():
                files = [entry(source / path, path, status) for path, status in trees.walk(source, lambda *_: False)]
            else:
                destination, _, name = destination.rstrip("/").rpartition("/")
                files = [entry(source, name, source.stat())]
            listed.append({"destination": destination or "/", "files": files})
        if not listed:
            return None
        begun = connection.post("uploads/", {"trees": listed})
        with ThreadPoolExecutor(4) as pool:
            list(pool.map(send, begun["missing"]))
    except OSError as error:
        raise BadInput(f"Cannot read {error.filename}: {error.strerror}.") from None
    return begun["id"]
