"""From a task to a quote or a run, in one direction: resolve names and rights, check the data, route, store.

A quote and a launch both `resolve` and `_route` the same submission, so they choose alike. A launch that confirms a
quote is held to it.
"""

import copy
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from datetime import datetime, timedelta
from decimal import Decimal
from typing import Any

from django.db import IntegrityError, transaction
from django.utils import timezone

from accounts.access import stored_team
from accounts.models import User, audit
from core.fields import seal
from jobs.models import BucketMount, Command, Event, Kind, Run, State, Sweep, Upload
from jobs.runs import intake
from jobs.runs.resolution import Resolved, Submission, resolve, upload_of
from jobs.runs.routing import bursting, choice, feasibility, placement
from jobs.runs.states import set_state
from jobs.scheduling import wake
from jobs.storage.checkpoints import restoring
from jobs.storage.data import sources
from jobs.storage.data.rights import rights_of
from pricing import confirmations
from pricing.models import Quote
from pricing.quotes import Advice, selected
from skyfare.errors import Refused
from skyfare.spec import Task, review

PAGES = ("new", "cancel")  # under /runs/, where they would hide a cluster of that name


@dataclass(frozen=True)
class Checked:
    """A task whose data is there to be read."""

    resolved: Resolved
    task: Task  # with its dataset's size and region
    upload: Upload | None
    mounts: list[BucketMount]


@dataclass(frozen=True)
class Plan:
    """All that is needed to store a run, which is not stored yet."""

    checked: Checked
    run: Run
    advice: Advice


def quote(resolved: Resolved, *, starts_now: bool = True) -> Quote:
    """What a launch would do now, or why it would be refused. It needs no upload, and asks only about the dataset."""
    return foreseen(resolved, starts_now=starts_now)[1].quote


def foreseen(resolved: Resolved, *, starts_now: bool = True) -> tuple[Run, Advice]:
    """The run that a launch would store, and the advice that holds its quote."""
    task = sources.measured(resolved.task, rights_of(resolved.user, resolved.team))
    run, advice = _route(resolved, task)
    choice.foresee(run, advice, starts_now=starts_now)
    if run.kind == Kind.JOB and any(review.nothing_to_run(task)):
        advice.quote.notes.append("run: There is nothing to run yet, and a launch needs a command.")
    _require_confirmed(resolved, advice)
    return run, advice


def submit(user: User, submission: Submission, on_create: Callable[[Run], None] | None = None) -> Run:
    return once(user, submission.idempotency_key, lambda: store(plan(user, submission), on_create))


def once(user: User, key: str | None, make: Callable[[], Run]) -> Run:
    """A key that was sent before gets its run, whatever would now be said of a new one."""
    sent_before = Run.objects.filter(user=user, idempotency_key=key) if key else Run.objects.none()
    if earlier := sent_before.first():
        return earlier
    intake.require_pace(user)
    try:
        return make()
    except Refused:  # perhaps because the same key was sent twice at the same moment
        if earlier := sent_before.first():
            return earlier
        raise


def plan(user: User, submission: Submission, crowding: Mapping[str, int] | None = None) -> Plan:
    """This asks clouds, so it comes before any transaction. A task that is refused here makes no bucket."""
    checked = check_data(resolve(user, submission))
    run, advice = _route(checked.resolved, checked.task, crowding)
    for problem in review.nothing_to_run(checked.task) if run.kind == Kind.JOB else ():
        raise problem
    _require_confirmed(checked.resolved, advice)
    sources.make_missing(checked.mounts, advice.chosen.offer if advice.chosen else None)
    return Plan(checked, run, advice)


def check_data(resolved: Resolved) -> Checked:
    intake.require_disk()
    task, rights = resolved.task, rights_of(resolved.user, resolved.team)
    mounts = sources.resolve(task.expanded(), rights, simulated=resolved.simulated)
    return Checked(resolved, sources.with_dataset_facts(task, mounts), upload_of(resolved), mounts)


def _route(resolved: Resolved, task: Task, crowding: Mapping[str, int] | None = None) -> tuple[Run, Advice]:
    run = Run(
        kind=resolved.submission.kind,
        user=resolved.user,
        team=resolved.team,
        experiment=task.experiment or "",
        model_family=task.model_family or "",
        document=task.without_secrets(),
        policy=resolved.policy,
        simulated=resolved.simulated,
        idempotency_key=resolved.submission.idempotency_key,
        resumed_from=resolved.resumed_from,
        seeking_since=timezone.now(),
    )
    advice = choice.advice_for(run, [], crowding)
    feasibility.check(run, advice)
    bursting.promise(run, advice)
    advice.quote.notes += resolved.notes
    return run, advice


def _require_confirmed(resolved: Resolved, advice: Advice) -> None:
    if resolved.submission.confirmation is not None:
        confirmations.require_kept(resolved.submission.confirmation, selected(advice.quote))


@transaction.atomic
def store(plan: Plan, on_create: Callable[[Run], None] | None = None) -> Run:
    """`on_create` adds the rows of the run's kind, before the run is given machines."""
    run, advice = plan.run, plan.advice
    run.team = stored_team(run.user, run.team)
    _save_under_a_name(run, plan.checked.resolved.submission.name)
    add_command(run, plan.checked)
    if run.resumed_from:
        restoring.inherit(run)
    if on_create:
        on_create(run)
    _admit(run, advice)
    run.events.create(new=run.state, reason=_submitted(run))
    audit(run.user, "run.submit", run)
    if run.after:
        placement.keep(run, advice.quote)  # for the pipeline's quote: the stage is routed again when its turn comes
        set_state(run, State.QUEUED, f"It starts once {run.after} has succeeded.")
    else:
        choice.follow(run, advice)
    wake(run)
    return run


def store_held_back(sweep: Sweep, planned: Sequence[tuple[Plan, Mapping[str, str | None]]]) -> list[Run]:
    """As `store`, for a sweep's runs, each a plan with `envs` of its own. They are routed again when their turn comes.

    It needs a transaction. The first run holds the submission's key.
    """
    now, plans = timezone.now(), {id(plan): plan for plan, _ in planned}
    commands = {key: _command_fields(plan.checked) for key, plan in plans.items()}
    Quote.objects.bulk_create(plan.advice.quote for plan in plans.values())
    runs: list[Run] = []
    for number, (plan, envs) in enumerate(planned, 1):
        run = copy.copy(plan.run)
        run.name = f"{plan.checked.task.name or 'train'}-{now:%Y%m%d}-s{sweep.pk}-{number}"
        run.sweep, run.team, run.quote = sweep, sweep.team, plan.advice.quote
        run.held_back, run.reason, run.seeking_since = True, sweep.why_held_back, None
        run.created_at, run.queued_at = now, now + number * timedelta.resolution  # every queue goes by this
        run.document = {**run.document, "envs": envs} if envs else run.document
        run.idempotency_key = None if runs else run.idempotency_key
        vars(run).pop("task", None)
        runs.append(run)
    try:
        Run.objects.bulk_create(runs)
    except IntegrityError:
        raise Refused("This submission's key, or the name of one of its runs, is already in use.") from None
    stored = Command.objects.bulk_create(
        Command(run=run, document=run.document, **commands[id(plan)])
        for run, (plan, _) in zip(runs, planned, strict=True)
    )
    for command, (plan, _) in zip(stored, planned, strict=True):
        sources.attach(command, [copy.copy(mount) for mount in plan.checked.mounts])
        if command.run.resumed_from_id:
            restoring.inherit(command.run)
    _admit(runs[0], planned[0][0].advice)  # a budget holds each of the others when its turn comes
    reason = f"{_submitted(runs[0])} {sweep.why_held_back}"
    Event.objects.bulk_create(Event(run_id=run.pk, at=now, new=run.state, reason=reason) for run in runs)
    return runs


def _admit(run: Run, advice: Advice) -> None:
    match = None if run.after else advice.chosen
    choice.admit(run, match.hourly_cost if match else Decimal(0), owned=advice.buys_nothing)


def _submitted(run: Run) -> str:
    return f"Submitted by {run.user}{f', to go on from {run.resumed_from}' if run.resumed_from else ''}."


def add_command(run: Run, checked: Checked, **fields: Any) -> Command:
    key, document = checked.resolved.submission.idempotency_key, checked.task.without_secrets()
    command = run.commands.create(document=document, idempotency_key=key, **_command_fields(checked), **fields)
    sources.attach(command, checked.mounts)
    return command


def _command_fields(checked: Checked) -> dict[str, Any]:
    secrets = seal(checked.task.secrets) if checked.task.secrets else ""
    return {"secrets": secrets, "team_secrets": list(checked.resolved.team_secrets), "upload": checked.upload}


def _save_under_a_name(run: Run, name: str | None) -> None:
    while run.pk is None:
        run.name = _vacated(name) if name else _free_name(run.task.name or "train", timezone.now())
        try:
            with transaction.atomic():
                run.save()
        except IntegrityError:  # another submission took the name or the key at the same moment
            if not Run.objects.filter(name=run.name).exists():
                raise Refused("This submission's key is already in use.") from None


def _vacated(name: str) -> str:
    """A cluster that is down gives up its name. Its history and its cost stay, under a dated one."""
    earlier = Run.objects.filter(name=name).first()
    if name in PAGES or (earlier and not (earlier.ended and earlier.kind == Kind.CLUSTER)):
        raise Refused(f"The name {name} is taken. Choose another.", field="name")
    if earlier:
        Run.objects.filter(pk=earlier.pk).update(name=_free_name(name, earlier.created_at))
    return name


def _free_name(word: str, moment: datetime) -> str:
    stem = f"{word}-{moment:%Y%m%d-%H%M%S}"
    taken = set(Run.objects.filter(name__gte=stem, name__lte=f"{stem}z").values_list("name", flat=True))
    return next(name for n in range(1, len(taken) + 2) if (name := stem if n == 1 else f"{stem}-{n}") not in taken)
