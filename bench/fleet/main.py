import asyncio
import gc
import time
from argparse import Namespace
from collections.abc import Callable
from contextlib import ExitStack, closing, suppress
from datetime import timedelta
from typing import Any

from bench.fleet.nodes import Cloud
from bench.fleet.server import CLOUD_PORT
from bench.kit import database, samples, seeding, servers, services, throttle, usage
from bench.kit.http import Client
from skyfare.cli import output
from skyfare.connection import API
from skyfare.errors import BadInput, SkyfareError

PATIENCE = 900
JOINING_AT_ONCE = 6
TEXT = """{nodes:,} nodes in {runs:,} runs were held for {seconds} s. {wrongly_lost} runs were wrongly lost, \
and the router chose to move {moved_by_choice}.
{reclaimed} nodes were reclaimed at once. After {recovery_seconds:.0f} s, {recovered} were running again, \
{restored} of them from the save that they made on notice. {doubled} were doubled.
Each took {calls_per_replaced_node:.1f} calls. The server, its database and its queue used {fleet_cpu_percent}% \
of a core to hold the fleet, and {idle_cpu_percent}% before the nodes called. Both include the status calls.
During the recovery they used {recovery_cpu_seconds:.0f} s of CPU in all, and the nodes {nodes_cpu_seconds:.0f} s.
They made {requests:,} requests, with {log_lines:,} log lines and {checkpoints:,} checkpoints. Errors: {errors}.
With the fleet, a status call's P99 was {status_p99_vs_idle:.1f} times what it was before the nodes called."""


def main(args: Namespace) -> samples.Report:
    if (args.reclaim or 0) > args.nodes:
        raise BadInput("--reclaim is at most --nodes.", code="usage")
    if args.cpu_percent > 100:
        raise BadInput("--cpu-percent is at most 100.", code="usage")
    gc.disable()  # a collection among thousands of nodes would be timed as the server's delay
    whole, rest = divmod(args.nodes, args.nodes_per_run)
    sizes, port = [args.nodes_per_run] * whole + [rest] * bool(rest), services.free_port()
    with ExitStack() as stack:
        settings = {} if args.sqlite else stack.enter_context(services.postgres_and_redis())
        environment = {**settings, CLOUD_PORT: str(port), "SKYFARE_WEB_PROCESSES": "1" if args.sqlite else "2"}
        cloud = Cloud(args.checkpoint_every)
        with asyncio.Runner() as runner:
            listener = runner.run(asyncio.start_server(cloud.answer, "127.0.0.1", port))
            with closing(listener), servers.throwaway("bench.fleet.server", **environment) as server:
                server.call("POST", "sandbox/market/", {"csv": seeding.market(2 * args.nodes)})
                database.use(server.home, **settings)
                cloud.url = server.url
                report = _measure(args, sizes, runner, cloud, server)
    return report, "\n".join([TEXT.format(**report), samples.table(report["kinds"]), usage.sentence(report["server"])])


def _measure(
    args: Namespace, sizes: list[int], runner: asyncio.Runner, cloud: Cloud, server: servers.Server
) -> dict[str, Any]:
    from django.db import connection, transaction

    from jobs.models import Attempt, Checkpoint, EndReason, Execution, Run, State
    from jobs.pacing import accrual_seconds, heartbeat_seconds, is_behind, log_seconds, progress_seconds

    with transaction.atomic():  # the server is up, and would act on a run that had no attempt yet
        seeded = seeding.running(sizes, timedelta(seconds=accrual_seconds(args.nodes)))
        Execution.objects.update(progress={"step": 0})  # a job that has reported its step is considered for moves
    names = dict(Attempt.objects.values_list("key", "run__name"))
    connection.cursor().execute("ANALYZE")  # as a database that had grown to this size would have done
    taken: list[samples.Sample] = []

    def watch(kind: str, done: Callable[[], object], seconds: float = PATIENCE) -> float:
        """Time status calls until `done`. The nodes run only during such waits, so nothing else here takes long."""
        output.say(f"Measuring: {kind}.")
        began = time.monotonic()
        while not done() and time.monotonic() < began + seconds:
            runner.run(_status(server, kind, taken))
        return time.monotonic() - began

    async def join() -> None:
        """As fast as the server takes them with no queue."""
        joined = 0
        for key, token, size in seeded:
            cloud.launch(key, token, size, names[key])
            joined += size
            while joined - cloud.counts["began"] >= JOINING_AT_ONCE:
                await asyncio.sleep(0.002)

    def states() -> set[str]:
        return set(Run.objects.values_list("state", flat=True).distinct())

    with usage.Sampler(server.processes, every=2) as sampler, ExitStack() as throttled:
        watch("warming up", lambda: len(taken) >= 5)
        with throttle.children_held_to(args.cpu_percent / 100):
            began = usage.cpu_of_children()
            idle_for = watch("idle", lambda: False, min(30, args.seconds))
            idling = (usage.cpu_of_children() - began) / idle_for
        pace = heartbeat_seconds()
        cloud.paces = {"log": log_seconds(), "report": progress_seconds(), "activity": progress_seconds()}
        joining = runner.get_loop().create_task(join())
        watch("joining", lambda: joining.done() and cloud.counts["began"] >= args.nodes)
        watch("settling", lambda: not is_behind())  # or it would be putting off some of its work
        throttled.enter_context(throttle.children_held_to(args.cpu_percent / 100))
        began = usage.cpu_of_children()
        held_for = watch("fleet", lambda: False, args.seconds)
        before, own_before = usage.cpu_of_children(), time.process_time()
        holding = (before - began) / held_for
        reclaimed, wanted = dict[str, int](), args.reclaim or max(1, args.nodes // 10)
        for key, size in Attempt.objects.order_by("offer", "pk").values_list("key", "num_nodes"):  # zone by zone
            if sum(reclaimed.values()) < wanted and key in cloud.groups and key in names:
                reclaimed[key] = size
        places = {(names[key], node.rank): node for key in reclaimed for node in cloud.groups[key].nodes}
        for key in reclaimed:
            cloud.reclaim(key)

        def successors() -> list[Any]:
            return [node for place in places if (node := cloud.working.get(place)) and not node.group.reclaimed_at]

        recovery = watch("reclaim", lambda: len(successors()) == len(places) and states() == {State.RUNNING})
        recovering, recovered = usage.cpu_of_children() - before, successors()
        own = time.process_time() - own_before
        watch("after", lambda: not reclaimed.keys() & cloud.groups.keys())
    kinds = samples.summary(each for each in taken if each.kind in ("idle", "fleet", "reclaim"))
    lost = Attempt.objects.exclude(end_reason__in=["", EndReason.RECLAIMED, EndReason.MOVED, EndReason.PROBED])
    surplus = sum(group.size for group in cloud.groups.values()) - args.nodes
    return {
        "nodes": args.nodes,
        "runs": len(sizes),
        "seconds": args.seconds,
        "cpu_percent": args.cpu_percent,
        "database": connection.vendor,
        "seconds_between_calls": {"heartbeat": pace, **cloud.paces},
        "wrongly_lost": lost.count(),
        "moved_by_choice": Attempt.objects.filter(end_reason=EndReason.MOVED).count(),
        "reclaimed": len(places),
        "recovered": len(recovered),
        "restored": sum(node.restored_step == (places[node.run, node.rank].last_step or -1) for node in recovered),
        "calls_per_replaced_node": round(cloud.moving.total() / len(places), 1),
        "calls_to_replace": dict(cloud.moving.most_common()),
        "recovery_cpu_seconds": round(recovering, 1),
        "nodes_cpu_seconds": round(own, 1),
        "idle_cpu_percent": round(100 * idling),
        "fleet_cpu_percent": round(100 * holding),
        "recovery_seconds": round(recovery, 1),
        "doubled": cloud.counts["doubled"] + max(0, surplus),
        **{name: cloud.counts[name] for name in ("requests", "log_lines", "launches")},
        "checkpoints": Checkpoint.objects.count(),
        "errors": dict(cloud.errors.most_common(5)),
        "status_p99_vs_idle": round(kinds[1]["p99"] / kinds[0]["p99"], 2),
        "kinds": kinds,
        "server": sampler.report(),
    }


async def _status(server: servers.Server, kind: str, taken: list[samples.Sample]) -> None:
    with suppress(SkyfareError), samples.timing(taken, kind), closing(Client(server.url, server.token)) as client:
        await client.send("GET", f"{API}runs/")
    await asyncio.sleep(0.25)
