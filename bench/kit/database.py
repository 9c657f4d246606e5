"""Points this process's Django at a benchmark's own installation."""

import os
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager

import django
from django.core.management import call_command


def use(home: object, **settings: str) -> None:
    """Whatever this shell's installation is, the benchmark does not see it."""
    for name in [name for name in os.environ if name.startswith("SKYFARE_") or name in ("DATABASE_URL", "REDIS_URL")]:
        del os.environ[name]
    os.environ.update(settings, SKYFARE_HOME=str(home), DJANGO_SETTINGS_MODULE="config.settings")
    django.setup()


@contextmanager
def throwaway() -> Iterator[None]:
    """An empty one on SQLite, with no server."""
    with tempfile.TemporaryDirectory(prefix="skyfare-bench-") as home:
        use(home)
        call_command("migrate", verbosity=0)
        yield
