"""Removes old checkpoints once newer ones are safe, and the chunks of saves that never became one."""

import logging
from collections import defaultdict
from collections.abc import Collection, Iterable
from contextlib import suppress
from datetime import timedelta
from typing import Any

from django.utils import timezone

from core import sql
from jobs.locks import locked
from jobs.models import Attempt, Checkpoint, CheckpointPart, Folder, Run, SaveState
from jobs.pacing import is_behind
from jobs.storage.checkpoints import commits, manifests
from providers import stores
from skyfare.trees import Damaged

KEPT = 2
BATCH = 200
CAN_WAIT = timedelta(minutes=10)  # while the server is busy with a wave of reclaims
log = logging.getLogger(__name__)


def prune(run_id: int, kept: int = KEPT) -> None:
    """A chunk stays while a kept checkpoint names it, or a node that may still commit relies on it."""
    with locked(run_id):
        writers = sql.find(Attempt, run=run_id, save_state__closed=False)
        bases = {pk for each in writers for pk in (each.restored_id, each.restored_workdir_id)}
        held = sql.find(Checkpoint, run=run_id, pruned=False, order="-number")
        old = [each for folder in Folder for each in _outlived(held, folder, kept) if each.pk not in bases]
        if not old:
            return
        folders = {each.folder for each in old}
        parts = sql.find(CheckpointPart, node__attempt__in=[each.pk for each in writers], folder__in=folders)
        relied_on = {key for part in parts for key in part.changes["chunks"].values()}
        sql.update(Checkpoint, [each.pk for each in old], pruned=True)
    try:
        needed = relied_on | _needed(run_id, folders)
        _delete((store, key) for store, key in _objects(old) if key not in needed)
    except OSError:
        SaveState.objects.filter(attempt__run__in=_family(run_id)).update(swept=False)  # so that `sweep` finds the rest
        raise


def _outlived(held: list[Checkpoint], folder: str, kept: int) -> list[Checkpoint]:
    """A damaged one stays as long as a whole one would: the fault may have been the store's, and pass."""
    own = [each for each in held if each.folder == folder]
    whole = [each for each in own if not each.damaged]
    if not kept:
        return own
    return [each for each in own if len(whole) >= kept and each.number < whole[kept - 1].number]


def _needed(run_id: int, folders: Collection[str]) -> set[str]:
    """The keys that a checkpoint names, in this run or in one that shares files with it."""
    held: dict[str, Any] = {"run__in": _family(run_id), "folder__in": folders, "pruned": False}
    needed: set[str] = set()
    read: set[int] = set()
    # One that is pruned as we read it may lose its manifest first. Then the newer ones say what is still needed.
    while unread := [each for each in sql.find(Checkpoint, **held) if each.pk not in read]:
        needed |= {key for _, key in _objects(unread)}
        read |= {each.pk for each in unread}
        if not sql.exists(Checkpoint, pk__in=[each.pk for each in unread], pruned=True):
            break
    return needed


def _family(run_id: int) -> set[int]:
    """The runs that are linked to this one by `--resume-from`."""
    family, new = set(), {run_id}
    while new:
        family |= new
        linked = [*sql.find(Run, pk__in=new), *sql.find(Run, resumed_from__in=new)]
        new = {pk for run in linked for pk in (run.pk, run.resumed_from_id) if pk} - family
    return family


def _delete(objects: Iterable[tuple[str, str]]) -> None:
    by_store = defaultdict(list)
    for store, key in objects:
        by_store[store].append(key)
    for store, keys in by_store.items():
        stores.store_named(store).delete(keys)


def sweep() -> None:
    """Once an attempt's machines are gone, nothing more of theirs can arrive."""
    due = SaveState.objects.filter(swept=False, attempt__ended_at__isnull=False).select_related("attempt")
    if is_behind():
        due = due.filter(attempt__ended_at__lt=timezone.now() - CAN_WAIT)
    # In random order, so that those in a store that keeps failing cannot crowd out the rest.
    for save_state in due.order_by("?")[:BATCH]:
        try:
            _sweep(save_state)
        except OSError as error:
            log.warning("Could not tidy the checkpoints of %s: %s", save_state.attempt, error)


def _sweep(save_state: SaveState) -> None:
    commits.close(save_state)
    CheckpointPart.objects.filter(node__attempt=save_state.pk).delete()
    prune(save_state.attempt.run_id)
    if save_state.store:
        needed = _needed(save_state.attempt.run_id, Folder.values)
        store = stores.store_named(save_state.store)
        with suppress(FileNotFoundError):  # someone has deleted the bucket
            store.delete([key for key in store.keys(save_state.prefix) if key not in needed])
    SaveState.objects.filter(pk=save_state.pk).update(swept=True)


def _objects(checkpoints: Iterable[Checkpoint]) -> set[tuple[str, str]]:
    found = set()
    for checkpoint in checkpoints:
        found.add((checkpoint.store, checkpoint.manifest_key))
        with suppress(Damaged):
            found |= {(store, key) for store, key in manifests.read(checkpoint)["chunks"].values()}
    return found
