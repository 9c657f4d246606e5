"""The server's side of a checkpoint: slots for its chunks, the commit of its manifest, and pruning."""

import json
import secrets
from typing import Any

from django.db.models import Max

from jobs.models import Attempt, Checkpoint, CheckpointPart, Node, Phase, Run
from jobs.reconciler.scheduling import send
from jobs.states import locked
from providers import stores
from skyfare import trees
from skyfare.errors import BadInput, Refused

MANIFEST_VERSION = 1
KEPT = 2
URL_SECONDS = 2 * 86400


def store_for(attempt: Attempt) -> stores.Store:
    return stores.disk_store() if attempt.run.simulated else stores.default_store()


def slots(attempt: Attempt, count: int) -> list[dict[str, str]]:
    """Places to put chunks, signed ahead so that saves go on while the server is away."""
    store = store_for(attempt)
    keys = [f"checkpoints/{attempt.run_id}/{attempt.key}/{secrets.token_hex(12)}" for _ in range(count)]
    return [{"key": key, "url": store.signed_url("PUT", key, URL_SECONDS)} for key in keys]


def manifest_of(checkpoint: Checkpoint | None) -> dict[str, Any]:
    """{"version", "files": [entry], "chunks": {sha256: [store, key]}}"""
    if checkpoint is None:
        return {"version": MANIFEST_VERSION, "files": [], "chunks": {}}
    return json.loads(stores.read(stores.store_named(checkpoint.store), checkpoint.manifest_key))


def for_restore(checkpoint: Checkpoint) -> dict[str, Any]:
    manifest = manifest_of(checkpoint)
    urls = {
        sha: stores.store_named(store).signed_url("GET", key, URL_SECONDS)
        for sha, (store, key) in manifest["chunks"].items()
    }
    return {"number": checkpoint.number, "files": manifest["files"], "urls": urls}


def commit(node: Node, sequence: int, step: int | None, changes: dict[str, Any]) -> None:
    """Take one node's part. Once every node has reached its step, their union becomes the run's checkpoint."""
    attempt = node.attempt
    own = f"checkpoints/{attempt.run_id}/{attempt.key}/"
    if not all(trees.is_safe(entry["path"]) for entry in changes["files"]):
        raise BadInput("A path in the checkpoint leads outside its folder.")
    if not all(key.startswith(own) and trees.is_safe(key) for key in changes["chunks"].values()):
        raise BadInput("A chunk of the checkpoint is not in this attempt's slots.")
    part, _ = CheckpointPart.objects.get_or_create(
        node=node, sequence=sequence, defaults={"step": step, "changes": changes}
    )
    parts = CheckpointPart.objects.filter(node__attempt=attempt).order_by("-node__rank", "sequence")
    latest = {each.node_id: each for each in (parts if step is None else parts.filter(step=step))}
    if latest[node.pk] != part or (step is not None and len(latest) < attempt.num_nodes):
        return
    store, key = store_for(attempt), f"{own}manifest-{secrets.token_hex(8)}.json"
    manifest = _union(manifest_of(attempt.restored), list(latest.values()), store.name)
    store.put(key, json.dumps(manifest).encode())
    with locked(attempt.run_id) as run:
        if Attempt.objects.filter(pk=attempt.pk, phase=Phase.RELEASED).exists():  # rule 3
            raise Refused("This attempt has been superseded.", code="superseded")
        number = (run.checkpoints.aggregate(last=Max("number"))["last"] or 0) + 1
        size = sum(entry.get("size", 0) for entry in manifest["files"])
        run.checkpoints.create(attempt=attempt, number=number, store=store.name, manifest_key=key, step=step, size=size)
        for each in latest.values():
            CheckpointPart.objects.filter(node=each.node_id, sequence__lt=each.sequence).delete()
        send("prune_checkpoints", "long", run.pk)


def _union(base: dict[str, Any], parts: list[CheckpointPart], store: str) -> dict[str, Any]:
    """What was restored, with each node's changes laid over it. Where nodes disagree, the last in `parts` wins."""
    files, chunks = {entry["path"]: entry for entry in base["files"]}, dict(base["chunks"])
    for path in (path for part in parts for path in part.changes["deleted"]):
        files.pop(path, None)
    for part in parts:
        files |= {entry["path"]: entry for entry in part.changes["files"]}
        chunks |= {sha: [store, key] for sha, key in part.changes["chunks"].items()}
    used = {sha for entry in files.values() for sha in entry.get("chunks", ())}
    if not used <= chunks.keys():
        raise BadInput("The checkpoint names a chunk that was not uploaded.")
    return {"version": MANIFEST_VERSION, "files": list(files.values()), "chunks": {sha: chunks[sha] for sha in used}}


def prune(run_id: int) -> None:
    """Remove older checkpoints' chunks, except those that a newer one, or a node still at work, relies on."""
    run = Run.objects.get(pk=run_id)
    with locked(run_id):
        writers = run.attempts.exclude(phase=Phase.RELEASED)
        bases = set(writers.values_list("restored", flat=True))
        parts = CheckpointPart.objects.filter(node__attempt__in=writers).values_list("changes", flat=True)
        needed = {key for changes in parts for key in changes["chunks"].values()}
        checkpoints = list(run.checkpoints.filter(pruned=False))
        old = [each for each in checkpoints[:-KEPT] if each.pk not in bases]
        run.checkpoints.filter(pk__in=[each.pk for each in old]).update(pruned=True)
    if not old:
        return
    for checkpoint in checkpoints:
        if checkpoint not in old:
            needed |= {key for _, key in manifest_of(checkpoint)["chunks"].values()}
    for checkpoint in old:
        for store, key in manifest_of(checkpoint)["chunks"].values():
            if key not in needed:
                stores.store_named(store).delete([key])
        stores.store_named(checkpoint.store).delete([checkpoint.manifest_key])
