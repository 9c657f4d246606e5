"""The `skyfare` command. Each command's module is imported only when it is used, to keep the start quick."""

import argparse
import importlib
import os
import re
import sys
from collections.abc import Callable
from typing import Any, NoReturn

from skyfare import __version__
from skyfare.cli import output
from skyfare.errors import BadInput, SkyfareError

# name: (module:function, summary). The function adds its arguments to a parser and sets `act`, which returns the exit
# status or None.
COMMANDS = {
    "launch": ("launch:launch", "run a task on the cheapest suitable GPUs"),
    "sweep": ("sweep:sweep", "run a task once for each of many settings"),
    "validate": ("launch:validate", "check a task file, with no server"),
    "status": ("runs:status", "list runs, or show one"),
    "why": ("quotes:why", "explain where a run was sent, or what it waits for"),
    "logs": ("runs:logs", "follow a run's log"),
    "experiment": ("experiments:experiment", "compare an experiment's runs, or list the experiments"),
    "metrics": ("metrics:metrics", "show a run's metrics"),
    "wait": ("runs:wait", "wait for a run or an experiment to end"),
    "cancel": ("runs:cancel", "cancel a run or an experiment"),
    "retry": ("retry:retry", "resume an ended run from its checkpoint, or an experiment's failed runs"),
    "continue": ("retry:continue_run", "take on a run that its sweep stopped early"),
    "download": ("download:download", "fetch a run's last checkpoint and outputs"),
    "jobs": ("jobs:jobs", "launch, list, follow or cancel managed jobs and pipelines"),
    "exec": ("clusters:execute", "queue a job on a cluster made by `launch -c`"),
    "queue": ("clusters:queue", "list a cluster's jobs"),
    "stop": ("clusters:stop", "stop a cluster, keeping its disks"),
    "start": ("clusters:start", "start a stopped cluster"),
    "down": ("clusters:down", "take a cluster down"),
    "autostop": ("clusters:autostop", "stop a cluster once it is idle"),
    "ssh": ("ssh:ssh", "open a shell on a node, through the server"),
    "ssh-config": ("ssh:config", "let scp, rsync and editors reach a node"),
    "ssh-proxy": ("ssh:proxy", "the ProxyCommand that those two use"),
    "serve": ("serve:serve", "run a service on replicas behind one address"),
    "show-gpus": ("skypilot:show_gpus", "list GPUs and their prices"),
    "gpus": ("skypilot:gpus", "the same, as `gpus list`"),
    "api": ("skypilot:api_server", "start or stop the local server, or log in to another"),
    "completion": ("editors:completion", "print a shell's completion script"),
    "schema": ("editors:schema", "print the task file's JSON Schema"),
    "offers": ("offers:offers", "list current prices"),
    "cost-report": ("costs:cost_report", "show spend, billed and not yet billed"),
    "statement": ("statements:statement", "divide a month's invoices among teams, and close the month"),
    "outside": ("outside:outside", "list the GPU machines on the bills that Skyfare did not launch"),
    "rules": ("outside:rules", "say whose that outside spend is"),
    "owned": ("owned:owned", "show how much of your own machines was used, and by whom"),
    "savings": ("savings:savings", "rank what could have been saved"),
    "relabel": ("costs:relabel", "move a run's cost to another team, experiment or model family"),
    "bills": ("bills:bills", "import the clouds' bills, and see whose each charge is"),
    "budgets": ("budgets:budgets", "limit what a team or an experiment spends"),
    "clouds": ("clouds:clouds", "connect a cloud account, or check one"),
    "check": ("clouds:check", "the same as `clouds check`"),
    "hosts": ("hosts:hosts", "list, add, drain or remove your own machines"),
    "open": ("access:open_browser", "sign in to the web app"),
    "dashboard": ("access:open_browser", "the same, as SkyPilot spells it"),
    "tokens": ("access:tokens", "make, list and revoke API tokens"),
    "secrets": ("access:secrets", "keep secrets that a team's tasks can name"),
    "invite": ("access:invite", "invite someone to the web app"),
    "server": ("server:server", "start, stop or inspect the local server"),
    "backup": ("operations:backup", "save the whole installation to a file, while it runs"),
    "restore": ("operations:restore", "fill an empty installation from a backup"),
    "rotate-key": ("operations:rotate_key", "encrypt the stored secrets with a new key"),
    "bench": ("bench:bench", "run a benchmark"),
    "sandbox": ("sandbox:sandbox", "control the simulated clouds"),
}
INTERMIXED = ("launch", "sweep", "exec", "logs", "cancel")


class Parser(argparse.ArgumentParser):
    def error(self, message: str) -> NoReturn:
        if message.startswith(("unrecognized", "ambiguous")):  # what follows a mistyped --secret or --token
            message = re.sub(r"(?<![\w-])(\w+=|skyfare_)\S+", r"\1…", message)
        raise BadInput(f"{message[:1].upper()}{message[1:]}. See `{self.prog} --help`.", code="usage")


def add_command(commands: Any, name: str, act: Callable[[Any], int | None], summary: str) -> argparse.ArgumentParser:
    """Adds a subcommand to what `add_subparsers` returned."""
    parser: argparse.ArgumentParser = commands.add_parser(name, help=summary, description=summary)
    parser.set_defaults(act=act)
    return parser


def main(argv: list[str] | None = None) -> int:
    words, output.as_json = _without_json_flag(list(sys.argv[1:] if argv is None else argv))
    try:
        status = _dispatch(words) or 0
        sys.stdout.flush()
        return status
    except SkyfareError as error:
        output.fail(error)
        return error.exit_status
    except KeyboardInterrupt:
        return 130
    except BrokenPipeError:  # as with `| head`
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        return 0
    except OSError as error:
        output.fail(SkyfareError(f"Cannot use {error.filename or 'a file'}: {error.strerror or error}."))
        return 1


def _without_json_flag(words: list[str]) -> tuple[list[str], bool]:
    """It may stand anywhere before a `--`."""
    end = words.index("--") if "--" in words else len(words)
    own = [word for word in words[:end] if word != "--json"]
    # `-o json` is SkyPilot's spelling. After `ssh`, which SkyPilot lacks, it belongs to the user's own command.
    for at in reversed(range(0 if own[:1] == ["ssh"] else len(own))):
        if own[at : at + 2] in (["-o", "json"], ["--output", "json"]):
            del own[at : at + 2]
    return own + words[end:], len(own) < end


def _dispatch(words: list[str]) -> int | None:
    if not words or words[0] in ("-h", "--help", "help"):
        lines = "\n".join(f"  {name:13}{summary}" for name, (_, summary) in COMMANDS.items())
        usage = f"usage: skyfare COMMAND [--json] [--help] ...\n\n{lines}"
        output.show({name: summary for name, (_, summary) in COMMANDS.items()}, usage)
        return 0
    if words[0] in ("-v", "--version"):
        output.show({"version": __version__}, f"skyfare {__version__}")
        return 0
    if words[0] not in COMMANDS:
        import difflib

        hint = "".join(f" Did you mean `{name}`?" for name in difflib.get_close_matches(words[0], COMMANDS, 1))
        raise BadInput(f"There is no command {words[0]}.{hint or ' See `skyfare --help`.'}", code="usage")
    parser = parser_for(words[0])
    # `exec CLUSTER --gpus 1 COMMAND` has flags among its words, which argparse takes only when asked to.
    args = (parser.parse_intermixed_args if words[0] in INTERMIXED else parser.parse_args)(words[1:])
    return args.act(args)


def parser_for(name: str) -> Parser:
    target, summary = COMMANDS[name]
    module, function = target.split(":")
    parser = Parser(prog=f"skyfare {name}", description=summary, epilog="--json prints one JSON value.")
    getattr(importlib.import_module(f"skyfare.cli.{module}"), function)(parser)
    return parser
