"""Times pages on two installations, a request to each in turn, so that a host whose speed drifts favours neither."""

import multiprocessing
import statistics
import time
from collections.abc import Callable, Mapping, Sequence
from concurrent.futures import ProcessPoolExecutor
from contextlib import ExitStack
from functools import cache
from pathlib import Path
from typing import Any

from bench.kit import database

Prepare = Callable[..., Mapping[str, Any]]  # fills an installation, and returns what its pages' addresses name


def _open(home: Path, prepare: Prepare, arguments: Sequence[Any]) -> Mapping[str, Any]:
    from django.core.management import call_command

    database.use(home)
    call_command("migrate", verbosity=0)
    return prepare(*arguments)


@cache
def _client(username: str) -> Any:
    from django.test import Client

    from accounts.models import User

    client = Client(HTTP_HOST="localhost")
    client.force_login(User.objects.get(username=username))
    return client


def _request(username: str, page: str) -> tuple[float, int]:
    """The time is this process's CPU time, which includes SQLite's and which a busy host disturbs least."""
    from django.db import connection
    from django.test.utils import CaptureQueriesContext

    client, began = _client(username), time.process_time()
    with CaptureQueriesContext(connection) as queries:
        status = client.get(page).status_code
    if status != 200:
        raise RuntimeError(f"{page} answered {status}")
    return time.process_time() - began, len(queries)


def compare(
    prepare: Prepare, sizes: Mapping[str, tuple[Path, Sequence[Any]]], pages: Mapping[str, Sequence[str]], repeats: int
) -> None:
    """Prints each page's median at both sizes. `sizes` has each one's folder and arguments, and `pages` is by user."""
    with ExitStack() as stack:
        sides = []
        for home, arguments in sizes.values():
            process = stack.enter_context(ProcessPoolExecutor(1, multiprocessing.get_context("spawn")))
            sides.append((process, process.submit(_open, home, prepare, arguments).result()))
        print(f"{'page':56}{''.join(f'{title:>17}' for title in sizes)}   ratio  queries")
        for username, own in pages.items():
            for page in own:
                rounds = [
                    [process.submit(_request, username, page.format(**names)).result() for process, names in sides]
                    for _ in range(repeats + 1)
                ]
                few, many = (statistics.median(each[side][0] for each in rounds[1:]) * 1000 for side in (0, 1))
                queries = " -> ".join(str(count) for _, count in rounds[-1])
                print(f"{f'{username} {page}':56}{few:14.1f} ms{many:14.1f} ms{many / few:8.2f}  {queries}", flush=True)
