"""A lease lets one worker call a cloud about a row with no transaction open, and lapses soon after the worker dies."""

import logging
import threading
import time
import uuid
from collections.abc import Iterator
from contextlib import contextmanager
from datetime import timedelta

from django.db import DatabaseError, connection, models
from django.utils import timezone

from core import sql

LEASE = timedelta(seconds=15)
TAKE = "UPDATE {} SET lease = %s, lease_until = %s WHERE id = %s AND (lease IS NULL OR lease_until <= %s) RETURNING id"
GIVE_UP = "UPDATE {} SET lease = NULL WHERE id = %s AND lease = %s"
log = logging.getLogger(__name__)


class Leased(models.Model):
    lease = models.UUIDField(null=True, editable=False)
    lease_until = models.DateTimeField(default=timezone.now, editable=False)

    class Meta:
        abstract = True


_held: dict[uuid.UUID, tuple[type[Leased], int]] = {}
_renewer: threading.Thread | None = None
_starting = threading.Lock()


@contextmanager
def leased(model: type[Leased], pk: int) -> Iterator[uuid.UUID | None]:
    """Yields the lease, or None if another worker has it. Save only while the row's `lease` is still this one."""
    lease, now = uuid.uuid4(), timezone.now()
    if not sql.execute(TAKE.format(table := model._meta.db_table), lease, now + LEASE, pk, now):
        yield None
        return
    _held[lease] = model, pk
    _start_renewer()
    try:
        yield lease
    finally:
        del _held[lease]
        sql.execute(GIVE_UP.format(table), pk, lease)


def _start_renewer() -> None:
    global _renewer
    with _starting:
        if _renewer is None or not _renewer.is_alive():
            _renewer = threading.Thread(target=_renew, name="leases", daemon=True)
            _renewer.start()


def _renew() -> None:
    """One thread renews the process's slow leases, so a call may take minutes and a lease still be short."""
    before: set[uuid.UUID] = set()
    while True:
        time.sleep(LEASE.total_seconds() / 5)
        held = dict(_held)
        try:
            for lease in before & held.keys():
                model, pk = held[lease]
                model._default_manager.filter(pk=pk, lease=lease).update(lease_until=timezone.now() + LEASE)
        except DatabaseError as error:
            log.warning("Could not renew leases: %s", error)
            connection.close()
        before = set(held)
