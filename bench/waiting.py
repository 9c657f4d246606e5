"""What a long queue costs everyone else, and how long it takes to cancel, on a server of its own."""

import json
import statistics
import subprocess
import time
from argparse import Namespace
from datetime import timedelta
from typing import Any

from bench.kit import database, seeding, servers
from bench.kit.samples import Report, seconds
from skyfare import local_server
from skyfare.errors import SkyfareError

ROUNDS = 5
MARKET = """provider,zone,instance_type,accelerator,count,market,price_per_hour,available
gcp,us-central1-a,n1-t4,T4,1,on-demand,0.35,50
""" + "".join(f"gcp,us-central1-{'abc'[n % 3]},a3-{n},H100,8,spot,{20 + n / 100},0\n" for n in range(200))
TRIVIAL = {"resources": {"accelerators": "T4"}, "run": "true"}
WAITING = {"resources": {"accelerators": "H100:8"}, "run": "true", "fallback": "wait-for-spot"}
TEXT = """A trivial run took {trivial_alone_seconds:.2f} s alone, and {trivial_beside_seconds:.2f} s beside \
{waiting_runs:,} waiting runs: {beside_vs_alone:.2f} times.
`jobs cancel -a` took {cancel_one_seconds:.2f} s for one waiting run, and {cancel_all_seconds:.2f} s for \
{waiting_runs:,}: {cancel_all_vs_one:.1f} times.
It had cancelled one run with a machine after {cancel_one_live_seconds:.2f} s, and {waiting_runs:,} after \
{cancel_all_live_seconds:.2f} s: {cancel_all_live_vs_one:.1f} times."""


def main(args: Namespace) -> Report:
    with servers.throwaway() as server:
        database.use(server.home)
        _trivial(server)  # the first pays for imports
        alone = statistics.median(_trivial(server) for _ in range(ROUNDS))
        singles = []
        for _ in range(3):
            _queue(server, 1)
            singles.append(_cancel(server, 1))
        one = statistics.median(singles)
        _queue(server, args.runs)
        beside = statistics.median(_trivial(server) for _ in range(ROUNDS))
        everything = _cancel(server, args.runs)
        server.call("POST", "sandbox/market/", {"csv": seeding.market(2 * args.runs)})
        one_live = statistics.median(_cancel_live(server, 1) for _ in range(3))
        all_live = _cancel_live(server, args.runs)
    report = {
        "waiting_runs": args.runs,
        "trivial_alone_seconds": round(alone, 3),
        "trivial_beside_seconds": round(beside, 3),
        "beside_vs_alone": round(beside / alone, 2),
        "cancel_one_seconds": round(one, 3),
        "cancel_all_seconds": round(everything, 3),
        "cancel_all_vs_one": round(everything / one, 1),
        "cancel_one_live_seconds": round(one_live, 3),
        "cancel_all_live_seconds": round(all_live, 3),
        "cancel_all_live_vs_one": round(all_live / one_live, 1),
    }
    return report, TEXT.format(**report)


def _trivial(server: servers.Server) -> float:
    """From submission until its machine has gone. Prices arrive just before, so the queue is being looked at."""
    server.call("POST", "sandbox/market/", {"csv": MARKET})
    began = time.monotonic()
    run = server.call("POST", "runs/", {"task": TRIVIAL, "sandbox": True})
    while not (run["ended_at"] and all(each["ended_at"] for each in run["attempts"])):
        time.sleep(0.05)
        run = server.call("GET", f"runs/{run['name']}/")
    if run["state"] != "succeeded":
        raise SkyfareError(f"The trivial run {run['state']}: {run['reason']}")
    return time.monotonic() - began


def _queue(server: servers.Server, count: int) -> None:
    """One run is submitted. The others are copies of its rows, since one user may not submit so many so fast."""
    from django.db import transaction

    from jobs.models import Run, Ticket

    name = server.call("POST", "runs/", {"task": WAITING, "sandbox": True})["name"]
    with transaction.atomic():
        first = Run.objects.get(name=name)
        awaited = list(first.ticket.offers.values_list("pk", flat=True))
        runs = _copies(first, [{"name": f"{name}-copy-{n}", "due_at": None} for n in range(1, count)])
        for row in (first.commands.get(), first.ticket):
            _copies(row, [{"run_id": run.pk} for run in runs])
        link = Ticket.offers.through
        link.objects.bulk_create(link(ticket_id=run.pk, offer_id=offer) for run in runs for offer in awaited)


def _copies(row: Any, changes: list[dict[str, Any]]) -> list[Any]:
    fields = {each.attname: getattr(row, each.attname) for each in row._meta.concrete_fields if each.name != "id"}
    return list(type(row).objects.bulk_create(type(row)(**fields | each) for each in changes))


def _cancel(server: servers.Server, count: int) -> float:
    command, environment = local_server.python("skyfare", "jobs", "cancel", "-a", "-y", "--json")
    printed: list[bytes] = []
    took = seconds(lambda: printed.append(subprocess.check_output(command, env=environment | server.environment)))
    if (states := [run["state"] for run in json.loads(printed[0])]) != ["cancelled"] * count:
        raise SkyfareError(f"{states.count('cancelled')} of {count} runs were cancelled.")
    return took


def _cancel_live(server: servers.Server, count: int) -> float:
    """Until all are cancelled. The command then waits for their machines, which here are only rows."""
    from django.db import transaction

    from jobs.models import Run

    with transaction.atomic():
        seeding.running([1] * count, timedelta(days=1))
    command, environment = local_server.python("skyfare", "jobs", "cancel", "-a", "-y")
    began, under_way = time.monotonic(), Run.objects.filter(ended_at=None)
    quiet = subprocess.DEVNULL
    with subprocess.Popen(command, env=environment | server.environment, stdout=quiet, stderr=quiet) as cancelling:
        while cancelling.poll() is None and under_way.exists():
            time.sleep(0.02)
        took = time.monotonic() - began
        cancelling.terminate()
    if left := under_way.count():
        raise SkyfareError(f"{left} of {count} runs were not cancelled.")
    return took
