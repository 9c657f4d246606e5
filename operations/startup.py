"""What the supervisor does between loading Django and forking."""

import multiprocessing
import os
import sys
from importlib import import_module

from celery import current_app
from django.conf import settings
from django.core.management import call_command
from django.db import DatabaseError, connection, connections
from django.urls import get_resolver

from accounts.tokens import write_local_login
from pricing.polling import poll
from providers.registry import sandbox_account
from skyfare.errors import SkyfareError

PREPARING = 0x5C1FA2E  # the advisory lock of the host that is preparing the database
SHARED = (
    *("config.asgi", "operations.broker", "django.db.models.sql.compiler"),
    *("celery.app.amqp", "celery.app.control", "celery.apps.worker", "celery.events.dispatcher"),
    *("celery.worker.autoscale", "celery.worker.components", "celery.worker.consumer", "celery.worker.strategy"),
)


def prepare(url: str) -> None:
    """In a process of its own: migrating leaves gaps in the heap, which every child would fill, and so copy."""
    forking = multiprocessing.get_context("fork")
    refusals = forking.SimpleQueue()

    def work() -> None:
        try:
            _prepare(url)
        except SkyfareError as error:
            refusals.put(error)

    apart = forking.Process(target=work)
    apart.start()
    apart.join()
    if not refusals.empty():
        raise refusals.get()
    if apart.exitcode:
        raise SkyfareError("The database could not be prepared. The server's log says why.")


def _prepare(url: str) -> None:
    try:
        if connection.vendor == "postgresql":  # held until the connection closes, below
            connection.cursor().execute("SELECT pg_advisory_lock(%s)", [PREPARING])
        call_command("migrate", verbosity=0)
    except DatabaseError as error:
        fix = "Check DATABASE_URL." if os.environ.get("DATABASE_URL") else f"Check {settings.HOME}."
        raise SkyfareError(f"Cannot use the database: {str(error).strip().splitlines()[0]}. {fix}") from None
    if settings.REDIS_URL:
        import redis

        try:
            with redis.from_url(settings.REDIS_URL, socket_connect_timeout=5) as client:
                client.ping()
        except (redis.RedisError, ValueError) as error:
            raise SkyfareError(f"Cannot use Redis: {error} Check REDIS_URL.") from None
    write_local_login(url)
    poll(sandbox_account().pk)
    connections.close_all()


def preload() -> None:
    """What is loaded here, the children share."""
    _load_rest_framework()
    get_resolver().check()
    current_app.loader.import_default_modules()
    current_app.finalize()
    for module in SHARED:
        import_module(module)


def _load_rest_framework() -> None:
    """It loads these if it can, for test clients and pages that we have no use for. They come to 7 MB."""
    hidden = {"requests", "jinja2", "pygments"} - sys.modules.keys()
    sys.modules.update(dict.fromkeys(hidden))  # type: ignore[arg-type]
    import_module("rest_framework.test")
    for name in hidden:
        del sys.modules[name]
