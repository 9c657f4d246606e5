"""`skyfare retry` and `skyfare continue`."""

from argparse import ArgumentParser, Namespace

from skyfare import api
from skyfare.cli import output, runs
from skyfare.errors import BadInput


def retry(parser: ArgumentParser) -> None:
    runs.add_subject(parser, "its failed runs")
    parser.add_argument("--max-cost", metavar="X", help="a new limit in USD, for all tries of the run or of the sweep")
    parser.add_argument("--max-parallel", metavar="N", help="a new limit for the experiment's sweep")
    parser.add_argument("--max-duration", metavar="X", help="a new limit, like 48h")
    parser.add_argument("--max-price-per-hour", metavar="X", help="a new limit in USD, for all nodes")
    parser.set_defaults(act=lambda args: _retry_failed(args) if runs.names_an_experiment(args) else _retry(args))


def _retry(args: Namespace) -> None:
    if args.max_parallel:
        raise BadInput("--max-parallel is a sweep's. Give it with --experiment NAME.", code="usage")
    limits = {name: getattr(args, name) for name in ("max_cost", "max_duration", "max_price_per_hour")}
    runs.show_run(api.get(args.run).retry(**limits).json)


def _retry_failed(args: Namespace) -> None:
    from skyfare.sweeps import retry_experiment  # which loads the task's spec

    if args.max_duration or args.max_price_per_hour:
        raise BadInput("--max-duration and --max-price-per-hour are one run's. Retry that run by name.", code="usage")
    limits = {"max_cost": args.max_cost, "max_parallel": args.max_parallel}
    found = retry_experiment(args.experiment, team=args.team, **limits)
    count = len(found["retried"])
    lines = [f"Retried {count:,} run{'s' * (count != 1)}." if count else "None of its runs has failed."]
    lines += ["Its sweep has the new limits."] * any(limits.values())
    output.show(found, "\n".join([*lines, *(f"Not retried: {why}" for why in found["not_retried"].values())]))


def continue_run(parser: ArgumentParser) -> None:
    parser.add_argument("run")
    parser.set_defaults(act=lambda args: runs.show_run(api.get(args.run).resume().json))
