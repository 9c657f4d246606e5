"""A task's workdir and local mounts, on their way from the user's machine to each node."""

import json
from typing import Annotated, Any

from pydantic import AfterValidator, BaseModel, Field

from accounts.models import User
from jobs.models import Upload
from providers import stores
from skyfare import trees

URL_SECONDS = 2 * 86400


def _safe(path: str) -> str:
    if not trees.is_safe(path):
        raise ValueError(f"{path} leads outside its folder")
    return path


Sha = Annotated[str, Field(pattern="^[0-9a-f]{64}$")]


class Entry(BaseModel):
    """See skyfare.trees."""

    path: Annotated[str, AfterValidator(_safe)]
    mode: int = Field(0o644, ge=0, le=0o777)
    size: int = Field(0, ge=0, lt=2**50)
    chunks: list[Sha] = []
    link: str | None = None
    folder: bool | None = None


class Tree(BaseModel):
    destination: Annotated[str, Field(pattern=r"^(/|~$|~/)")]
    files: list[Entry]


class NewUpload(BaseModel):
    trees: list[Tree]


def begin(user: User, asked: NewUpload) -> tuple[Upload, dict[str, str]]:
    """Returns the upload, and a URL for each chunk that we do not have from this user yet."""
    store = stores.default_store()
    entries = [entry for tree in asked.trees for entry in tree.files]
    upload = Upload(user=user, store=store.name, size=sum(entry.size for entry in entries))
    store.put(_manifest_key(upload), asked.model_dump_json(exclude_none=True).encode())
    upload.save()
    keys = {sha: _chunk_key(upload, sha) for entry in entries for sha in entry.chunks}
    held = set(store.keys(_chunk_key(upload, "")))
    return upload, {sha: store.signed_url("PUT", key, URL_SECONDS) for sha, key in keys.items() if key not in held}


def for_restore(upload: Upload) -> dict[str, Any]:
    store = stores.store_named(upload.store)
    manifest = json.loads(stores.read(store, _manifest_key(upload)))
    shas = {sha for tree in manifest["trees"] for entry in tree["files"] for sha in entry["chunks"]}
    return {**manifest, "urls": {sha: store.signed_url("GET", _chunk_key(upload, sha), URL_SECONDS) for sha in shas}}


def _manifest_key(upload: Upload) -> str:
    return f"uploads/{upload.user_id}/manifests/{upload.pk}.json"


def _chunk_key(upload: Upload, sha: str) -> str:
    return f"uploads/{upload.user_id}/chunks/{sha}"
