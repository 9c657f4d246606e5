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
from jobs.runs.routing import bursting
from pricing import confirmations
from pricing.quotes import Advice, quote_json, selected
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
    groups, routed = _groups(asked), []
    for group, each in zip(groups, _submissions(asked, groups), strict=True):
        with blaming_setting(group.label * (len(groups) > 1)):
            routed.append(submission.foreseen(resolve(user, each)))
    _require_feasible(asked.options, routed)
    quotes = [advice.quote for _, advice in routed]
    chosen, runs, options = [selected(each) for each in quotes], len(asked.changes), asked.options
    offers = [offer for group, offer in zip(groups, chosen, strict=True) for _ in group.envs if offer]
    at_once = min(runs, options.max_parallel or runs)
    prices = sorted(map(_billed_per_hour, offers), reverse=True)
    # The first run has the owned machines, and nobody knows how many of the others will find room on them.
    overflow = _highest_price([each for each in routed if each[1].buys_nothing]) if runs > 1 else Decimal(0)
    priced = len(offers) == runs and not overflow
    known = priced and all(group.task.expected_duration for group in groups)
    total = sum((Decimal(offer["expected_cost"]) for offer in offers), Decimal(0)) if known else None
    notes = [note for each in quotes for note in each.notes] + _notes(groups[0].task, options, total, at_once < runs)
    if overflow:
        rates = f"{money(overflow)}/hr each, or {money(overflow * at_once)}/hr with {at_once:,} at once"
        notes.append(f"Runs that find your own machines full are billed by a cloud: {rates}.")
    return {
        **quote_json(quotes[0]),
        "notes": list(dict.fromkeys(notes)),
        "confirmation": confirmations.of_several(runs, chosen),
        "runs": runs,
        "at_once": at_once,
        "price_per_hour": money_text(sum(prices[:at_once], Decimal(0))) if priced else None,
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
        _require_feasible(asked.options, [(plan.run, plan.advice) for plan in plans])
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
        quoted_per_hour=_highest_price([(plan.run, plan.advice) for plan in plans]),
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


def _highest_price(routed: Sequence[tuple[Run, Advice]]) -> Decimal:
    return max((_price_in_a_cloud(run, advice) for run, advice in routed), default=Decimal(0))


def _price_in_a_cloud(run: Run, advice: Advice) -> Decimal:
    """A run that would have to wait counts at its best offer, and one on owned machines at the cloud it may go to."""
    best = selected(advice.quote) or advice.quote.candidates[0]
    if not (best["internal"] or advice.buys_nothing):
        return Decimal(best["price_per_hour"])
    cloud = bursting.cloud_instead(run, advice)
    return cloud.price_per_hour if cloud else Decimal(0)


def _billed_per_hour(offer: dict[str, Any]) -> Decimal:
    return Decimal(0 if offer["internal"] else offer["price_per_hour"])


def _require_feasible(options: Options, routed: Sequence[tuple[Run, Advice]]) -> None:
    if len({run.team.name for run, _ in routed}) > 1:
        raise BadInput("team: A sweep's runs all belong to one team. Submit a sweep for each.", field="team")
    price = _highest_price(routed)
    if options.max_cost and options.max_cost <= (least := turns.cost_to_stop(price, routed[0][0].simulated)):
        raise Refused(
            f"max_cost: {money(options.max_cost)} would be spent before a run at {money(price)}/hr had started. "
            f"Give more than {money(least)}, or ask for smaller GPUs.",
            code="over_limit",
            field="max_cost",
        )
