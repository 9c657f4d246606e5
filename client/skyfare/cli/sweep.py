"""`skyfare sweep`."""

import sys
from argparse import SUPPRESS, ArgumentParser, Namespace
from typing import Any

from skyfare import sweeps
from skyfare.cli import experiments, launch, output
from skyfare.cli.quotes import quote_text
from skyfare.cli.tasks import blaming, read_tasks
from skyfare.clouds import CLOUD_NAMES
from skyfare.display import hourly_price, machines, money
from skyfare.errors import BadInput
from skyfare.spec import grids
from skyfare.spec.sweeps import Options, blaming_setting, only_task


def sweep(parser: ArgumentParser) -> None:
    parser.conflict_handler = "resolve"  # --max-cost is for the whole sweep here
    group = parser.add_argument_group("what to sweep")
    group.add_argument("--grid", nargs="+", action="extend", default=[], metavar="K=V,V", help="one of the task's envs")
    group.add_argument("--settings", "--csv", metavar="FILE", help="a CSV: names on its first line, then a line a run")
    limits = parser.add_argument_group("limits on the whole sweep")
    goal = parser.add_argument_group("stopping runs early")
    goal.add_argument("--minimize", metavar="METRIC", help="the best run has the least of this")
    goal.add_argument("--maximize", metavar="METRIC", help="or the most")
    goal.add_argument("--halve-from", metavar="STEP", help="stop runs that diverge, or trail at this step or later")
    goal.add_argument("--halving-factor", metavar="N", help="one run in N passes each comparison (default: 2)")
    launch.add_launch_flags(parser, nargs="*")
    launch.add_resume_flag(parser)
    limits.add_argument("--max-parallel", metavar="N", help="the most runs under way at once")
    limits.add_argument("--max-cost", dest="whole_cost", metavar="X", help="in USD, for all its runs together")
    limits.add_argument("--max-cost-per-run", dest="max_cost", metavar="X", help="in USD, as `launch --max-cost`")
    parser.add_argument("-c", "--cluster", help=SUPPRESS)
    parser.set_defaults(act=_sweep)


def _sweep(args: Namespace) -> int:
    if args.cluster:
        raise BadInput("Each run of a sweep gets machines of its own, and no cluster. Leave out -c.", code="usage")
    if not args.file and args.grid and "=" not in args.grid[-1]:  # --grid takes all the words that follow it
        args.file = [args.grid.pop()]
    if not args.file:
        raise BadInput("Give a task file or a command to run. See `skyfare sweep --help`.", code="usage")
    file = read_tasks(args, args.file)
    task, grid = only_task(file), grids.parse_grid(args.grid)
    rows = grids.read_settings(args.settings) if args.settings else None
    for key, _, value in (pair.partition("=") for pair in args.env):
        if value and (key in grid or (rows and key in rows[0])):
            raise BadInput(f"{key} is swept, so --env cannot give it a value too. Keep one of the two.", code="usage")
    options = {name: getattr(args, name) for name in Options.model_fields} | {"max_cost": args.whole_cost}
    where = {"cloud": args.cloud, "sandbox": args.sandbox, "resume_from": args.resume_from}

    def ask() -> dict[str, Any]:
        output.say(_quote_text(quote := request.quote()))
        output.confirm(f"Launch {'all ' * (quote['runs'] > 1)}{_runs(quote['runs'])}?", args.yes)
        return quote

    with blaming(file):
        request = sweeps.Request(task, grid=grid, settings=rows, **where, **options)
        for group in request.groups:
            with blaming_setting(group.label * (len(request.groups) > 1)):
                launch.check_locally(group.task, args)
        if args.dry_run:
            output.show(quote := request.quote(), _quote_text(quote))
            return 0
        found = request.submit() if output.as_json else launch.purchase(ask, request.submit)
    output.say(f"Submitted {_runs(len(found['submitted']))}. Experiment: {found['name']}")
    if args.detach:
        output.show(found, "")
        return 0
    if sys.stderr.isatty():
        output.warn("The server sees them through. Ctrl-C stops only this wait.")
    return experiments.wait(found["name"], found["team"])


def _runs(count: int) -> str:
    return f"{count:,} run{'s' * (count != 1)}"


def _quote_text(quote: dict[str, Any]) -> str:
    simulated, varied = " (simulated)" * quote["simulated"], ", ".join(quote["varied"])
    lines = [f"{_runs(quote['runs'])}{varied and f', which differ in {varied}'}. For the first:"]
    lines.append(quote_text({**quote, "notes": []}))
    for need in quote["needs"] if len(quote["needs"]) > 1 else ():
        offer = need["offer"]
        place = offer and f"{CLOUD_NAMES[offer['provider']]} {offer['zone']}"
        where = offer and f"{machines(offer)}, on {place} at {hourly_price(offer)}"
        lines.append(f"  {_runs(need['runs'])}: {where or 'no offer fits now'}.")
    if float(quote["price_per_hour"] or 0):  # owned machines have none
        lines.append(f"With {quote['at_once']:,} at once, that is {money(quote['price_per_hour'])}/hr{simulated}.")
    if quote["expected_cost"]:
        lines.append(f"If all run to their end, they are expected to cost {money(quote['expected_cost'])}{simulated}.")
    limit = quote["max_cost"] and f"The sweep stops at {money(quote['max_cost'])}."
    lines.append(f"{limit or 'The sweep has no cost limit: --max-cost gives one.'} Each run is routed at its turn.")
    return "\n".join([*lines, *quote["notes"]])
