"""A submission's first step: from the names in it to rows, with a check of the submitter's right to each."""

import uuid
from dataclasses import dataclass, field

from accounts import team_secrets
from accounts.access import require_member, team_named
from accounts.models import Team, User
from jobs.models import FallbackPolicy, Kind, Run, Upload
from jobs.runs import lookup
from jobs.storage.checkpoints import restoring
from pricing.router import DEFAULT_POLICY
from providers.models import CloudAccount
from providers.registry import account_names, any_cloud_connected, require_sandbox
from skyfare.errors import BadInput
from skyfare.spec import Task, review
from skyfare.spec.base import did_you_mean
from skyfare.spec.resources import CLOUDS, cloud_name
from skyfare.spec.size import Allowance

CHEAPEST = "cheapest"


@dataclass(frozen=True)
class Submission:
    """What the form, the CLI, Python or REST asked for."""

    task: Task
    cloud: str | None = None  # `cheapest` or a cloud's name, in place of any that the task names
    sandbox: bool = False
    upload: uuid.UUID | None = None
    idempotency_key: str | None = None
    kind: Kind = Kind.JOB
    name: str | None = None  # a cluster's, taken as it is
    resume_from: str | None = None  # the name of a run, whose checkpoint and kept workdir this one starts from
    confirmation: str | None = None  # of the quote that was agreed to: see pricing.confirmations


@dataclass(frozen=True)
class Resolved:
    submission: Submission
    user: User
    team: Team  # not stored yet, if an admin has named a new one
    task: Task  # on the cloud that was asked for, and with the team's secrets
    team_secrets: dict[str, str] = field(repr=False)
    policy: FallbackPolicy | None
    simulated: bool
    resumed_from: Run | None
    notes: list[str]  # for the quote


def resolve(user: User, submission: Submission) -> Resolved:
    Allowance().spend_on(submission.task.to_document())  # a form's boxes are laid over a task that was checked
    source = _run_to_resume(user, submission)
    team = source.team if source else team_named(user, submission.task.team)
    secrets = _team_secrets(team, submission.task)
    named = submission.task.overridden(team=team.name) if submission.task.team else submission.task
    task = on_cloud(named.overridden(secrets=secrets) if secrets else named, submission.cloud)
    for problem in review.blockers(task.expanded()):
        raise problem
    simulated = submission.sandbox or not any_cloud_connected()
    if simulated:
        require_sandbox(user)
    notes = [remark.message for remark in review.remarks(task)]
    if team.pk is None and task.team:
        notes.append(f"team: There is no team {team} yet. A launch creates it, with no budget of its own.")
    if (submission.cloud or "").lower() == CHEAPEST and any(each.cloud for each in task.candidates):
        notes.append("resources: Where the task names a region or a zone, it stays there, on that cloud.")
    if task.account:
        name = _account(user, task).name
        task = task.overridden(account=None if simulated else name)
        notes += [f"account: This run is simulated, so {name} is not used."] * simulated
    if task.service and submission.kind != Kind.REPLICA:
        notes.append("service: This runs the task once, with no endpoint. `skyfare serve up` serves it.")
    if submission.kind != Kind.CLUSTER and any(each.resources.autostop for each in task.candidates):
        task = task.overridden(resources={"autostop": None})
        notes.append("resources.autostop: This is for clusters. A run's machines end when it does.")
    if source:
        notes.append(f"It starts from what {source} has saved.")
    policy = _policy(task, team, submission.cloud)
    return Resolved(submission, user, team, task, secrets, policy, simulated, source, notes)


def upload_of(resolved: Resolved) -> Upload | None:
    """The server never reads a task's local paths: they are the submitter's, who has uploaded them."""
    asked = resolved.submission.upload
    upload = Upload.objects.filter(pk=asked, user=resolved.user, removed=False).first() if asked else None
    local = [name for name, _, _ in review.local_sources(resolved.task)]
    if asked and not local and resolved.task.workdir:
        message = "The task has both an uploaded folder and a git repository. Keep one of the two."
        raise BadInput(f"workdir: {message}", code="bad_task", field="workdir")
    if asked and upload is None:
        raise BadInput("upload: You have no such upload, or it has been removed. Send the files again.", field="upload")
    for name in local:
        if upload is None:
            message = "This is a local path, and nothing was uploaded. Launch with the CLI, or send an `upload`."
            raise BadInput(f"{name}: {message}", code="bad_task", field=name)
    return upload


def _run_to_resume(user: User, submission: Submission) -> Run | None:
    if submission.resume_from is None:
        return None
    if submission.kind != Kind.JOB:
        raise BadInput(f"resume_from: Only a job can resume a run, and not a {submission.kind}.", field="resume_from")
    source = lookup.find(user, submission.resume_from)
    require_member(user, source.team, "resume this run")
    problem = ""
    if source.kind != Kind.JOB:
        problem = f"{source} is a {source.kind}, and only a job can be resumed. `skyfare download` fetches its files."
    elif (submission.task.team or source.team.name).casefold() != source.team.name.casefold():
        problem = f"{source} and its files belong to the team {source.team}. Launch this run for that team."
    elif not restoring.has_something_for(source, submission.task):
        problem = f"{source} has saved nothing that this task could start from. Launch it afresh."
    if problem:
        raise BadInput(f"resume_from: {problem}", field="resume_from")
    return source


def _team_secrets(team: Team, task: Task) -> dict[str, str]:
    """Those that the task names without a value."""
    names = [name for name, value in task.secrets.items() if value is None]
    values = team_secrets.values_for(team, names) if names and team.pk else {}
    for name in (name for name in names if name not in values):
        fix = f"Give it with --secret {name}=VALUE, or keep it for the team {team} with `skyfare secrets set {name}`."
        raise BadInput(f"secrets.{name}: This needs a value. {fix}", code="bad_task", field=f"secrets.{name}")
    return values


def on_cloud(task: Task, cloud: str | None) -> Task:
    if not cloud:
        return task
    if cloud_name(cloud) not in (CHEAPEST, *CLOUDS):
        hint = did_you_mean(cloud, [CHEAPEST, *CLOUDS])
        raise BadInput(f"The cloud is {CHEAPEST}, {', '.join(CLOUDS)}, and not {cloud}.{hint}", field="cloud")
    return task.overridden(resources=task.resources.on_cloud(None if cloud.lower() == CHEAPEST else cloud))


def _account(user: User, task: Task) -> CloudAccount:
    names, asked = account_names(user), task.account or ""
    alike = CloudAccount.objects.filter(name__iexact=asked)
    account = alike.filter(name=asked).first() or alike.first()
    valid = (
        f"Name one of {', '.join(names)}." if names else "Connect one with `skyfare clouds connect`, or remove this."
    )
    clouds = {each.cloud for each in task.candidates}
    if account is None or account.simulated:
        problem = f"There is no account {asked}.{did_you_mean(asked, names)} {valid}"
    elif not account.enabled:
        problem = f"{account} is turned off, and starts nothing new. {valid}"
    elif not clouds & {None, account.cloud}:
        wanted = " or ".join(sorted(map(str, clouds)))
        problem = f"{account} is on {account.cloud}, and the task asks for {wanted}. Change one of the two."
    else:
        return account
    raise BadInput(f"account: {problem}", code="bad_task", field="account")


def _policy(task: Task, team: Team, cloud: str | None) -> FallbackPolicy | None:
    policies = FallbackPolicy.objects.all()
    markets = {candidate.resources.use_spot for candidate in task.candidates}
    if task.fallback:
        if policy := policies.filter(name__iexact=task.fallback).first():
            return policy
        names = list(policies.values_list("name", flat=True))
        hint = did_you_mean(task.fallback, names) or f" Name one of {', '.join(names)}."
        raise BadInput(f"fallback: There is no policy {task.fallback}.{hint}", code="bad_task", field="fallback")
    if markets == {True}:
        default = policies.filter(default_for=team).first() if team.pk else None
        return default or _built_in(FallbackPolicy.Mode.WAIT_FOR_SPOT)
    if True in markets or (None in markets and (cloud or "").lower() == CHEAPEST):
        return _built_in(DEFAULT_POLICY.mode)
    return None


def _built_in(mode: str) -> FallbackPolicy:
    return FallbackPolicy.objects.get_or_create(name=mode, defaults={"mode": mode})[0]
