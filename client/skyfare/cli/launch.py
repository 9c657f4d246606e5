import sys
from argparse import ArgumentParser, Namespace
from collections.abc import Callable
from contextlib import suppress
from typing import Any, TypeVar

from skyfare import api
from skyfare.cli import clusters, output, runs
from skyfare.cli.quotes import quote_text, selected
from skyfare.cli.tasks import add_task_flags, blaming, read_tasks
from skyfare.clouds import CLOUD_NAMES
from skyfare.display import hourly_price
from skyfare.errors import BadInput, NotFound, Refused
from skyfare.spec import Task, review
from skyfare.spec.files import TaskFile

ASK_AGAIN = 4  # then the refusal stands, so that an unattended launch cannot chase a price for ever
Quote = dict[str, Any]
Bought = TypeVar("Bought")


def launch(parser: ArgumentParser) -> None:
    add_launch_flags(parser, nargs="*")
    add_resume_flag(parser)
    group = parser.add_argument_group("clusters")
    group.add_argument("-c", "--cluster", metavar="NAME", help="keep the machines under this name, or reuse them")
    group.add_argument("-i", "--idle-minutes-to-autostop", type=float, dest="idle", metavar="MINUTES")
    group.add_argument("--down", action="store_true", help="when idle, take it down rather than stop it")
    group.add_argument("--no-setup", "--fast", action="store_true", help="skip `setup` on a cluster that exists")
    group.add_argument("-r", "--retry-until-up", action="store_true", help="always on; accepted as SkyPilot spells it")
    parser.set_defaults(act=_launch)


def add_resume_flag(parser: ArgumentParser) -> None:
    parser.add_argument("--resume-from", metavar="RUN", help="start from that run's checkpoint and kept files")


def add_launch_flags(parser: ArgumentParser, nargs: str = "+") -> None:
    parser.add_argument("file", nargs=nargs, help="a task file, or a command to run")
    parser.add_argument("--cloud", metavar="cheapest|NAME", help="in place of the file's cloud, but not its region")
    parser.add_argument(
        "--sandbox", action="store_true", help="use the simulated clouds, even with real ones connected"
    )
    parser.add_argument("-d", "--detach", "--detach-run", "--async", action="store_true", help="return once submitted")
    parser.add_argument("--dry-run", "--dryrun", action="store_true", help="show the quote and stop")
    parser.add_argument("-y", "--yes", action="store_true", help="do not ask")
    add_task_flags(parser)


def check_locally(task: Task, args: Namespace) -> None:
    """Before any server is asked. A secret with no value may be one that the server keeps."""
    task = task.overridden(resources={"cloud": None}) if args.cloud else task
    unset = {f"secrets.{name}" for name, value in task.secrets.items() if value is None}
    for problem in (*review.blockers(task.expanded()), *review.missing_paths(task)):
        if problem.field not in unset:
            raise problem


def confirmed(quote: Quote, args: Namespace, what: str) -> Quote:
    output.say(quote_text(quote))
    choice = selected(quote)
    question = f"Launch at {hourly_price(choice)} for {what}?" if choice else "No offer fits now. Submit it anyway?"
    if "stages" in quote:
        question = f"Launch all {len(quote['stages'])} stages?"
    output.confirm(question, args.yes or quote["action"] == "stay")
    return quote


def purchase(ask: Callable[[], Quote], buy: Callable[[Quote], Bought], agreed: Quote | None = None) -> Bought:
    """`ask` gives a quote that the user has confirmed. They are asked again if the server cannot keep to it."""
    for _ in range(ASK_AGAIN):
        quote, agreed = agreed or ask(), None
        try:
            return buy(quote)
        except Refused as error:
            if error.code != "quote_changed":
                raise
            output.warn(error.message)
    return buy(ask())


def _launch(args: Namespace) -> int:
    if not (args.file or args.cluster or args.dry_run):
        raise BadInput("Give a task file or a command to run. See `skyfare launch --help`.", code="usage")
    file = read_tasks(args, args.file)
    task = file.only_task()
    if args.idle is not None or (args.down and args.cluster):
        task = task.overridden(resources={"autostop": {"idle_minutes": args.idle or 0, "down": args.down}})
    file.tasks = [task.overridden(setup=None) if args.cluster and args.no_setup and _is_up(args.cluster) else task]
    if args.cluster:
        refuse_resuming(args, "a cluster")
        return _launch_cluster(file, args)
    return launch_file(file, args)


def _launch_cluster(file: TaskFile, args: Namespace) -> int:
    task, where = file.tasks[0], {"cloud": args.cloud, "sandbox": args.sandbox, "cluster": args.cluster}
    with blaming(file):
        check_locally(task, args)
        if args.dry_run:
            return show_quote(api.quote(task, **where))
        run = purchase(
            lambda: confirmed(api.quote(task, **where), args, "the whole cluster"),
            lambda quote: api.launch(task, **where, quote=quote),
        )
    return clusters.follow_job(run.json, args.detach)


def show_quote(quote: Quote) -> int:
    output.show(quote, quote_text(quote))
    return 0


def refuse_resuming(args: Namespace, what: str) -> None:
    if args.resume_from is not None:
        raise BadInput(f"Only a job can resume a run, and not {what}. Leave out --resume-from.", code="usage")


def _is_up(name: str) -> bool:
    try:
        return api.get(name).json["ended_at"] is None
    except NotFound:
        return False


def launch_file(file: TaskFile, args: Namespace) -> int:
    """Its one task, or its pipeline."""
    where, staged = {"cloud": args.cloud, "sandbox": args.sandbox}, len(file.tasks) > 1
    if staged:
        refuse_resuming(args, "a pipeline")
    else:
        where["resume_from"] = args.resume_from
    quoting = not (args.yes or output.as_json) and sys.stdin.isatty()
    for index, task in enumerate(file.tasks):
        with blaming(file, index):
            check_locally(task, args)
            for problem in review.nothing_to_run(task) if (quoting or staged) and not args.dry_run else ():
                raise problem
            if staged:
                with suppress(Refused):  # a later stage may be admitted where a run by itself is not
                    api.quote(task, **where)  # by itself, so that a mistake can name its line of the file

    def quote() -> Quote:
        return api.quote(file.tasks if staged else file.tasks[0], **where)

    def buy(agreed: Quote | None) -> api.Run:
        if staged:
            return api.pipeline(file.tasks, name=file.name, **where, quote=agreed)
        return api.launch(file.tasks[0], **where, quote=agreed)

    with blaming(file):
        if args.dry_run:
            return show_quote(quote())
        run = purchase(lambda: confirmed(quote(), args, "the whole job"), buy) if quoting else buy(None)
    announce(run, quoted=quoting)
    if not args.detach:
        return runs.attach(run)
    output.show(run.json, "")
    return runs.EXIT_STATUS.get(run.json["state"], 0)


def announce(run: api.Run, quoted: bool) -> None:
    quote = run.json["quote"]
    if quote and not quoted:
        output.say(quote_text(quote, launched=True))
    if quote and (choice := selected(quote)):
        output.say(f"Dispatching job to {CLOUD_NAMES[choice['provider']]} {choice['zone']}...")
        output.say(f"Job launched. Run: {run.name}")
    else:
        output.say(f"{run.json['reason']}\nJob {run.json['state']}. Run: {run.name}")


def validate(parser: ArgumentParser) -> None:
    parser.add_argument("file")
    add_task_flags(parser)
    parser.set_defaults(act=_validate)


def _validate(args: Namespace) -> None:
    TaskFile.read(args.file)  # a missing file is not a command to run
    file, warnings = read_tasks(args, [args.file]), []
    for index, task in enumerate(file.tasks):
        with file.blamed(index):
            problems = [*review.blockers(task.expanded()), *review.missing_paths(task), *review.remarks(task)]
        warnings += [file.locate(problem, index).message for problem in problems]
    if file.parallel:
        warnings.append(f"{file.label}: execution: Skyfare has no job groups. Launch each task by itself.")
    tasks = [
        {"name": task.name, "num_nodes": task.num_nodes, "candidates": [each.as_json() for each in task.candidates]}
        for task in file.tasks
    ]
    lines = [f"{file.label} is valid.", *(f"Warning: {warning}" for warning in warnings)]
    output.show({"tasks": tasks, "warnings": warnings}, "\n".join(lines))
