import sys
from argparse import ArgumentParser, BooleanOptionalAction, Namespace
from pathlib import Path
from typing import Any

from skyfare import api, connection
from skyfare.cli import experiments, output
from skyfare.cli.activity import activity_lines
from skyfare.cli.output import EXIT_STATUS, UNFINISHED, elapsed, table
from skyfare.clouds import CLOUD_NAMES
from skyfare.comparison import settings_of
from skyfare.dimensions import LABELS
from skyfare.display import accrued_parts, accrued_text, money, rounded_parts, terms, total_text, worked_on
from skyfare.errors import BadInput, NotFound


def status(parser: ArgumentParser) -> None:
    parser.add_argument("run", nargs="?")
    parser.add_argument("-a", "--all", action="store_true", help="every run, and not just the newest 100")
    for name in ("state", *(each.name for each in LABELS)):
        parser.add_argument(f"--{name}", help="only these runs")
    parser.add_argument(
        "-r", "--refresh", "-u", "--all-users", action="store_true", help="always on; accepted as SkyPilot spells it"
    )
    parser.set_defaults(act=_status)


def _status(args: Namespace) -> None:
    if args.run is not None:
        return show_run(api.get(args.run).json)
    filters = {name: getattr(args, name) for name in ("state", *(each.key for each in LABELS))}
    return show_runs([run.json for run in api.listed(None if args.all else 100, **filters)])


def show_runs(runs: list[dict[str, Any]]) -> None:
    if output.as_json or not runs:
        return output.show(runs, "No runs. Start one with `skyfare launch task.yaml`.")
    rows = [
        (
            run["id"],
            run["name"],
            run["kind"],
            run["state"],
            where(run),
            run["user"],
            run["team"],
            elapsed(run["created_at"], run["ended_at"]),
            _accrued(run),
        )
        for run in runs
    ]
    header = ["ID", "NAME", "KIND", "STATE", "WHERE", "USER", "TEAM", "TIME", "ACCRUED"]
    if not any(settings := settings_of(runs)):
        return output.show(runs, table(header, rows))
    with_settings = [(*row, text or None) for row, text in zip(rows, settings, strict=True)]
    return output.show(runs, table([*header, "PARAMETERS"], with_settings))


def where(run: dict[str, Any]) -> str | None:
    attempts = worked_on(run)
    return "{provider} {zone} ({})".format(terms(attempts[-1]), **attempts[-1]) if attempts else None


def _accrued(run: dict[str, Any]) -> str:
    return accrued_text(run["cost"]) + " (simulated)" * run["simulated"]


def _billed_cells(costs: list[dict[str, Any]]) -> list[str]:
    """Rounded so that each currency's add up."""
    cells = [money(None)] * len(costs)
    for currency in {cost["currency"] for cost in costs}:
        billed = {at: cost for at, cost in enumerate(costs) if cost["billed"] and cost["currency"] == currency}
        for at, part in zip(billed, rounded_parts(cost["billed"] for cost in billed.values()), strict=True):
            cells[at] = money(part, currency) + " (allocated)" * billed[at]["allocated"]
    return cells


def show_run(run: dict[str, Any]) -> None:
    lines = [f"{run['name']}: {run['state']}. {run['reason']}", *activity_lines(run)]
    lines.append(f"Submitted by {run['user']}, for the team {run['team']}.")
    if run["attempts"] and not output.as_json:
        header = ("#", "PROVIDER", "INSTANCE", "ZONE", "MARKET", "DURATION", "ACCRUED", "BILLED", "$/GPU-HOUR", "ENDED")
        costs = [each["cost"] for each in run["attempts"]]
        rows = [
            (
                *(each["number"], CLOUD_NAMES[each["provider"]], each["instance_type"], each["zone"]),
                *(terms(each), elapsed(each["started_at"], each["ended_at"]), accrued, billed),
                *(money(each["cost"]["per_gpu_hour"], each["cost"]["currency"]), each["end_reason"]),
            )
            for each, accrued, billed in zip(run["attempts"], accrued_parts(costs), _billed_cells(costs), strict=True)
        ]
        lines += ["Cost record:", table(header, rows), total_text(run["cost"], run["simulated"])]
        if to_come := [
            stage["name"] for stage in run.get("stages", []) if not (stage["attempts"] or stage["ended_at"])
        ]:
            lines.append(f"That leaves out what has not started: {', '.join(to_come)}.")
        if unknown := run["cost"].get("unknown_stages"):
            lines.append(f"There is no single total, because of bills in another currency for {', '.join(unknown)}.")
    output.show(run, "\n".join(lines))


def attach(run: api.Run) -> int:
    """Follow a run to its end. Ctrl-C leaves it running."""
    try:
        if not output.as_json:
            print_log(run.follow())
        run.wait()
    except KeyboardInterrupt:
        output.warn(f"\nDetached. The run goes on: `skyfare logs {run.name}` follows it, and `cancel` ends it.")
        output.show(run.json, "")
        return UNFINISHED
    show_run(run.json)
    return EXIT_STATUS[run.json["state"]]


def print_log(pieces: Any) -> None:
    for piece in pieces:
        sys.stdout.buffer.write(piece.encode())
        sys.stdout.buffer.flush()


def logs(parser: ArgumentParser) -> None:
    parser.add_argument("run")
    parser.add_argument("job", nargs="?", type=int, help="on a cluster; default: the newest")
    add_log_flags(parser)
    parser.set_defaults(act=lambda args: show_log(api.get(args.run), args.job, args))


def add_log_flags(parser: ArgumentParser) -> None:
    parser.add_argument("--follow", action=BooleanOptionalAction, default=True, help="until the job ends")
    parser.add_argument("--tail", type=int, default=0, metavar="LINES", help="begin this far from the end")
    parser.add_argument("--status", action="store_true", help="only give the job's exit status")
    parser.add_argument("-s", "--sync-down", action="store_true", help="save it as NAME.log")


def show_log(run: api.Run, job: int | None, args: Namespace) -> int:
    if run.json["kind"] == "cluster":
        job = job_of(run, job)["id"]
    if args.sync_down:
        path = Path(f"{run.name}{f'-{job}' if job else ''}.log").absolute()
        path.write_text(run.logs(job), "utf-8")
        output.show({"file": str(path)}, f"Saved {path}.")
        return 0
    if not args.status:
        pieces = run.follow(job, tail=args.tail) if args.follow else [run.logs(job, tail=args.tail)]
        if output.as_json:
            output.show("".join(pieces), "")
        else:
            print_log(pieces)
        if not args.follow:
            return 0
    found = job_of(run, job) if run.json["kind"] == "cluster" else run.refresh().json
    if args.status:
        output.show(found, found["state"])
    return EXIT_STATUS.get(found["state"], UNFINISHED)


def add_subject(parser: ArgumentParser, which: str = "all of its jobs") -> None:
    parser.add_argument("run", nargs="?")
    parser.add_argument("--experiment", metavar="NAME", help=f"{which}, in place of one run")
    parser.add_argument("--team", help="whose experiment, where several teams use the name")


def names_an_experiment(args: Namespace) -> bool:
    if (args.run is None) == (args.experiment is None):
        raise BadInput("Name either a run, or an experiment with --experiment.", code="usage")
    if args.team and args.experiment is None:
        raise BadInput("--team says whose experiment is meant. A run's name needs none.", code="usage")
    return args.experiment is not None


def wait(parser: ArgumentParser) -> None:
    add_subject(parser)
    parser.add_argument("--timeout", type=float, metavar="SECONDS", help="then exit with status 101")
    parser.set_defaults(act=_wait)


def _wait(args: Namespace) -> int:
    if names_an_experiment(args):
        return experiments.wait(args.experiment, args.team, args.timeout)
    run = api.get(args.run)
    try:
        run.wait(args.timeout, output.warn if sys.stderr.isatty() else None)
    except TimeoutError:
        output.warn(f"{run.name} has not ended yet.")
    show_run(run.json)
    return EXIT_STATUS.get(run.json["state"], UNFINISHED)


def cancel(parser: ArgumentParser) -> None:
    add_subject(parser)
    parser.add_argument("jobs", nargs="*", type=int, metavar="job", help="on a cluster; default: the newest under way")
    parser.add_argument("-a", "--all", action="store_true", help="all of a cluster's jobs")
    parser.add_argument("-y", "--yes", action="store_true", help="do not ask before cancelling an experiment")
    parser.set_defaults(act=_cancel)


def _cancel(args: Namespace) -> None:
    if names_an_experiment(args):
        return experiments.cancel(args.experiment, args.team, args.yes)
    run = api.get(args.run)
    if run.json["kind"] != "cluster" and not args.jobs:
        return show_run(run.cancel().wait().json)
    jobs = connection.post(cluster_path(run.ref, "jobs/cancel/"), {"ids": args.jobs, "all": args.all})["jobs"]
    text = "\n".join(f"Job {job['id']}: {job['state']}." for job in jobs) or "No job is under way."
    return output.show({**run.refresh().json, "jobs": jobs}, f"{text} `skyfare down {run.name}` ends the cluster.")


def cluster_path(name: str, more: str = "") -> str:
    return f"clusters/{connection.segment(name)}/{more}"


def job_of(run: api.Run, number: int | None) -> dict[str, Any]:
    """The newest, if no number is given."""
    for job in connection.pages(cluster_path(run.ref, "jobs/")):
        if number in (None, job["id"]):
            return job
    raise NotFound(f"{run.name} has no job {number}. `skyfare queue {run.name}` lists them.", code="no_such_run")
