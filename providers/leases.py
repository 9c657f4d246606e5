"""A lease lets one worker call a cloud about a row with no transaction open, and lapses soon after the worker dies."""

import logging
import threading
import time
import uuid
from collections.abc import Iterator
from contextlib import contextmanager
from datetime import timedelta
from typing import Any

from django.db import DatabaseError, connection, models
from django.utils import timezone

LEASE = timedelta(seconds=15)
log = logging.getLogger(__name__)


class Leased(models.Model):
    lease = models.UUIDField(null=True, editable=False)
    lease_until = models.DateTimeField(default=timezone.now, editable=False)

    class Meta:
        abstract = True


_held: dict[uuid.UUID, models.QuerySet[Any]] = {}
_renewer: threading.Thread | None = None
_starting = threading.Lock()


@contextmanager
def leased(model: type[Leased], pk: int) -> Iterator[uuid.UUID | None]:
    """Yields the lease, or None if another worker has it. Save only while the row's `lease` is still this one."""
    lease, now = uuid.uuid4(), timezone.now()
    row = model._default_manager.filter(pk=pk)
    if not row.filter(models.Q(lease=None) | models.Q(lease_until__lte=now)).update(
        lease=lease, lease_until=now + LEASE
    ):
        yield None
        return
    _held[lease] = ours = row.filter(lease=lease)
    _start_renewer()
    try:
        yield lease
    finally:
        del _held[lease]
        ours.update(lease=None)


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
                held[lease].update(lease_until=timezone.now() + LEASE)
        except DatabaseError as error:
            log.warning("Could not renew leases: %s", error)
            connection.close()
        before = set(held)
