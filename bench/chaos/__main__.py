"""Arguments: how many histories, and the first one's seed."""

import functools
import json
import multiprocessing
import os
import sys
import tempfile
import time
from typing import Any

from bench.kit import database


def main(histories: int, seed: int) -> dict[str, Any]:
    from bench.chaos import runner

    play, started = functools.partial(runner.failures, runner.empty_database()), time.monotonic()
    batches = [range(first, min(first + 20, seed + histories)) for first in range(seed, seed + histories, 20)]
    found = []
    with multiprocessing.get_context("fork").Pool(min(len(batches), len(os.sched_getaffinity(0)))) as pool:
        for batch, failures in zip(batches, pool.imap(play, batches), strict=True):
            found += failures
            if sys.stderr.isatty():
                print(f"\r{batch.stop - seed} histories, {len(found)} failed ", end="", file=sys.stderr)
    return {"histories": histories, "failures": found, "seconds": round(time.monotonic() - started, 1)}


if __name__ == "__main__":
    with tempfile.TemporaryDirectory(dir="/dev/shm" if os.access("/dev/shm", os.W_OK) else None) as folder:
        database.use(folder)
        print(json.dumps(main(*map(int, sys.argv[1:]))))
