"""Fetches a run's last checkpoint and its outputs."""

import shutil
import tempfile
from collections.abc import Callable
from pathlib import Path
from typing import Any

from skyfare import connection, objects, trees
from skyfare.errors import BadInput, SkyfareError
from skyfare.meter import Meter

Say = Callable[[str], None]


def download(route: str, folder: Path, say: Say) -> dict[str, Any]:
    """The folder appears only once it is whole, and nothing that was there is written over."""
    try:
        if folder.exists() and (not folder.is_dir() or any(folder.iterdir())):
            raise BadInput(f"{folder} is there already. Name a new or empty folder.")
        found = connection.get(route)
        folder.parent.mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryDirectory(dir=folder if folder.exists() else folder.parent, prefix=".skyfare-") as draft:
            checkpoint = _checkpoint(route, found, Path(draft, "checkpoint"), say)
            meter = Meter("Fetching outputs", sum(x["size"] for each in found["folders"].values() for x in each), say)
            for name, listed in found["folders"].items():
                if listed:
                    objects.download(trees.cleared(Path(draft), name), listed, _get, meter.add)
            folder.mkdir(exist_ok=True)
            for part in Path(draft).iterdir():
                part.rename(folder / part.name)
    except trees.Damaged as error:
        raise SkyfareError(f"The outputs could not be fetched: {error}. Try again.") from None
    except OSError as error:
        raise BadInput(f"Cannot write {error.filename or folder}: {error.strerror}.") from None
    sizes = [status.st_size for _, status in trees.walk(folder, lambda *_: False)]
    return {"folder": str(folder), "checkpoint": checkpoint, "files": len(sizes), "size": sum(sizes)}


def _checkpoint(route: str, found: dict[str, Any], folder: Path, say: Say) -> dict[str, Any] | None:
    while True:
        for number in found["damaged"]:
            say(f"Checkpoint {number} is damaged, so the one before it is fetched.")
        if not (checkpoint := found["checkpoint"]):
            return None
        meter = Meter(f"Fetching checkpoint {checkpoint['number']}", checkpoint["size"], say)
        try:
            trees.restore(folder, checkpoint["files"], meter.counting(trees.fetcher(checkpoint["urls"], _get)))
            return {name: checkpoint[name] for name in ("number", "step", "size")}
        except trees.Damaged:
            shutil.rmtree(folder)
        found = connection.get(route)  # a run that is still going may just have pruned it
        if not found["checkpoint"] or found["checkpoint"]["number"] == checkpoint["number"]:
            found = connection.get(route, before=checkpoint["number"])
            found["damaged"].insert(0, checkpoint["number"])


def _get(url: str, headers: dict[str, str] | None = None) -> bytes:
    return connection.server(patience=30).send("GET", url, None, headers).body
