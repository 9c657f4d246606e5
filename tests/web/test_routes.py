"""Every route, tried by every role. A new route fails here until RULES says who may use it."""

import copy
import re
from types import SimpleNamespace

import pytest
from django.contrib import admin
from django.db import transaction
from django.urls import get_resolver, reverse

from accounts import people, team_secrets, tokens
from accounts.models import Token
from billing.models import Bill, Import, OwnerRule
from jobs.models import AccountCheck, Checkpoint, Cluster, Service
from notifications import subscriptions
from pricing.models import Quote
from tests.billing.conftest import JUNE_3

ROLES = ("stranger", "outsider", "member", "manager", "admin")
IN = "let in"  # which includes being told that the input is bad

# What each of ROLES gets. 401 also stands for being sent to sign in. The things in the URLs are the member's.
ANYONE = (IN, IN, IN, IN, IN)
USERS = (401, IN, IN, IN, IN)
TEAM_READS = (401, 404, IN, IN, IN)
TEAM_ACTS = (401, 404, IN, 403, IN)
TEAM_ONLY = (401, 404, IN, 404, IN)
IN_TEAM = (401, 403, IN, 403, IN)  # the body names the team
OWNER = (401, 404, IN, 404, 404)
MANAGERS = (401, 403, 403, IN, IN)
ADMINS = (401, 403, 403, 403, IN)
NO_USER = "no user"  # for a node's token or a signed URL

NAMED = {"name": "NAME", "value": "v"}
INVOICE = {"number": "1", "start": "2026-06-01", "end": "2026-06-07", "total": "1"}
MONTH = {"month": "2026-06"}
RULE = {"on": "name", "pattern": "*", "team": "vision"}
TASK = {"task": {"team": "vision", "run": "true"}}
SERVICE = {"name": "new", "task": {**TASK["task"], "service": {"readiness_probe": "/", "ports": 8000}}}

# "METHOD route": its rule, or its rule and a body. <> is the id of the thing that the route's words before it name.
RULES = {
    "GET healthz": ANYONE,
    "GET metrics": ADMINS,
    "GET sign-in/": ANYONE,
    "GET sign-in/<>/": ANYONE,
    "POST sign-out/": USERS,
    "GET sso/": (404,) * 5,  # until it is set up
    "GET sso/callback/": (404,) * 5,
    "GET join/<>/": ANYONE,
    "GET admin/login/": ADMINS,
    "GET store/<>": NO_USER,
    # Pages
    "GET ": USERS,
    "GET runs/": USERS,
    "GET runs/cancel/": USERS,
    "POST runs/cancel/": USERS,
    "GET runs/new/": USERS,
    "POST runs/new/preview/": USERS,
    "POST runs/new/folder/": USERS,
    "GET runs/<>/": TEAM_READS,
    "POST runs/<>/": (TEAM_ACTS, {"team": "vision"}),
    "POST runs/<>/cancel/": TEAM_ACTS,
    "POST runs/<>/retry/": TEAM_ACTS,
    "GET runs/<>/metrics/": TEAM_READS,
    "GET runs/<>/log/": TEAM_READS,
    "GET runs/<>/log/download/": TEAM_READS,
    "GET runs/<>/download/": TEAM_ACTS,
    "POST runs/<>/power/": (TEAM_ACTS, {"to": "stop"}),
    "GET experiments/": USERS,
    "GET experiments/<>/": TEAM_READS,
    **{
        f"POST experiments/<>/{verb}/": (TEAM_ACTS, {"run": "sweep-of-vision"})
        for verb in ("cancel", "retry", "continue")
    },
    "GET services/": USERS,
    "POST services/<>/down/": TEAM_ACTS,
    "GET plotly.js": USERS,
    "GET prices/": USERS,
    "GET spend/": USERS,
    "GET savings/": USERS,
    "GET spend/owned/": USERS,
    "GET spend/outside/": USERS,
    "GET spend/rules/": MANAGERS,
    "POST spend/rules/": (ADMINS, RULE),
    "POST spend/rules/<>/move/": (ADMINS, {"position": 1}),
    "POST spend/rules/<>/remove/": ADMINS,
    "GET statement/": USERS,
    **{f"POST statement/{verb}/": (ADMINS, MONTH) for verb in ("close", "reopen")},
    "POST statement/mail/": (USERS, {"mailed": False, **MONTH}),
    "GET bills/": MANAGERS,
    "GET bills/<>/": MANAGERS,
    "GET bills/imports/<>/": MANAGERS,
    "POST bills/<>/remove/": ADMINS,
    "POST bills/<>/restore/": ADMINS,
    "GET bills/upload/": ADMINS,
    "GET bills/invoice/": ADMINS,
    "GET status/": ADMINS,
    "GET clouds/": ADMINS,
    "GET clouds/connect/<>/": ADMINS,
    "GET clouds/<>/settings/": ADMINS,
    "POST clouds/<>/settings/": ADMINS,
    "GET clouds/<>/teams/": ADMINS,
    "POST clouds/<>/teams/": ADMINS,
    "POST clouds/<>/check/": ADMINS,
    "POST clouds/<>/hosts/": ADMINS,
    "POST cloud-checks/<>/launch/": ADMINS,
    "GET cloud-checks/<>/report/": ADMINS,
    "GET account/": USERS,
    "POST tokens/<>/revoke/": TEAM_ONLY,
    "GET teams/": USERS,
    "POST teams/": (ADMINS, {"form": "invitation", "email": "a@example.com", "role": "admin"}),
    "GET teams/<>/": TEAM_READS,
    "POST teams/<>/": (TEAM_ACTS, {"form": "secret", "secret-name": "A", "secret-value": "b"}),
    "GET teams/people/<>/": ADMINS,
    "POST secrets/<>/remove/": TEAM_ONLY,
    "POST invitations/<>/withdraw/": ADMINS,
    "GET notifications/": USERS,
    "POST notifications/<>/test/": OWNER,
    "POST notifications/<>/remove/": OWNER,
    # Runs and prices
    "GET api/v1/schema/": USERS,
    "GET api/v1/docs/": USERS,
    "GET api/v1/status/": ADMINS,
    "GET api/v1/policies/": USERS,
    "GET api/v1/offers/": USERS,
    "GET api/v1/offers/<>/history/": USERS,
    "POST api/v1/quotes/": (IN_TEAM, TASK),
    "POST api/v1/uploads/": USERS,
    "GET api/v1/uploads/limits/": USERS,
    "GET api/v1/runs/": USERS,
    "POST api/v1/runs/": (IN_TEAM, TASK),
    "GET api/v1/runs/<>/": TEAM_READS,
    "GET api/v1/runs/<>/events/": TEAM_READS,
    "GET api/v1/runs/<>/logs/": TEAM_READS,
    "GET api/v1/runs/<>/logs/search/": TEAM_READS,
    "GET api/v1/runs/<>/metrics/": TEAM_READS,
    "GET api/v1/runs/<>/quote/": TEAM_READS,
    "GET api/v1/runs/<>/task/": TEAM_READS,
    "GET api/v1/runs/<>/bill/": TEAM_READS,
    "GET api/v1/runs/<>/results/": TEAM_ACTS,
    "POST api/v1/runs/cancel/": (TEAM_ACTS, {"runs": ["sweep-of-vision"]}),
    "POST api/v1/runs/<>/cancel/": TEAM_ACTS,
    "POST api/v1/runs/<>/retry/": TEAM_ACTS,
    "POST api/v1/runs/<>/labels/": TEAM_ACTS,
    "GET api/v1/runs/<>/ssh/<>/": TEAM_ACTS,
    "GET api/v1/experiments/": USERS,
    "GET api/v1/experiments/<>/": TEAM_READS,
    "GET api/v1/experiments/<>/progress/": TEAM_READS,
    "POST api/v1/experiments/<>/cancel/": TEAM_ACTS,
    "POST api/v1/experiments/<>/retry/": TEAM_ACTS,
    "POST api/v1/runs/<>/continue/": TEAM_ACTS,
    "POST api/v1/sweeps/": (IN_TEAM, {**TASK, "experiment": "swept", "changes": [{}]}),
    "POST api/v1/sweeps/quotes/": (IN_TEAM, {**TASK, "experiment": "swept", "changes": [{}]}),
    # Clusters, pipelines and services
    "POST api/v1/clusters/": (IN_TEAM, {**TASK, "name": "new"}),
    "GET api/v1/clusters/<>/jobs/": TEAM_READS,
    "POST api/v1/clusters/<>/jobs/": (TEAM_ACTS, TASK),
    **{f"POST api/v1/clusters/<>/{verb}/": TEAM_ACTS for verb in ("jobs/cancel", "stop", "start", "down")},
    "POST api/v1/clusters/<>/autostop/": (TEAM_ACTS, {"idle_minutes": 5}),
    "POST api/v1/pipelines/": (IN_TEAM, {"stages": [TASK, TASK]}),
    "POST api/v1/pipelines/quotes/": (IN_TEAM, {"stages": [TASK, TASK]}),
    "GET api/v1/services/": USERS,
    "POST api/v1/services/": (IN_TEAM, SERVICE),
    "GET api/v1/services/<>/": TEAM_READS,
    "POST api/v1/services/<>/update/": (TEAM_ACTS, {"task": SERVICE["task"]}),
    "POST api/v1/services/<>/down/": TEAM_ACTS,
    # Money
    "GET api/v1/costs/": USERS,
    "GET api/v1/savings/": USERS,
    "GET api/v1/owned/": USERS,
    "GET api/v1/statement/": USERS,
    "POST api/v1/statement/close/": (ADMINS, MONTH),
    "POST api/v1/statement/reopen/": ((401, 403, 403, 403, 404), MONTH),  # it is not closed
    "GET api/v1/statement/mail/": USERS,
    "POST api/v1/statement/mail/": (USERS, {"mailed": False}),
    "GET api/v1/outside/": USERS,
    "GET api/v1/rules/": MANAGERS,
    "POST api/v1/rules/": (ADMINS, RULE),
    "POST api/v1/rules/<>/move/": (ADMINS, {"position": 1}),
    "POST api/v1/rules/<>/remove/": ADMINS,
    "GET api/v1/budgets/": USERS,
    "POST api/v1/budgets/": ADMINS,
    "DELETE api/v1/budgets/": (401, 403, 403, 403, 404),
    "GET api/v1/bills/": MANAGERS,
    "GET api/v1/bills/<>/": MANAGERS,
    "DELETE api/v1/bills/<>/": ADMINS,
    "GET api/v1/bills/<>/lines/": (401, 403, 403, 404, 404),  # this bill has none
    "GET api/v1/bills/<>/terms/<>/": MANAGERS,
    "POST api/v1/bills/<>/restore/": ADMINS,
    "GET api/v1/bills/past/": MANAGERS,
    "GET api/v1/bills/totals/": MANAGERS,
    "GET api/v1/bills/exports/": MANAGERS,
    "GET api/v1/bills/flags/": USERS,
    "GET api/v1/bills/imports/<>/": MANAGERS,
    "POST api/v1/bills/imports/": ADMINS,
    "POST api/v1/bills/invoices/": (ADMINS, INVOICE),
    "POST api/v1/bills/exports/": (ADMINS, {"account": "aws", "location": "nowhere"}),
    # Clouds and the sandbox
    "GET api/v1/clouds/": ADMINS,
    "POST api/v1/clouds/": ADMINS,
    "POST api/v1/clouds/<>/settings/": ADMINS,
    "GET api/v1/clouds/<>/teams/": ADMINS,
    "POST api/v1/clouds/<>/teams/": ADMINS,
    "POST api/v1/clouds/<>/checks/": ADMINS,
    "GET api/v1/hosts/": ADMINS,
    "POST api/v1/hosts/": ADMINS,
    "POST api/v1/hosts/drain/": ADMINS,
    "POST api/v1/hosts/undrain/": ADMINS,
    "POST api/v1/hosts/trust/": ADMINS,
    "POST api/v1/hosts/remove/": ADMINS,
    "GET api/v1/cloud-checks/<>/": ADMINS,
    "POST api/v1/cloud-checks/<>/launch/": ADMINS,
    "GET api/v1/cloud-checks/<>/report/": ADMINS,
    "GET api/v1/cloud-policies/<>/": USERS,
    **{f"POST api/v1/sandbox/{name}/": ADMINS for name in ("market", "reclaims", "faults", "quotas", "bills", "demo")},
    "GET api/v1/sandbox/nodes/": ADMINS,
    # Accounts
    "GET api/v1/me/": USERS,
    "POST api/v1/sign-in-links/": USERS,
    "GET api/v1/tokens/": USERS,
    "POST api/v1/tokens/": ((401, 404, 403, 403, IN), {"name": "ci", "team": "vision"}),
    "DELETE api/v1/tokens/<>/": TEAM_ONLY,
    "GET api/v1/secrets/": USERS,
    "POST api/v1/secrets/": (IN_TEAM, {"team": "vision", **NAMED}),
    "DELETE api/v1/secrets/<>/": TEAM_ONLY,
    "GET api/v1/teams/": USERS,
    "POST api/v1/teams/": ADMINS,
    "GET api/v1/users/": ADMINS,
    "PATCH api/v1/users/<>/": ADMINS,
    "GET api/v1/invitations/": ADMINS,
    "POST api/v1/invitations/": ADMINS,
    "DELETE api/v1/invitations/<>/": ADMINS,
    "GET api/v1/audit/": ADMINS,
    "GET api/v1/notifications/": USERS,
    "POST api/v1/notifications/": (TEAM_READS, {"team": "vision"}),
    "DELETE api/v1/notifications/<>/": OWNER,
    "GET api/v1/notifications/<>/deliveries/": OWNER,
    "POST api/v1/notifications/<>/test/": OWNER,
}
TEAMS_OWN = "sweep-of-vision"  # in every name of the member's, and so in nothing that the outsider is shown


def routes(patterns=None, prefix=""):
    for pattern in get_resolver().url_patterns if patterns is None else patterns:
        route = prefix + re.sub(r"\(\?P<\w+>[^)]*\)|<[^>]+>", "<>", str(pattern.pattern)).strip("^$")
        yield from (
            routes(pattern.url_patterns, route) if hasattr(pattern, "url_patterns") else [(route, pattern.callback)]
        )


def methods(view):
    """Of an API route. A page does not say."""
    kind = getattr(view, "cls", None)
    named = getattr(view, "actions", None) or [
        name for name in getattr(kind, "http_method_names", ()) if hasattr(kind, name)
    ]
    return {name.upper() for name in named} - {"OPTIONS", "HEAD"}


@pytest.fixture
def things(cast, books, settings, tmp_path, monkeypatch):
    """The id for each route's <>, by the word before it."""
    settings.HOME = tmp_path
    monkeypatch.setattr("skyfare.clouds.credentials.find", lambda cloud: [])
    member, boss = cast.member.user, cast.admin.user
    quote = Quote.objects.create(action="launch", reason="", simulated=False, candidates=[])
    run = books.run("vision", name=TEAMS_OWN, experiment=TEAMS_OWN, quote=quote, kind="cluster")
    Cluster.objects.create(run=run)
    Service.objects.create(name=TEAMS_OWN, user=member, team=cast.vision, document={}, simulated=False, target=1)
    run.commands.create(document=run.document)
    attempt = books.attempt(run, start=run.created_at)
    Checkpoint.objects.create(run=run, attempt=attempt, number=1, size=0)
    monkeypatch.setattr(
        "jobs.storage.results.links", lambda run: {}
    )  # who may have them is decided before they are read
    monkeypatch.setattr("jobs.storage.results.archive", lambda run: iter([]))
    tokens.issue(member, TEAMS_OWN, 1)
    invited = people.invite(boss, "new@example.com", "member", [], "")
    bill = {"provider": "aws", "period": JUNE_3, "through": JUNE_3, "currency": "USD", "exact_total": "0"}
    ids = {
        **dict.fromkeys(("runs", "clusters", "services", "experiments"), TEAMS_OWN),
        "offers": attempt.offer_id,
        "bills": Bill.objects.create(state="current", **bill).pk,
        "rules": OwnerRule.objects.create(position=1, on="name", pattern="*", team=TEAMS_OWN).pk,
        "imports": Import.objects.create(names=["bill.csv"]).pk,
        "cloud-checks": AccountCheck.objects.create(name="aws", cloud="aws", user=boss).pk,
        **dict.fromkeys(("clouds", "connect", "cloud-policies"), "aws"),
        "teams": cast.vision.pk,
        **dict.fromkeys(("people", "users"), member.pk),
        "tokens": Token.objects.get().pk,
        "secrets": team_secrets.put(member, cast.vision, "NAME", "value").pk,
        "invitations": invited.invitation.pk,
        "join": invited.url.split("/")[-2],
        "sign-in": tokens.create_sign_in_path(member).split("/")[-2],
        "notifications": subscriptions.subscribe(member, ["run.ended"], 1, url="https://hooks.invalid/")[0].pk,
    }
    return SimpleNamespace(
        url=lambda route: "/" + re.sub(r"([\w-]+)/<>", lambda m: f"{m[1]}/{ids.get(m[1], 1)}", route)
    )


def attempt_as(client, method, url, body=None):
    """What came of it, and the reply's text. Whatever it changed is undone."""
    with transaction.atomic():
        cookies = copy.deepcopy(client.cookies)
        as_json = {"content_type": "application/json"} if url.startswith("/api/") and "imports" not in url else {}
        reply = getattr(client, method.lower())(url, body or {}, **as_json)
        text = reply.getvalue().decode(errors="replace")
        transaction.set_rollback(True)
        client.cookies = cookies
    if url.startswith("/api/") and reply.status_code >= 400:
        assert {"code", "message"} <= reply.json()["error"].keys()
    if reply.status_code == 302 and re.match(r"/(sign-in|admin/login)/\?next=", reply.url):
        return 401, text
    return (IN if reply.status_code in (200, 201, 202, 204, 302, 400, 409) else reply.status_code), text


def test_every_route_has_a_rule():
    ours = [
        (route, view)
        for route, view in routes()
        if route == "admin/login/" or not route.startswith(("admin/", "agent/"))
    ]
    ruled = {key.partition(" ")[2] for key in RULES}
    assert {route for route, _ in ours} == ruled
    assert not {f"{method} {route}" for route, view in ours for method in methods(view)} - RULES.keys()


@pytest.mark.parametrize("role", ROLES)
def test_each_role_gets_what_its_rule_says(role, cast, things):
    wrong = {}
    for key, rule in RULES.items():
        (method, _, route), (rule, body) = key.partition(" "), rule if len(rule) == 2 else (rule, None)
        got, text = attempt_as(getattr(cast, role), method, things.url(route), body)
        if got not in ((401, 403) if rule == NO_USER else [rule[ROLES.index(role)]]):
            wrong[key] = got
        if role in ("stranger", "outsider") and TEAMS_OWN in text and TEAMS_OWN not in f"{things.url(route)} {body}":
            wrong[key] = "it shows another team's name"
    assert not wrong


def test_no_user_may_speak_for_a_node(cast, things):
    agent = {route for route, _ in routes() if route.startswith("agent/")}
    assert agent
    for route in agent:
        outcomes = {attempt_as(cast.admin, method, things.url(route))[0] for method in ("GET", "POST", "PUT")}
        assert outcomes - {405} == {401}, route


def test_only_admins_get_into_the_admin(cast, things):
    for route in {route for route, _ in routes() if route.startswith("admin/")} - {"admin/login/", "admin/logout/"}:
        for client in (cast.stranger, cast.member, cast.manager):
            assert client.get("/" + route.replace("<>", "1")).status_code in (302, 404), route
    assert cast.manager.get("/admin/", follow=True).status_code == 403
    for model in admin.site._registry:
        name = f"admin:{model._meta.app_label}_{model._meta.model_name}"
        assert cast.admin.get(reverse(f"{name}_changelist")).status_code == 200
        if row := model.objects.first():
            assert cast.admin.get(reverse(f"{name}_change", args=[row.pk])).status_code == 200
            assert attempt_as(cast.manager, "POST", reverse(f"{name}_change", args=[row.pk]))[0] == 401


def test_records_that_the_system_owns_are_read_only(cast, things):
    for model in ("jobs/run", "jobs/stray", "accounts/auditentry", "billing/alert"):
        assert cast.admin.get(f"/admin/{model}/add/").status_code == 403
        assert cast.admin.post(f"/admin/{model}/1/change/").status_code == 403
