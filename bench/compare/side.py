"""Measures one product. A peer is started only where loopback is the one network, and only under the memory cap."""

import asyncio
import ctypes
import json
import os
import resource
import socket
import statistics
import subprocess
import sys
import threading
import time
from contextlib import closing, suppress
from pathlib import Path
from typing import Any

import psutil

from bench.compare.products import PRODUCTS, QUIET, Product
from bench.kit import samples, usage, work
from skyfare.errors import SkyfareError

CAP = 3 * 10**9
SET_CHILD_SUBREAPER = 36


def tell(**figures: object) -> None:
    print(json.dumps(figures), flush=True)


def descendants() -> list[dict[str, Any]]:
    return [{"role": "all", "pid": each.pid} for each in psutil.Process().children(recursive=True)]


def confine() -> None:
    """The kernel holds each process to the cap. A thread holds their sum to it: when we exit, the namespace dies."""
    if os.getpid() != 1 or [name for _, name in socket.if_nameindex()] != ["lo"]:
        sys.exit("This is not a namespace with only loopback.")
    subprocess.run(["ip", "link", "set", "lo", "up"], check=True)
    resource.setrlimit(resource.RLIMIT_DATA, (CAP, CAP))

    def watch() -> None:
        while True:
            with suppress(psutil.Error):
                resident = sum(each.memory_info().rss for each in psutil.process_iter())  # quick, and never too low
                if resident > CAP and usage.read(descendants).memory.total() > CAP:
                    tell(stopped="It passed the memory cap of 3 GB.")
                    os._exit(1)
            time.sleep(0.1)

    threading.Thread(target=watch, daemon=True).start()


def run(*command: str) -> float:
    began = time.monotonic()
    done = subprocess.run(command, stdin=subprocess.DEVNULL, capture_output=True, text=True)
    if done.returncode:
        raise SkyfareError(f"`{' '.join(command)}` failed: {(done.stderr or done.stdout)[-500:]}")
    return time.monotonic() - began


async def ask(product: Product, count: int) -> list[tuple[samples.Sample, bytes]]:
    began = time.monotonic()

    async def one() -> tuple[samples.Sample, bytes]:
        try:
            with closing(product.client()) as client:
                body, problem = await product.status(client), ""
        except (SkyfareError, OSError) as error:
            body, problem = b"", str(error)
        return samples.Sample("status", time.monotonic() - began, problem), body

    return await asyncio.gather(*(one() for _ in range(count)))


def stored() -> int:
    return sum(file.stat().st_size for file in Path.home().rglob("*") if file.is_file())


def measure(product: Product, count: int, rounds: int, settle: int) -> None:
    def median(*command: str) -> float:
        return round(statistics.median(run(*command) for _ in range(rounds)), 4)

    version = f"import {product.package} as p; print(getattr(p, '__version__', ''))"
    version = "from dstack.version import __version__ as v; print(v)" if product.package == "dstack" else version
    tell(version=subprocess.check_output([product.python, "-c", version], text=True).strip())
    tell(python=median(product.python, "-c", "pass"), cli_help=median(*product.cli, "--help"))
    tell(**{"import": median(product.python, "-c", f"import {product.package}")})
    with usage.Sampler(descendants) as starting:
        subprocess.Popen([*product.cli, *product.start], stdin=subprocess.DEVNULL, stdout=subprocess.DEVNULL)
        work.until(lambda: asyncio.run(ask(product, 1))[0][1], "the server", 300)
    time.sleep(settle)
    tell(idle_mb=round(usage.read(descendants).total))
    alone, until = [], time.monotonic() + 2 * rounds  # a few dozen calls would show the cores' speed at that moment
    while time.monotonic() < until:
        alone.append(asyncio.run(ask(product, 1))[0][0].seconds)
    tell(status_alone=round(statistics.median(alone), 5))
    count, before = min(count, product.most_calls), stored()
    with usage.Sampler(descendants, every=0.5) as sampler:
        answers = [each for _ in range(rounds) for each in asyncio.run(ask(product, count))]
    calls = samples.summary(sample for sample, _ in answers)[0]
    tell(concurrency=count, errors=calls["errors"], status_p50=calls["p50"], status_p99=calls["p99"])
    tell(peak_mb=round(sampler.report()["memory_mb"]["peak"]), stored_bytes=stored() - before)
    tell(returned=answers[0][1][:60].decode(), cli_status=median(*product.cli, product.list_runs))
    if product.package == "skyfare":  # the peers have no simulated cloud to launch on
        with usage.Sampler(descendants) as launching:
            run(*product.cli, "launch", "--sandbox", "-y", "sleep 1")
            run(*product.cli, "status")
        tell(launch_peak_mb=round(max(each.total for each in starting.readings + launching.readings)))


def main(name: str, count: int, rounds: int, settle: int, isolated: int) -> None:
    os.environ.update(QUIET)
    ctypes.CDLL(None).prctl(SET_CHILD_SUBREAPER, 1)  # so that a server which detaches is still among our descendants
    if isolated or name != "skyfare":
        confine()
    try:
        measure(PRODUCTS[name], count, rounds, settle)
    except SkyfareError as error:
        tell(stopped=error.message)
    finally:
        for each in descendants():
            with suppress(psutil.Error):
                psutil.Process(each["pid"]).kill()


if __name__ == "__main__":
    main(sys.argv[1], *map(int, sys.argv[2:]))
