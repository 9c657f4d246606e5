"""Turns a message into what a page says.

A message is written once, for a terminal, and many are stored. On a page, each command and flag that it suggests
becomes the control that does the same, and whatever else is in backticks becomes code. The tables go by command and by
flag, so a new message needs no entry unless it names a new one.
"""

import re

from django.apps import apps
from django.db.models import F, UniqueConstraint
from django.utils.html import escape, format_html
from django.utils.safestring import SafeString, mark_safe

from skyfare.clouds import CLOUD_NAMES

# The longest match wins. {} is the cloud or the name that follows it.
COMMANDS = {
    "bills invoice": "the Bills page",
    "bills list": "the Bills page",
    "bills restore": "the earlier bill's own page",
    "budgets list": "the Budgets page in Admin",
    "budgets set": "the Budgets page in Admin",
    "clouds check": "the Check button on the Clouds page",
    "clouds connect": "the Connect {} page under Clouds",
    "clouds list": "the Clouds page",
    "clouds policy": "the Connect {} page under Clouds",
    "clouds teams": "the Teams button on the Clouds page",
    "continue": "the Retry button",
    "down": "the Take down button",
    "download": "the Download results button",
    "hosts list": "the Clouds page",
    "hosts trust": "the Trust the new key button",
    "experiment": "the Experiments page",
    "launch FILE --resume-from": "the Continue with changes button",
    "logs": "the log of {}",
    "offers": "the Prices page",
    "queue": "the cluster's page",
    "retry": "the Retry button",
    "rules list": "the Rules for outside spend page",
    "secrets set": "the team's page",
    "serve status": "the Services page",
    "start": "the Start button",
    "status": "the Runs page",
    "tokens create": "the Account and tokens page",
}
# No page does these, so the command is the remedy there too.
ONLY_IN_A_TERMINAL = {
    "autostop",
    "bills connect",
    "jobs launch",
    "launch -c",
    "open",
    "retry --experiment",
    "sandbox demo",
    "sandbox quota",
    "serve down",
    "serve up",
    "serve update",
    "ssh",
}
FLAGS = {
    "--account": "the Account field",
    "--add": "“Add”",
    "--amortized": "the tick for an amortized export",
    "--client-id": "the Client ID field",
    "--cloud cheapest": "the Market field",
    "--context": "the Context field",
    "--currency USD": "the Currency field under Options",
    "--dates day-first or month-first": "choose Dates under Options",
    "--decimal point or comma": "choose Decimal mark under Options",
    "--down": "`down: true` under `autostop`",
    "--env": "the Variables field",
    "--expires": "the Expires field",
    "--force": "the tick for replacing them anyway",
    "--experiment": "the Experiment field",
    "--grid": "the Grid field",
    "--halve-from": "the field for the first step",
    "--minimize or --maximize": "the Metric field",
    "--settings": "the Settings field",
    "--gpus": "the button that prices a GPU test",
    "--host-identity": "the host's identity under Credentials",
    "--impersonate": "the Impersonate field",
    "--name": "the Name field",
    "--namespace": "the Namespace field",
    "--project": "the Project field",
    "--region": "the Regions field under Settings",
    "--replace": "“Replace”",
    "--role-arn": "the Role ARN field",
    "--secret": "the Secrets field",
    "--source": "“Source”",
    "--subscription": "the Subscription field",
    "--team": "the Team field",
}

_LEAD = r"(?:\b(?P<lead>[Rr]un|[Aa]dd|[Pp]ass|[Gg]ive|with) )?"
_FLAG = "|".join(map(re.escape, sorted(FLAGS, key=len, reverse=True)))
_PART = re.compile(
    rf"{_LEAD}(?:`(?P<code>[^`]+)`(?P<prints> prints)?|(?<![\w-])(?P<flag>{_FLAG})(?![\w-])(?: \S+=VALUE| [A-Z_]+\b)?)"
)
_CONSTRAINT = re.compile(r"Constraint “(\w+)” is violated\.")


def for_page(message: object) -> SafeString:
    if isinstance(given := getattr(message, "message", message), SafeString):  # Django's own help and messages
        return given
    text = _CONSTRAINT.sub(_duplicate, _PART.sub(_remedy, str(message or "")))
    pieces = re.split(r"`([^`]+)`", text)
    return mark_safe("".join(format_html("<code>{}</code>", x) if n % 2 else escape(x) for n, x in enumerate(pieces)))


def command_in(code: str) -> str:
    """The entry of either table that this begins with, if there is one."""
    known = [each for each in (*COMMANDS, *ONLY_IN_A_TERMINAL) if f"{code} ".startswith(f"skyfare {each} ")]
    return max(known, key=len, default="")


def _remedy(found: re.Match[str]) -> str:
    before, lead = found.string[: found.start()], found["lead"] or ""
    if found["flag"]:
        control = FLAGS[found["flag"]]
    elif (command := command_in(found["code"])) in COMMANDS and not before.endswith("("):  # not a line of their script
        name = "".join(found["code"].removeprefix(f"skyfare {command}").split()[:1])
        control = " ".join(COMMANDS[command].format(CLOUD_NAMES.get(name, name)).split())
    else:
        return found[0]
    if lead == "with":
        kind = re.search(r"\b(page|field|button)\b|$", control)[0]  # type: ignore[index]
        lead = {"page": "on", "field": "in"}.get(kind, lead)
    elif lead:
        lead = "Use" if lead.istitle() else "use"
    elif not before or before.endswith(". "):
        control = control[0].upper() + control[1:]
    return f"{lead} {control}".lstrip() + " links to" * bool(found["prints"])


def _duplicate(found: re.Match[str]) -> str:
    """Django can only name a unique constraint that is on expressions or has a condition."""
    for model in apps.get_models():
        for each in model._meta.constraints:
            if each.name == found[1] and isinstance(each, UniqueConstraint):
                names = [*each.fields, *(part.name for part in each.expressions if isinstance(part, F))]
                same = " and ".join(name.replace("_", " ") for name in names) or "values"
                return f"Another {model._meta.verbose_name} has the same {same}. Change that one instead."
    return found[0]
