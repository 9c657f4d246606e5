"""Plays histories, each on a fresh copy of an empty database in memory."""

import gc
import logging
from collections.abc import Iterable
from typing import Any

from django.core.management import call_command
from django.db import connection

from bench.chaos.history import History
from bench.chaos.rules import Broken
from config.celery import app


def empty_database() -> bytes:
    connection.close()
    connection.settings_dict["NAME"] = ":memory:"
    call_command("migrate", verbosity=0)
    app.loader.import_default_modules()
    logging.disable(logging.WARNING)
    gc.freeze()
    gc.set_threshold(50_000)
    return connection.connection.serialize()


def failures(empty: bytes, seeds: Iterable[int]) -> list[dict[str, Any]]:
    found = []
    for seed in seeds:
        connection.connection.deserialize(empty)
        try:
            History(seed).play()
        except Broken as broken:
            found.append({"seed": seed, "rule": broken.rule, "detail": broken.detail})
        except Exception as error:
            logging.exception("History %d raised", seed)
            found.append({"seed": seed, "rule": "no step raises", "detail": repr(error)})
    return found
