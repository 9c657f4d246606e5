"""A node's use of its command's buckets. It can reach nothing in them outside the mounted folder."""

import itertools
from collections.abc import Iterable
from typing import Any

from accounts import access
from core import sql
from core.fields import unseal
from jobs.models import BucketMount, Command
from providers import stores
from skyfare import trees
from skyfare.errors import Forbidden
from skyfare.spec import Task
from skyfare.spec.mounts import DATASET, INPUTS, OUTPUTS
from skyfare.spec.secrecy import masked

PAGE = 1000
URL_SECONDS = 12 * 3600


def orders(command: Command) -> list[dict[str, Any]]:
    """With the folders for outputs and for a stage's inputs. An outer folder comes before one inside it."""
    outputs = BucketMount(command=command, destination=OUTPUTS, label="outputs", synced=True)
    outputs.store, outputs.prefix = own_store(command.run.simulated), f"outputs/{command.run_id}/"
    sql.insert_missing([outputs])
    if before := command.run.after_id:
        source = BucketMount.objects.filter(command__run=before, destination=OUTPUTS).values("store", "prefix")
        for found in source[:1]:
            command.mounts.get_or_create(destination=INPUTS, defaults={"label": "the last stage's outputs", **found})
    told = "id", "destination", "label", "single", "synced", "size"
    rows = [{name: getattr(mount, name) for name in told} for mount in sql.find(BucketMount, command=command.pk)]
    for row in rows:
        if row["single"] and "$" in row["label"] and row["destination"] == dataset_file(row["label"]):
            row["destination"] = dataset_file(_with_secrets(command).filled(row["label"]))
    submitted = {"submitted": command.created_at.timestamp()}
    return sorted(({**row, **submitted} for row in rows), key=lambda row: len(row["destination"]))


def dataset_file(url: str) -> str:
    return f"{DATASET}/{url.rstrip('/').rpartition('/')[2]}"


def store_of(mount: BucketMount) -> Any:
    """A bucket that a secret names is stored as the task wrote it, with `$NAME`."""
    return stores.store_named(_with_secrets(mount.command).filled(mount.store) if "$" in mount.store else mount.store)


def without_secrets(text: str, commands: Iterable[Command]) -> str:
    """For what a node reports, which may quote a URL that a secret was filled into."""
    for command in commands:
        text = masked(text, _with_secrets(command).secrets_in_paths)
    return text


def _with_secrets(command: Command) -> Task:
    return command.task.overridden(secrets=unseal(command.secrets))


def own_store(simulated: bool) -> str:
    return stores.DISK if simulated else stores.default_store().name


def find(command: Command, pk: int, *, writing: bool = False) -> BucketMount:
    mount = access.found(command.mounts.filter(pk=pk), "This command has no such mount.")
    if writing and not mount.synced:
        raise Forbidden(f"{mount.destination} is a copy, so nothing is written back.")
    return mount


def listing(mount: BucketMount, after: str = "", most: int | None = PAGE) -> list[dict[str, Any]]:
    store = store_of(mount)
    items = [store.item("")] if mount.single else store.items(mount.prefix, after and mount.prefix + after)
    page = list(itertools.islice((item for item in items if mount.single or trees.is_safe(item.key)), most))
    urls = store.signed_urls("GET", [item.key for item in page], URL_SECONDS)
    return [
        {"path": item.key.removeprefix(mount.prefix), "size": item.size, "modified": item.modified, "url": url}
        for item, url in zip(page, urls, strict=True)
    ]


def begin_upload(mount: BucketMount, path: str, size: int, ticket: str | None = None) -> dict[str, Any]:
    return store_of(mount).begin_upload(mount.prefix + path, size, URL_SECONDS, ticket)


def finish_upload(mount: BucketMount, path: str, ticket: str, etags: list[str]) -> None:
    store_of(mount).finish_upload(mount.prefix + path, ticket, etags)


def delete(mount: BucketMount, paths: list[str]) -> None:
    store_of(mount).delete(mount.prefix + path for path in paths)
