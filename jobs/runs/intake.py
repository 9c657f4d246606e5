"""Refuses new work when the disk is nearly full or a user submits too fast."""

from datetime import timedelta

from django.conf import settings
from django.utils import timezone

from accounts.models import User
from core import disk
from jobs.models import Run
from skyfare.errors import Refused


def require_disk() -> None:
    if disk.database_is_full():
        raise Refused(disk.DATABASE_WARNING, code="disk_full")
    free = disk.free()
    if free < max(settings.MIN_FREE_MB * 2**20, disk.FULL_BYTES):
        raise Refused(
            f"The server's disk is nearly full ({free // 2**20:,} MB free), so it takes no new work. An admin must "
            "make room.",
            code="disk_full",
        )


def require_pace(user: User) -> None:
    """Limits submissions per minute, so that a runaway script cannot keep buying machines."""
    most, since = settings.SUBMISSIONS_PER_MINUTE, timezone.now() - timedelta(minutes=1)
    if Run.objects.filter(created_at__gt=since, user=user)[most - 1 : most].exists():
        raise Refused(f"You have submitted {most:,} runs in a minute, which is the limit. Wait.", code="too_many")
