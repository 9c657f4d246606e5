"""One node's share of a checkpoint, as its agent sends it."""

from typing import Any

from pydantic import BaseModel, Field

from core.validation import Line, Small
from jobs.models import Folder
from jobs.storage.uploads import Entry, SafePath, Sha
from skyfare.trees import CHUNK_BYTES

MAX_VALUES = 1_500_000  # in what a node sends. A list of files has fewer in the 32 MB that a request may take


class KeptEntry(Entry):
    pack: Sha | None = None
    offset: int = Field(0, ge=0, le=CHUNK_BYTES)
    within: Line | None = None
    gone: bool = False
    over: str | None = Field(None, max_length=64)  # a fingerprint of the uploaded file that this one replaced


class Part(BaseModel):
    folder: Folder = Folder.CHECKPOINT
    sequence: Small
    step: int | None = Field(None, ge=0, lt=2**62)
    hooked: bool = False
    round: Small = 0
    final: bool = False
    logs_only: bool = False
    age: float = Field(0, ge=0, le=10**8)  # seconds since the folder was like this
    files: list[KeptEntry] = Field(fail_fast=True)  # or each bad one would be described
    deleted: list[SafePath] = Field(fail_fast=True)
    chunks: dict[Sha, Line]

    def changes(self) -> dict[str, Any]:
        return self.model_dump(include={"files", "deleted", "chunks"}, exclude_unset=True, exclude_none=True)
