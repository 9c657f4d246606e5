"""No message reaches a page with a flag, a command that the page has a control for, or a constraint's name in it."""

import ast
import html
import re

import pytest
from django.apps import apps

from billing.models import Budget
from jobs.models import State
from providers.models import CloudAccount
from tests.needs import ROOT
from web import wording

SOURCE = ["accounts", "billing", "client/skyfare", "core", "jobs", "notifications", "operations", "pricing"]
SOURCE += ["providers", "web"]
# What these say is only ever printed in a terminal.
NEVER_ON_A_PAGE = ("/cli/", "/migrations/", "/connection.py", "/local_server.py", "operations/supervisor.py")
NEVER_ON_A_PAGE += ("/management/", "web/wording.py", "ssh/gathering.py", "ssh/ssh_config.py")
A_MESSAGE = re.compile(
    r"\b(reasons?|message|\w*problem|detail|fix|notes?|\w*error|explanation|help_text|why|flag|summary|obstacle)\b"
)


def sentences(path):
    """Every text in a file but its docstrings and shell scripts, with NAME for what is filled in."""
    nodes = list(ast.walk(ast.parse(path.read_text())))
    skipped = {id(node.value) for node in nodes if isinstance(node, ast.Expr)}
    skipped |= {id(part) for node in nodes if isinstance(node, ast.JoinedStr) for part in node.values}
    for node in nodes:
        if isinstance(node, ast.JoinedStr | ast.Constant) and id(node) not in skipped:
            parts = [getattr(part, "value", None) for part in getattr(node, "values", [node])]
            text = "".join(part if isinstance(part, str) else "NAME" for part in parts)
            if " " in text.strip() and not re.search(r"\n|&&|\|\||\$[({]|\\b", text):
                yield node.lineno, text


def offence(text):
    if text.count("`") % 2:  # it is joined to the other half of its code elsewhere
        return offence(f"`{text}") and offence(f"{text}`")
    shown = html.unescape(wording.for_page(text))
    for code in re.findall(r"<code>(skyfare .*?)</code>", shown):
        if wording.command_in(code) not in wording.ONLY_IN_A_TERMINAL:
            return code
    flag = re.search(r"`|(?<![\w-])--[a-z][\w-]*", re.sub(r"<code>.*?</code>", "", shown))
    return flag and flag[0]


def test_every_command_and_flag_that_a_message_suggests_has_its_words_for_a_page():
    paths = [path.relative_to(ROOT) for folder in SOURCE for path in (ROOT / folder).rglob("*.py")]
    paths = [path for path in paths if not any(part in str(path) for part in NEVER_ON_A_PAGE)]
    texts = [(f"{path}:{line}", text) for path in paths for line, text in sentences(ROOT / path)]
    assert sum("`skyfare " in text for _, text in texts) > 50
    assert not [(where, found) for where, text in texts if (found := offence(text))], "Add them to web/wording.py."
    assert offence("Pass --brand-new.") == "--brand-new" and offence("Run `skyfare brand new`.") == "skyfare brand new"


def test_every_template_words_the_messages_that_it_shows():
    shown = [
        (str(path.relative_to(ROOT)), variable)
        for path in (ROOT / "templates").rglob("*.html")
        for variable in re.findall(r"{{ (.+?) }}", path.read_text())
        if A_MESSAGE.search(variable.partition("|")[0]) and variable != "message.tags"
    ]
    assert len(shown) > 20 and not [each for each in shown if "|worded" not in each[1]], "Add the filter `worded`."


def test_no_template_has_a_flag_or_a_backtick_in_its_own_text():
    for path in (ROOT / "templates").rglob("*.html"):
        text = re.sub(r"<code>.*?</code>|{[%#{].*?[%#}]}|<[^>]*>", "", path.read_text())
        assert not re.search(r"`|(?<![\w-])--[a-z]+", text), path


@pytest.mark.parametrize(
    ("message", "shown"),
    [
        ("First run `skyfare clouds connect gcp`.", "First use the Connect GCP page under Clouds."),
        ("None. `skyfare status` lists yours.", "None. The Runs page lists yours."),
        ("Raise it with `skyfare budgets set`.", "Raise it on the Budgets page in Admin."),
        ("Add --project ID; `gc --name` prints it.", "Use the Project field; <code>gc --name</code> prints it."),
        ("Give it with --env LR=VALUE.", "Give it in the Variables field."),
        ("`skyfare ssh a` gets in.", "<code>skyfare ssh a</code> gets in."),
        ("Line 2 (`skyfare down a --name <b>`) <i>", "Line 2 (<code>skyfare down a --name &lt;b&gt;</code>) &lt;i&gt;"),
    ],
)  # fmt: skip
def test_a_page_names_its_own_control_and_leaves_other_code_as_it_is(message, shown):
    assert wording.for_page(message) == shown


def test_no_constraint_is_shown_by_its_name(cast):
    for model in apps.get_models():
        for constraint in model._meta.constraints:
            assert constraint.name not in wording.for_page(constraint.get_violation_error_message())
    Budget.objects.create(team=cast.vision, monthly=5)
    page = cast.admin.post("/admin/billing/budget/add/", {"team": cast.vision.pk, "monthly": 9, "action": "warn"}).text
    assert "Another budget has the same team and experiment." in page and "one_budget" not in page


def test_a_stored_reason_a_refusal_and_an_error_page_are_worded(cast, books):
    run = books.run(state=State.FAILED, reason="Once there is room, `skyfare retry x` resumes. Raise `max_cost`.")
    assert "the Retry button resumes. Raise <code>max_cost</code>." in cast.member.get(run.get_absolute_url()).text
    assert "the Retry button resumes" in cast.admin.get(f"/admin/jobs/run/{run.pk}/change/").text
    account = CloudAccount.objects.create(name="aws", cloud="aws", poll_problem="Run `skyfare clouds connect aws`.")
    for path in ("", f"{account.pk}/change/"):
        page = cast.admin.get(f"/admin/providers/cloudaccount/{path}").text
        assert "Use the Connect AWS page" in page and "`" not in page
    assert "under <code>fallback</code>" in cast.admin.get("/admin/jobs/fallbackpolicy/add/").text
    assert "The Runs page lists yours." in cast.member.get("/runs/nothing/").text
    assert "`skyfare status` lists yours." in cast.member.get("/api/v1/runs/nothing/").text
