"""How much room is left under the server's home, and what the server gives up as that runs out.

A PostgreSQL's own disk cannot be seen from here. It counts as full for a while after a write has failed for that.
"""

import contextlib
import os
import shutil
import time
from pathlib import Path

from django.conf import settings

from skyfare.meter import size_text

FULL_BYTES = 16 * 2**20  # what is left is the database's
WARNING_FACTOR = 8  # times the room that new work needs
DATABASE_FULL, DATABASE_FULL_SECONDS = "database full", 60
DATABASE_WARNING = "The disk of the server's database is full, so it takes no new work. An admin must make room."
DISK_FULL_SQLSTATE = "53100"
CONSEQUENCES = {
    "low": "It will refuse new work once it is nearly full.",
    "nearly full": "It refuses new work. Runs under way go on.",
    "full": "It buys no machines and stores no logs or files. Cancelling still works.",
}


def free() -> int:
    return shutil.disk_usage(settings.HOME if settings.HOME.exists() else settings.HOME.parent).free


def is_full() -> bool:
    return free() < FULL_BYTES


def note_if_database_is_full(error: BaseException) -> bool:
    """Tells this host's other processes too, by a file that is in memory."""
    if getattr(error.__cause__, "sqlstate", None) != DISK_FULL_SQLSTATE:
        return False
    with contextlib.suppress(OSError):
        _database_mark().touch()
        os.utime(_database_mark(), (time.time(), time.time()))  # by the clock that it is read with
    return True


def database_is_full() -> bool:
    try:
        return time.time() < _database_mark().stat().st_mtime + DATABASE_FULL_SECONDS
    except OSError:
        return False


def _database_mark() -> Path:
    return settings.HOME / "queues" / "database-full"


def level() -> str:
    """DATABASE_FULL, a key of CONSEQUENCES, or empty while there is room."""
    if database_is_full():
        return DATABASE_FULL
    left, needed = free(), settings.MIN_FREE_MB * 2**20
    bounds = {"full": FULL_BYTES, "nearly full": needed, "low": WARNING_FACTOR * needed}
    return next((name for name, bound in bounds.items() if left < bound), "")


def warning() -> str:
    """For admins. Empty while there is room."""
    if not (now := level()):
        return ""
    if now == DATABASE_FULL:
        return DATABASE_WARNING
    state = "running low" if now == "low" else now
    return f"The server's disk is {state}: {size_text(free())} free under {settings.HOME}. {CONSEQUENCES[now]}"
