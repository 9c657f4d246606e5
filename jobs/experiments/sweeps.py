"""Quoting and submitting a sweep. Runs that need the same share one pass along the path of a single launch."""

import uuid
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, replace
from decimal import Decimal
from typing import Any

from django.db import transaction
from django.utils import timezone

from accounts.access import stored_team
from accounts.models import User, audit
from core.money import money_text
from jobs.experiments import turns
from jobs.models import Run, Sweep
from jobs.runs import submission
from jobs.runs.resolution import Submission, resolve
from pricing import confirmations
from pricing.models import Quote
from pricing.quotes import quote_json, selected
from skyfare.comparison import differing
from skyfare.display import money
from skyfare.errors import BadInput, Refused
from skyfare.spec import Task
from skyfare.spec.base import did_you_mean
from skyfare.spec.sweeps import Group, Options, blaming_setting, grouped
from skyfare.spec.task import parameters_of


@dataclass(frozen=True)
class Asked:
    """What the form, the CLI, Python or REST asked for."""

    base: Submission
    changes: Sequence[dict[str, Any]]  # to its task, one for each run
    options: Options
    uploads: Sequence[uuid.UUID | None] | None = None  # one for each run, where their local files differ


def quote(user: User, asked: Asked) -> dict[str, Any]:
    """The first run's quote, with that of each group of runs that need the same, and the totals."""
    groups, quotes, resolved = _groups(asked), [], []
    for group, each in zip(groups, _submissions(asked, groups), strict=True):
        with blaming_setting(group.label * (len(groups) > 1)):
            resolved.append(resolve(user, each))
            quotes.append(submission.quote(resolved[-1]))
    _require_one_team([each.team.name for each in resolved])
    _require_one_start(asked.options, quotes)
    chosen, runs, options = [selected(each) for each in quotes], len(asked.changes), asked.options
    offers = [offer for group, offer in zip(groups, chosen, strict=True) for _ in group.envs if offer]
    at_once = min(runs, options.max_parallel or runs)
    prices = sorted(map(_billed_per_hour, offers), reverse=True)
    known = len(offers) == runs and all(group.task.expected_duration for group in groups)
    total = sum((Decimal(offer["expected_cost"]) for offer in offers), Decimal(0)) if known else None
    notes = [note for each in quotes for note in each.notes] + _notes(groups[0].task, options, total, at_once < runs)
    return {
        **quote_json(quotes[0]),
        "notes": list(dict.fromkeys(notes)),
        "confirmation": confirmations.of_several(runs, chosen),
        "runs": runs,
        "at_once": at_once,
        "price_per_hour": money_text(sum(prices[:at_once], Decimal(0))) if len(offers) == runs else None,
        "expected_cost": money_text(total),
        "max_cost": money_text(options.max_cost),
        "varied": differing([parameters_of(envs) for group in groups for envs in group.envs.values()]),
        "needs": _needs(groups, chosen),
    }


def _needs(groups: Sequence[Group], chosen: Sequence[dict[str, Any] | None]) -> list[dict[str, Any]]:
    """How many runs would get each offer."""
    offers, counts = {}, Counter[Any]()
    for group, offer in zip(groups, chosen, strict=True):
        offers[key := offer and (offer["offer_id"], offer["num_nodes"])] = offer
        counts[key] += len(group.envs)
    return [{"runs": count, "offer": offers[key]} for key, count in counts.items()]


def _notes(task: Task, options: Options, total: Decimal | None, take_turns: bool) -> list[str]:
    notes = []
    if total and options.max_cost and total > options.max_cost:
        notes.append(f"max_cost: At {money(options.max_cost)}, the sweep may be stopped before all its runs finish.")
    if task.deadline and take_turns:
        notes.append("deadline: It counts from the submission, so a run that waits for its turn may miss it.")
    if options.metric and task.metrics and options.metric not in task.metrics:
        hint = did_you_mean(options.metric, task.metrics)
        notes.append(f"metrics: No pattern reads {options.metric}, so the job has to report it itself.{hint}")
    return notes


def submit(user: User, asked: Asked) -> Sweep:
    """All of its runs or none. A key that was sent before gets its sweep."""

    def make() -> Run:
        groups, plans = _groups(asked), []
        for group, each in zip(groups, _submissions(asked, groups), strict=True):
            with blaming_setting(group.label * (len(groups) > 1)):
                plans.append(submission.plan(user, each))
        _require_one_team([plan.run.team.name for plan in plans])
        _require_one_start(asked.options, [plan.advice.quote for plan in plans])
        return _store(user, asked, groups, plans)

    if sweep := submission.once(user, asked.base.idempotency_key, make).sweep:
        return sweep
    raise Refused("This submission's key is already in use, by a run that is in no sweep.")


@transaction.atomic
def _store(user: User, asked: Asked, groups: Sequence[Group], plans: Sequence[submission.Plan]) -> Run:
    options, first = asked.options, plans[0].run
    sweep = Sweep.objects.create(
        team=stored_team(user, first.team),
        user=user,
        experiment=first.experiment,
        simulated=first.simulated,
        due_at=timezone.now(),
        max_parallel=options.max_parallel,
        max_cost=options.max_cost,
        quoted_per_hour=_highest_price([plan.advice.quote for plan in plans]),
        metric=options.metric,
        maximize=bool(options.maximize),
        halve_from=options.halve_from,
        halving_factor=options.halving_factor or 2,
    )
    planned = {
        place: (plan, envs) for group, plan in zip(groups, plans, strict=True) for place, envs in group.envs.items()
    }
    runs = submission.store_held_back(sweep, [planned[place] for place in sorted(planned)])
    audit(user, "sweep.submit", sweep, runs=len(runs), **options.to_document())
    turns.wake(sweep.pk)
    return runs[0]


def _groups(asked: Asked) -> list[Group]:
    experiment = asked.base.task.experiment
    if not (experiment and experiment.strip()):
        raise BadInput("experiment: A sweep's runs are found by it. Name one with --experiment.", field="experiment")
    if not asked.changes:
        raise BadInput("changes: There are none. Give one for each run.", field="changes")
    if any("experiment" in change for change in asked.changes):
        raise BadInput("changes: A sweep's runs are all in one experiment. Leave it out of these.", field="changes")
    groups = grouped(asked.base.task, asked.changes)
    if any(group.task.service for group in groups):
        message = "service: A service does not end, so it cannot be swept. Remove this to run each setting once."
        raise BadInput(message, code="bad_task", field="service")
    return groups


def _submissions(asked: Asked, groups: Sequence[Group]) -> list[Submission]:
    runs, agreed = len(asked.changes), asked.base.confirmation
    uploads = [asked.base.upload] * runs if asked.uploads is None else asked.uploads
    if len(uploads) != runs or any(len({uploads[place] for place in group.envs}) > 1 for group in groups):
        message = "Give one for each run, and the same one for runs that name the same local paths."
        raise BadInput(f"uploads: {message}", field="uploads")
    parts = [None] * len(groups) if agreed is None else confirmations.parts(agreed, runs, len(groups))
    return [
        replace(asked.base, task=group.task, upload=uploads[min(group.envs)], confirmation=part)
        for group, part in zip(groups, parts, strict=True)
    ]


def _require_one_team(names: Sequence[str]) -> None:
    if len(set(names)) > 1:
        raise BadInput("team: A sweep's runs all belong to one team. Submit a sweep for each.", field="team")


def _highest_price(quotes: Sequence[Quote]) -> Decimal:
    """A run that would have to wait counts at the price of its best offer."""
    return max(_billed_per_hour(selected(each) or each.candidates[0]) for each in quotes)


def _billed_per_hour(offer: dict[str, Any]) -> Decimal:
    return Decimal(0 if offer["internal"] else offer["price_per_hour"])


def _require_one_start(options: Options, quotes: Sequence[Quote]) -> None:
    price = _highest_price(quotes)
    if options.max_cost and options.max_cost <= (least := turns.cost_to_stop(price, quotes[0].simulated)):
        raise Refused(
            f"max_cost: {money(options.max_cost)} would be spent before a run at {money(price)}/hr had started. "
            f"Give more than {money(least)}, or ask for smaller GPUs.",
            code="over_limit",
            field="max_cost",
        )
