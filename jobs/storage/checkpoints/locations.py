"""Where an attempt's checkpoints go: a bucket in its own region, so that saving crosses no cloud's border."""

import secrets
from datetime import timedelta
from typing import Any

from django.db.models import Q
from django.utils import timezone

from core import sql
from jobs.locks import locked
from jobs.models import Attempt, Folder, SaveState
from jobs.scheduling import send
from jobs.storage.checkpoints.manifests import URL_SECONDS
from jobs.storage.data.mounts import own_store
from jobs.storage.history import note
from providers import stores
from skyfare.errors import Unavailable

ASK_AGAIN = timedelta(minutes=3)
FIRST_STORE = "UPDATE jobs_saving SET store = %s WHERE attempt_id = %s AND store = ''"


def save_state_of(attempt: Attempt) -> SaveState:
    while not (stored := sql.find(SaveState, attempt=attempt.pk)):
        sql.insert_missing([SaveState(attempt_id=attempt.pk)])
    stored[0].attempt = attempt
    return stored[0]


def record_save(attempt: Attempt) -> None:
    """The job has saved something outside its checkpoints. The time is kept to the minute, to spare writes."""
    now, saved_at = timezone.now(), save_state_of(attempt).saved_at
    if not saved_at or saved_at < now - timedelta(minutes=1):
        SaveState.objects.filter(pk=attempt.pk).update(saved_at=now)


def store_of(save_state: SaveState) -> stores.Store:
    """Raises Unavailable while a worker makes the region's bucket."""
    if not save_state.store:
        account = save_state.attempt.offer.account
        if not account.descriptor.buckets:
            sql.execute(FIRST_STORE, own_store(account.simulated or account.in_sandbox), save_state.pk)
        elif account.buckets.filter(region=save_state.attempt.offer.region).exists():
            choose_store(save_state.pk)
        else:
            now, row = timezone.now(), SaveState.objects.filter(pk=save_state.pk, store="")
            if row.filter(Q(store_asked_at=None) | Q(store_asked_at__lt=now - ASK_AGAIN)).update(store_asked_at=now):
                send("choose_checkpoint_store", "long", save_state.pk)
            raise Unavailable("This region's bucket is being made.", code="bucket_pending")
        save_state.store = sql.get(SaveState, save_state.pk).store
    return stores.store_named(save_state.store)


def choose_store(attempt_id: int) -> None:
    from providers.account_buckets import regional_store

    attempt = Attempt.objects.get(pk=attempt_id)
    row = SaveState.objects.filter(pk=attempt_id, store="")
    try:
        row.update(store=regional_store(attempt.offer.account, attempt.offer.region))
    except OSError as error:  # a more expensive checkpoint is better than none
        with locked(attempt.run_id) as run:
            if row.update(store=stores.default_store().name):
                note(run, f"Checkpoints go to the server's own store, and {attempt.place} may charge for that. {error}")


def slots(attempt: Attempt, rank: int, folder: str, count: int) -> dict[str, Any]:
    """Places for chunks and for the node's part, signed ahead so that saves go on while the server is away or busy."""
    save_state = save_state_of(attempt)
    store = store_of(save_state)
    keys = [save_state.prefix + secrets.token_hex(12) for _ in range(count)]
    seconds = store.url_life(URL_SECONDS)
    *urls, left_at = store.signed_urls("PUT", [*keys, mailbox(save_state, rank, folder)], URL_SECONDS)
    return {
        "slots": [{"key": key, "url": url} for key, url in zip(keys, urls, strict=True)],
        "mailbox": left_at,
        "seconds": seconds,
    }


def mailbox(save_state: SaveState, rank: int, folder: str) -> str:
    return f"{save_state.prefix}{'workdir' if folder == Folder.WORKDIR else 'part'}-{rank}.json"
