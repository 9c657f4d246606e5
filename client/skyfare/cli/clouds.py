import getpass
import json
import sys
import textwrap
from argparse import ArgumentParser, Namespace
from pathlib import Path
from typing import Any

from skyfare import checks, connection
from skyfare.cli import add_command, output
from skyfare.cli.owned import add_teams_command
from skyfare.clouds import CLOUD_NAMES, CLOUDS, credentials
from skyfare.clouds.reading import Gathered, Unusable
from skyfare.errors import BadInput, NotFound, SkyfareError
from skyfare.text import decode

NONE_YET = f"No cloud is connected, so launches go to the sandbox. Run `skyfare clouds connect {'|'.join(CLOUDS)}`."
SETTING = "see docs/company-rules.md. KEY= removes one, and KEY=@FILE reads it from a file"


def clouds(parser: ArgumentParser) -> None:
    commands = parser.add_subparsers(required=True, dest="command")
    connect = commands.add_parser("connect", help="find or take a cloud's credentials, check them and store them")
    connect.add_argument("cloud", type=_cloud, choices=CLOUDS)
    source = connect.add_mutually_exclusive_group()
    source.add_argument("--file", help="read the credentials from this file; - is standard input")
    source.add_argument("--paste", action="store_true", help="ask for them, even if some are found here")
    source.add_argument("--profile", help="of the credentials found here, use this profile's")
    source.add_argument("--host-identity", action="store_true", help="use the role or identity of the server's host")
    for flag, about in _flags().items():
        connect.add_argument(flag, dest=flag, action="append", metavar=flag[2:].upper(), help=about)
    connect.add_argument("--name", default="", help="for a second account in the same cloud")
    connect.add_argument("--region", action="append", help="use only this region; may be repeated")
    connect.add_argument("--set", action="append", default=[], metavar="KEY=VALUE", help=SETTING)
    connect.add_argument("--force", action="store_true", help="replace credentials that cannot see running machines")
    connect.set_defaults(act=_connect)
    change = add_command(commands, "set", _set, "change an account's settings, or with none given, show them")
    change.add_argument("name")
    change.add_argument("settings", nargs="*", metavar="KEY=VALUE", help=SETTING)
    check(commands.add_parser("check", help="name what each account lacks, with the fix"))
    add_teams_command(commands)
    add_command(commands, "list", _list, "list the connected accounts")
    policy = add_command(commands, "policy", _policy, "print the least that Skyfare must be allowed")
    policy.add_argument("cloud", type=_cloud, choices=CLOUDS)
    policy.add_argument(
        "--subscription", default="SUBSCRIPTION_ID", help="the subscription to write it for, if it names one"
    )
    policy.add_argument("--namespace", help="the namespace to write it for, if it names one")


def check(parser: ArgumentParser) -> None:
    parser.add_argument("names", nargs="*", metavar="NAME", help="default: every account")
    parser.add_argument("--launch", action="store_true", help="show the cheapest machine's price, ask, and test on it")
    about = "with --launch, test the driver too: on the cheapest GPU, or on this one"
    parser.add_argument("--gpus", nargs="?", const=checks.ANY_GPU, default="", metavar="GPU", help=about)
    parser.add_argument("-y", "--yes", action="store_true", help="do not ask")
    parser.add_argument("--report", metavar="FILE", help="also write the check there for a bug report, with no secrets")
    parser.set_defaults(act=_check)


def _cloud(written: str) -> str:
    return next((each.name for each in CLOUDS.values() if written.lower() in each.spellings), written.lower())


def _flags() -> dict[str, str]:
    """Every provider's, with its help. Two providers may mean different things by one flag."""
    meanings: dict[str, dict[str, str]] = {}
    for cloud in CLOUDS:
        for flag, each in credentials.flags(cloud).items():
            meanings.setdefault(flag, {})[cloud] = each.about
    return {
        flag: "; ".join(f"{cloud}: {text}" for cloud, text in about.items())
        if len({*about.values()}) > 1 or len(about) == 1
        else next(iter(about.values()))
        for flag, about in meanings.items()
    }


def _own_flags(args: Namespace) -> dict[str, Any]:
    """Those that were given, by field."""
    own, given = credentials.flags(args.cloud), {}
    for flag in _flags():
        if not (values := getattr(args, flag)):
            continue
        if flag not in own:
            raise BadInput(f"{flag} does not apply to {CLOUD_NAMES[args.cloud]}. Leave it out.")
        if len(values) > 1 and not own[flag].many:
            raise BadInput(f"{flag} is given {len(values)} times. Keep one.")
        given[own[flag].field] = values if own[flag].many else values[0]
    return given


def _connect(args: Namespace) -> int:
    chosen = dict(map(_setting, args.set)) | ({"regions": args.region} if args.region else {})
    flags, own = _own_flags(args), credentials.flags(args.cloud).values()
    overrides = {each.field: flags.get(each.field) for each in own if not (each.setting or each.local)}
    settings = {each.field: flags[each.field] for each in own if each.setting and each.field in flags}
    owned = getattr(credentials.reader(args.cloud), "OWNED", False)
    connection.get("clouds/")  # before anyone pastes a secret for a server that is away, or will refuse them
    try:
        found = _gather(args, flags, overrides)
        given = credentials.accept(args.cloud, found.credentials, **overrides)
    except Unusable as error:
        raise BadInput(str(error), field="credentials") from None
    for note in found.notes:
        output.say(note)
    name, settings = args.name or found.name, {**settings, **found.settings, **chosen}
    body = {"cloud": args.cloud, "name": name, "credentials": given, "settings": settings, "force": args.force}
    slow = f"Checking with {CLOUD_NAMES[args.cloud]} and reading its prices, which can take a few minutes."
    output.say("Looking at your machines." if owned else slow)
    report = _follow(connection.post("clouds/", body))
    if report["ok"]:
        verdict = "Launches now use your own machines." if owned else "Launches now buy real machines."
    elif report["stored"]:
        verdict = "The credentials are stored. Fix what failed, then run `skyfare clouds check`."
    else:
        verdict = "Nothing was stored."
    output.show(report, verdict)
    return 0 if report["ok"] else 1


def _gather(args: Namespace, flags: dict[str, Any], overrides: dict[str, Any]) -> Gathered:
    gather = getattr(credentials.reader(args.cloud), "gather", None)
    if not gather or args.host_identity:
        return Gathered(_given(args, overrides))
    if args.profile:
        raise BadInput(f"--profile does not apply to {CLOUD_NAMES[args.cloud]}. Leave it out.")
    found: Gathered = gather(flags, _given(args, overrides) if args.file or args.paste else None, args.name)
    return found


def _given(args: Namespace, overrides: dict[str, Any]) -> str | dict[str, Any]:
    if args.host_identity:
        return {"host_identity": True}
    if args.file:
        try:
            return decode(sys.stdin.buffer.read() if args.file == "-" else Path(args.file).read_bytes())
        except OSError as error:
            raise BadInput(f"Cannot read {args.file}: {error.strerror}.") from None
    found = [] if args.paste else credentials.find(args.cloud, overrides=overrides)
    if args.profile:
        sources = ", ".join(each.source for each in found) or "nothing"
        if not (found := [each for each in found if each.source == f"profile {args.profile}"]):
            title = CLOUD_NAMES[args.cloud]
            raise BadInput(f"There is no {title} profile {args.profile} with credentials. Found here: {sources}.")
    if found:
        others = ", ".join(each.source for each in found[1:])
        output.say(f"Using {found[0].source}." + (f" Also found: {others}." if others else ""))
        return found[0].credentials
    wanted = credentials.reader(args.cloud).PASTE
    if output.as_json or not sys.stdin.isatty():
        keyless = f" Or use --host-identity for {host}." if (host := credentials.host_identity(args.cloud)) else ""
        raise BadInput(f"No credentials were found here. Use --file with {wanted}.{keyless}", field="credentials")
    return _pasted(wanted)


def _pasted(wanted: str) -> str:
    prompt = f"Paste {wanted}. It will not be shown. End with an empty line.\n"
    try:
        import termios
    except ImportError:  # Windows
        return "\n".join(iter(lambda: getpass.getpass(prompt), ""))
    # Not getpass, which throws away what follows the first line of a paste.
    before, quiet = termios.tcgetattr(sys.stdin), termios.tcgetattr(sys.stdin)
    quiet[3] &= ~termios.ECHO
    try:
        termios.tcsetattr(sys.stdin, termios.TCSADRAIN, quiet)
        print(prompt, end="", flush=True)
        return "\n".join(iter(lambda: sys.stdin.readline().strip(), ""))
    finally:
        termios.tcsetattr(sys.stdin, termios.TCSAFLUSH, before)


def _set(args: Namespace) -> int:
    if not args.settings:
        known = {each["name"]: each["settings"] for each in connection.pages("clouds/")}
        if args.name not in known:
            raise NotFound(f"No account is named {args.name}. `skyfare clouds list` shows those that are connected.")
        lines = [f"{key}={json.dumps(value)}" for key, value in known[args.name].items()]
        output.show(known[args.name], "\n".join(lines) or f"{args.name} has the default settings.")
        return 0
    body = {"settings": dict(map(_setting, args.settings))}
    report = _follow(connection.post(f"clouds/{connection.segment(args.name)}/settings/", body))
    output.show(report, "The settings are stored." if report["stored"] else "Nothing was stored.")
    return 0 if report["ok"] else 1


def _setting(written: str) -> tuple[str, Any]:
    key, equals, value = written.partition("=")
    if not equals:
        raise BadInput(f"Write a setting as KEY=VALUE, not {written}.")
    if value.startswith("@"):
        try:
            value = decode(Path(value[1:]).expanduser().read_bytes())
        except OSError as error:
            raise BadInput(f"Cannot read {value[1:]}: {error.strerror}.") from None
        if not value.strip():  # which would otherwise remove the setting
            raise BadInput(f"The file for {key} is empty.")
    try:
        return key, json.loads(value)
    except ValueError:
        return key, value or None


def _check(args: Namespace) -> int:
    if args.gpus and not args.launch:
        raise BadInput("Only a machine can prove a driver, so --gpus needs --launch.", code="usage")
    known = [each["name"] for each in connection.pages("clouds/")]
    if args.gpus.lower() in map(str.lower, known):  # as in `--gpus NAME`, where the name is an account's
        args.names, args.gpus = [*args.names, args.gpus], checks.ANY_GPU
    for name in args.names:
        if name.lower() not in map(str.lower, known):
            raise NotFound(f"No account is named {name}. " + (f"Connected: {', '.join(known)}." if known else NONE_YET))
    names = [name for name in known if not args.names or name.lower() in map(str.lower, args.names)]
    if args.report:
        open(args.report, "a").close()  # so that a bad path costs no machine
    started = [checks.start(name, args.gpus) for name in names]
    reports = [_follow(each, hiding="launch" if args.launch else "") for each in started]
    if args.launch:
        reports = [_buy(each, args.yes) for each in reports]  # every question comes before the wait for any machine
        reports = [_follow(each, only_steps=True) if each["run"] else each for each in reports]
    if args.report:
        Path(args.report).write_text("\n".join(map(checks.check_report, reports)), encoding="utf-8")
        output.say(f"Wrote {args.report}. It has no secrets, but may name your networks and buckets.")
    output.show(reports, "" if reports else NONE_YET)
    return 0 if all(each["ok"] and (each["run"] or not args.launch) for each in reports) else 1


def _buy(report: checks.Check, yes: bool) -> checks.Check:
    """One account that cannot launch, or is declined, does not hold up the others."""
    if not report["trial"]:
        return report
    output.say(f"The test machine for {report['account']} is {checks.trial_text(report['trial'])}")
    try:
        output.confirm("Use it?" if report["trial"].get("internal") else "Buy it?", yes)
        return checks.buy(report)
    except SkyfareError as error:
        why = "No machine was bought." if error.code == "declined" else error.message
        output.say(why)
        failure = {"name": "launch", "state": "failed", "ok": False, "detail": why, "fix": "", "optional": False}
        return report | {"ok": False, "findings": [*report["findings"][:-1], failure]}


def _follow(report: checks.Check, *, hiding: str = "", only_steps: bool = False) -> checks.Check:
    """Prints each finding as it comes, leaving out the one named `hiding` if its machine is about to be proposed."""
    output.say(report["account"])
    names = [each["name"] for each in report["findings"]] + ["launch"]
    shown = report["findings"][: names.index("launch")] if only_steps else []

    def show(now: checks.Check) -> None:
        for each in now["findings"]:
            if each not in shown and not (each["name"] == hiding and now["trial"]):
                shown.append(each)
                output.say(textwrap.indent(checks.finding_text(each), "  "))

    return checks.follow(report, show)


def _list(args: Namespace) -> None:
    accounts = list(connection.pages("clouds/"))
    rows = [
        [
            each["name"],
            each["cloud"] + ("" if each["enabled"] else " (off)"),
            ", ".join(each["settings"].get("regions", ["all"])),
            each["credential"]["kind"],
            each["credential"]["expiry"],
            each["polled_at"] and f"{output.elapsed(each['polled_at'])} ago",
            (each["poll_problem"] or each["sweep_problem"]).partition("\n")[0] or None,
        ]
        for each in accounts
    ]
    header = ["NAME", "CLOUD", "REGIONS", "CREDENTIALS", "EXPIRY", "POLLED", "PROBLEM"]
    output.show(accounts, output.table(header, rows) if rows else NONE_YET)


def _policy(args: Namespace) -> None:
    policy = connection.get(f"cloud-policies/{args.cloud}/")
    if args.namespace:
        if not (move := getattr(credentials.reader(args.cloud), "in_namespace", None)):
            raise BadInput(f"--namespace does not apply to {CLOUD_NAMES[args.cloud]}. Leave it out.")
        policy = move(policy, args.namespace)
    text = json.dumps(policy, indent=2)
    text = text.replace("SUBSCRIPTION_ID", json.dumps(args.subscription)[1:-1])
    output.show(json.loads(text), text)
