"""When each node will count as silent. A large fleet's heartbeats are written together, about once a second."""

from collections import deque
from datetime import datetime, timedelta

from django.db import connection
from django.utils import timezone

from core import sql
from jobs.models import Node
from jobs.pacing import heartbeat_seconds

NODE_HEADER = "Skyfare-Node"  # on a hold that is this node's heartbeat: see operations.long_polls
CAN_WAIT = timedelta(seconds=10)
# It waits for no row, so it cannot deadlock. A node whose attempt was released meanwhile stays unwatched.
BATCH = """UPDATE jobs_node SET silent_at = %s WHERE id IN
    (SELECT id FROM jobs_node WHERE id = ANY(%s) AND silent_at IS NOT NULL FOR NO KEY UPDATE SKIP LOCKED)"""
unwritten = deque[int]()


def _overdue_at() -> datetime:
    return timezone.now() + timedelta(seconds=1.5 * heartbeat_seconds() + 1)


def record(node_id: int, silent_at: datetime | None) -> None:
    """One that is about to be overdue is written at once. If the others are lost, their cloud is asked about them."""
    overdue_at = _overdue_at()
    if silent_at and abs(overdue_at - silent_at).total_seconds() <= heartbeat_seconds() / 4:
        return  # a burst of orders is one heartbeat
    if silent_at and silent_at > timezone.now() + CAN_WAIT:
        unwritten.append(node_id)
    else:
        sql.save(Node(pk=node_id, silent_at=overdue_at), "silent_at")


def write() -> None:
    if not (nodes := [unwritten.popleft() for _ in range(len(unwritten))]):
        return
    if connection.vendor == "postgresql":
        sql.execute(BATCH, _overdue_at(), nodes)
    else:
        Node.objects.filter(pk__in=nodes, silent_at__isnull=False).update(silent_at=_overdue_at())
