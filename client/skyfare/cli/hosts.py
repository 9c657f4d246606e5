import textwrap
from argparse import ArgumentParser, Namespace
from collections import Counter

from skyfare import checks
from skyfare.cli import add_command, output
from skyfare.clouds.reading import Unusable
from skyfare.clouds.ssh.addresses import named_host
from skyfare.clouds.ssh.gathering import resolve
from skyfare.errors import BadInput
from skyfare.hosts import Host, add_hosts, change, list_hosts

NONE_YET = "There are no hosts. Connect some with `skyfare clouds connect ssh --host USER@HOST --key FILE`."
CHANGES = {
    "drain": ("give a host no more jobs; those on it save and move", "takes no more jobs.", "These save and move"),
    "undrain": ("give a drained host jobs again", "takes jobs again.", ""),
    "trust": ("pin a host's new key", "is trusted with its new key.", ""),
    "remove": ("take a host out of its account", "is removed.", "These run on to their end"),
}
USES = {"free": "free", "job": "for jobs", "other": "someone else's", "unknown": "unknown"}


def hosts(parser: ArgumentParser) -> None:
    parser.set_defaults(act=_list)
    commands = parser.add_subparsers()
    add_command(commands, "list", _list, "list the hosts, with their GPUs, use and problems")
    add = add_command(commands, "add", _add, "add hosts that let the account's key in")
    add.add_argument("account")
    add.add_argument("hosts", nargs="+", metavar="HOST", help="USER@HOST[:PORT], or a name from ~/.ssh/config")
    add.add_argument("--jump", help="their jump host, or none; by default ~/.ssh/config's, or else the account's")
    for name, (summary, *_) in CHANGES.items():
        command = add_command(commands, name, _change, summary)
        command.add_argument("host")
        command.add_argument("--account", default="", help="if several have a host of that name")
        command.set_defaults(change=name)


def _list(args: Namespace) -> None:
    found = list_hosts()
    rows = [
        [
            *(each[key] for key in ("account", "name", "state")),
            ", ".join(f"{name}:{count}" for name, count in Counter(gpu["name"] for gpu in each["gpus"]).items())
            or None,
            ", ".join(f"{n} {USES[use]}" for use, n in Counter(gpu["use"] for gpu in each["gpus"]).items()) or None,
            each["cpus"],
            each["memory_gb"] and f"{each['memory_gb']:.0f} GB",
            None if each["disk_free_gb"] is None else f"{each['disk_free_gb']:,} GB",
            ", ".join(each["runs"]) or None,
        ]
        for each in found
    ]
    table = output.table(["ACCOUNT", "HOST", "STATE", "GPUS", "USE", "CPUS", "MEMORY", "DISK FREE", "RUNS"], rows)
    remarks = [f"{each['name']}: {text}" for each in found for text in _remarks(each)]
    output.show(found, "\n".join([table, *[""] * bool(remarks), *remarks]) if found else NONE_YET)


def _remarks(host: Host) -> list[str]:
    key = host["new_host_key"] and f"The new key is {host['new_host_key']}."
    return list(filter(None, [host["problem"], key, *host["notes"]]))


def _add(args: Namespace) -> int:
    try:
        resolved = [resolve(each, args.jump) for each in args.hosts]
    except Unusable as error:
        raise BadInput(f"{error}.", field="hosts") from None
    if len(ways := {way for _, way, _ in resolved}) > 1:
        raise BadInput("These hosts are reached through different jump hosts. Add each lot by itself.")
    report = add_hosts(args.account, *(entry for entry, *_ in resolved), jump=ways.pop() or args.jump)
    names = {f"host {named_host(entry)[0]}" for entry, *_ in resolved}
    for each in report["findings"]:
        if each["name"] in names or each["state"] == "failed":
            output.say(textwrap.indent(checks.finding_text(each), "  "))
    output.show(report, f"Added to {args.account}." if report["stored"] else "Nothing was stored.")
    return 0 if report["ok"] else 1


def _change(args: Namespace) -> None:
    host = change(args.change, args.host, args.account)
    _, done, about_runs = CHANGES[args.change]
    runs = f" {about_runs}: {', '.join(host['runs'])}." if about_runs and host["runs"] else ""
    output.show(host, f"{host['name']} {done}{runs}")
