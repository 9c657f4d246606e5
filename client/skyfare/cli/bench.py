"""`skyfare bench`: the flags. The benchmarks live with the server's code, in `bench/`. See docs/benchmarks.md."""

import json
import os
from argparse import ArgumentParser, ArgumentTypeError, Namespace
from typing import NoReturn

from skyfare import local_server
from skyfare.cli import add_command, output
from skyfare.clouds import CLOUD_NAMES
from skyfare.errors import BadInput

REQUESTS = ("launch", "status", "logs", "jobs", "serve")
APIS = ("status", "cli_status", "tail_logs", "validate", "api_status")


def bench(parser: ArgumentParser) -> None:
    commands = parser.add_subparsers(required=True, dest="benchmark")

    def add(name: str, module: str, summary: str) -> ArgumentParser:
        return add_command(commands, name, lambda args: _exec_benchmark(module, args), summary)

    profile = add("profile", "bench.profile", "sample the local server's CPU and memory until Ctrl-C")
    profile.add_argument("--seconds", type=_count, metavar="N", help="stop after this long")
    profile.add_argument("--out", default=".", metavar="DIR", help="for profile.json and profile.html")
    profile.add_argument("--calibrate", action="store_true", help="size the server's pools by what was measured")

    _add_load_flags(add("load", "bench.load.main", "send a burst of concurrent requests"))

    mixed = add("mixed", "bench.mixed.main", "run several kinds of load at once")
    mixed.add_argument("config", help="a YAML file, like those in examples/bench")
    mixed.add_argument("-y", "--yes", action="store_true", help="agree to pay for a real cloud")

    fleet = add("fleet", "bench.fleet.main", "hold many light nodes on a server of its own, and reclaim some")
    for name, default, text in (
        ("nodes", 5000, "how many"),
        ("nodes-per-run", 10, "in each job"),
        ("seconds", 600, "how long to hold them"),
        ("checkpoint-every", 1800, "seconds between a job's checkpoints"),
        ("cpu-percent", 100, "how much of the time the server, its database and its queue may run"),
    ):
        fleet.add_argument(f"--{name}", type=_count, default=default, metavar="N", help=f"{text}; default: {default}")
    fleet.add_argument("--reclaim", type=_count, metavar="N", help="nodes to reclaim at once; default: a tenth")
    fleet.add_argument("--sqlite", action="store_true", help="in place of PostgreSQL and Redis")

    scale = add("scale", "bench.scale", "time requests on ten times the data, and watch memory over many polls")
    scale.add_argument("--size", type=_count, default=1000, metavar="N", help="runs and offers, before ten times that")
    scale.add_argument("--rounds", type=_count, default=10_000, metavar="N", help="polls, and as many reconciles")

    hosts = add("hosts", "bench.hosts", "time a launch on an SSH machine, and the polling of many")
    hosts.add_argument("--hosts", type=_count, default=200, metavar="N", help="how many to poll")
    hosts.add_argument("--rounds", type=_count, default=9, metavar="N", help="launches")

    compare = add("compare", "bench.compare.main", "measure Skyfare beside dstack and SkyPilot")
    for peer in ("dstack", "skypilot"):
        compare.add_argument(f"--{peer}", metavar="VENV", help="the environment that it is installed in")
    compare.add_argument("-n", type=_count, default=100, help="concurrent status calls; SkyPilot gets 10 at most")
    compare.add_argument("--rounds", type=_count, default=5, metavar="N", help="of each measurement")
    compare.add_argument("--settle", type=_count, default=10, metavar="SECONDS", help="before idle memory is read")

    routing = add("routing", "bench.routing.report", "replay the router and its baselines on recorded spot markets")
    routing.add_argument("--traces", required=True, metavar="DIR", help="a folder with the three trace files")
    routing.add_argument("--starts", type=_count, default=20, metavar="N", help="start times for each kind of job")
    study = routing.add_mutually_exclusive_group()
    study.add_argument("--fit", action="store_true", help="refit the router, and score it on what the fit left out")
    study.add_argument("--ablate", action="store_true", help="take each part of the router away in turn")

    quotes = add("quotes", "bench.quotes", "time a large quote, and one look at many waiting runs")
    quotes.add_argument("--offers", type=_count, default=20_000, metavar="N")
    quotes.add_argument("--runs", type=_count, default=1000, metavar="N")

    waiting = add("waiting", "bench.waiting", "time a trivial run beside many waiting ones, and cancelling those")
    waiting.add_argument("--runs", type=_count, default=1000, metavar="N")

    sweep = add("sweep", "bench.sweep", "time submitting a sweep of many runs against launching one")
    sweep.add_argument("--runs", type=_count, default=1000, metavar="N")

    saves = add("checkpoints", "bench.checkpoints.main", "time a checkpoint's commit against a plain upload to S3")
    saves.add_argument("--gb", type=_count, default=2, metavar="N", help="the checkpoint's size")
    saves.add_argument("--rounds", type=_count, default=3, metavar="N")
    saves.add_argument("--files", type=_count, default=50_000, metavar="N", help="small ones; it watches twice that")

    files = add("uploads", "bench.uploads", "time the upload of many small files against tar piped to the server")
    files.add_argument("--files", type=_count, default=50_000, metavar="N")
    files.add_argument("--rounds", type=_count, default=3, metavar="N")

    logging = add("metrics", "bench.metrics", "time log_metrics against a print to a file")
    logging.add_argument("--calls", type=_count, default=100_000, metavar="N")
    logging.add_argument("--rounds", type=_count, default=5, metavar="N")

    bills = add("bills", "bench.bills", "time a large bill import against pyarrow merely reading the file")
    bills.add_argument("--rows", type=_count, nargs="+", default=[10**6, 10**7], metavar="N")

    chaos = add("chaos", "bench.chaos.main", "check the five rules through seeded histories of faults")
    chaos.add_argument("--histories", type=_count, metavar="N", help="default: 10,000, or 1 with --seed")
    chaos.add_argument("--seed", type=int, metavar="S", help="of the first history")
    chaos.add_argument("--postgres", action="store_true", help="on a throwaway PostgreSQL, in place of SQLite")


def _add_load_flags(load: ArgumentParser) -> None:
    load.add_argument("-n", type=_count, default=10, help="concurrent requests of each kind")
    load.add_argument("-r", "--requests", nargs="+", default=[], choices=(*REQUESTS, "all"), help="CLI commands")
    load.add_argument("--apis", nargs="+", default=[], choices=(*APIS, "all"), help="API calls")
    load.add_argument("--clouds", nargs="+", default=["sandbox"], choices=("sandbox", *CLOUD_NAMES))
    load.add_argument("--run-async", action="store_true", help="time a launch until it is accepted, not until it ends")
    load.add_argument("--url", help="another server, with its token in SKYFARE_BENCH_TOKEN")
    load.add_argument("-y", "--yes", action="store_true", help="agree to pay for a real cloud")
    many = load.add_argument_group("from several machines")
    many.add_argument("-t", "--clients", type=_count, metavar="N", help="each is a run that sends the whole burst")
    many.add_argument("--cpus", metavar="X", help="for each client, as in a task")
    many.add_argument("--memory", metavar="X")
    many.add_argument("--client-cloud", default="sandbox", choices=("sandbox", *CLOUD_NAMES))
    code = many.add_mutually_exclusive_group()
    code.add_argument("--workdir", metavar="DIR", help="a checkout for the clients to install")
    code.add_argument("--branch", help="or a branch of --repo")
    many.add_argument("--repo", metavar="URL")
    many.add_argument("--master", default="127.0.0.1", metavar="ADDRESS", help="this machine, as the clients see it")
    many.add_argument("--master-port", type=_count, metavar="N")
    load.set_defaults(act=_load)


def _count(text: str) -> int:
    if not (text.isascii() and text.isdigit() and int(text)):
        raise ArgumentTypeError(f"give a whole number above zero, not {text!r}")
    return int(text)


def _load(args: Namespace) -> NoReturn:
    if not args.clients and (args.cpus or args.memory or args.workdir or args.branch):
        raise BadInput("--cpus, --memory, --workdir and --branch describe clients. Say how many with -t.", code="usage")
    requests = args.requests or ([] if args.apis else ["status"])
    args.requests = [kind for kind in REQUESTS if {kind, "all"} & set(requests)]
    args.apis = [kind for kind in APIS if {kind, "all"} & set(args.apis)]
    _exec_benchmark("bench.load.main", args)


def _exec_benchmark(module: str, args: Namespace) -> NoReturn:
    arguments = {**vars(args), "act": None, "json": output.as_json}
    command, environment = local_server.python("bench.kit", module, json.dumps(arguments))
    os.execve(command[0], command, environment)
