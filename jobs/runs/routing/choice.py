"""Asks the router where a run without machines should go, and acts on the answer."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from decimal import Decimal

from django.db import transaction
from django.utils import timezone

from accounts.models import Team
from core import sql
from jobs.extensions import admission_checks, spending_checks
from jobs.models import Attempt, Phase, Run, State
from jobs.runs.ending import finish
from jobs.runs.routing import bursting, placement, pools, queue, refusals
from jobs.runs.routing.situation import launched_since_poll, situation_of, wants_spot
from jobs.runs.states import set_state
from jobs.scheduling import wake
from jobs.storage.history import note
from pricing.models import ON_DEMAND, SPOT, Offer
from pricing.offers import Match
from pricing.quotes import Advice, advise
from skyfare.errors import Refused

AMPLE = 50  # more runs than are ever routed at once


def advice_for(run: Run, attempts: Sequence[Attempt], crowding: Mapping[str, int] | None = None) -> Advice:
    """Works on a run that is not stored yet, too. Such a replica knows its siblings' zones only by `crowding`."""
    situation = situation_of(run, attempts, timezone.now())
    situation = replace(situation, crowding=crowding) if crowding else situation
    return advise(run.task, run.simulated, situation, shared=bool(run.pk))


def within_budget(run: Run, attempts: Sequence[Attempt], advice: Advice) -> Advice:
    """Where a budget refuses the on-demand that a deadline calls for, spot may still be in time, and waiting is not."""
    match = advice.chosen
    if not (match and run.task.deadline and match.offer.terms == ON_DEMAND and wants_spot(run)):
        return advice
    with transaction.atomic():
        if not refusal(run, match):
            return advice
    situation = situation_of(run, attempts, timezone.now())
    situation = replace(situation, job=replace(situation.job, deadline=None))
    other = advise(run.task, run.simulated, situation, shared=True)
    if not other.chosen or other.chosen.offer.market != SPOT:
        return advice
    other.quote.reason = "a budget has no room for on-demand, so the deadline is not sure to be met"
    return other


def admit(run: Run, hourly: Decimal, *, owned: bool = False) -> None:
    """Raises Refused. The team's lock serialises runs that arrive together."""
    sql.get(Team, run.team_id, lock=True)
    _check(run, hourly, owned)


def _check(run: Run, hourly: Decimal, owned: bool) -> None:
    for check in admission_checks if owned else [*admission_checks, *spending_checks]:
        check(run, hourly)


def foresee(run: Run, advice: Advice, *, starts_now: bool) -> None:
    """What `admit` and `follow` would make of a run that is not stored, with no lock taken and nothing changed."""
    match = advice.chosen if starts_now else None
    _check(run, match.hourly_cost if match else Decimal(0), advice.buys_nothing)
    if match and (turn := queue.reason_to_wait(run, match)):
        advice.quote.action, advice.quote.reason = "wait", turn
    if run.task.deadline and wants_spot(run) and not run.pk:
        _foresee_on_demand(run, advice)


def _foresee_on_demand(run: Run, advice: Advice) -> None:
    on_demand = [each for each in advice.matches.values() if each.offer.terms == ON_DEMAND]
    try:
        for check in spending_checks if on_demand else ():
            check(run, min(each.hourly_cost for each in on_demand))
    except Refused:
        advice.quote.notes.append("deadline: A budget has no room for on-demand, so this is not sure to be met.")


def refusal(run: Run, match: Match) -> str:
    try:
        admit(run, match.hourly_cost, owned=match.offer.owned)
    except Refused as refused:
        return refused.message
    return ""


def is_gone(run: Run, advice: Advice) -> bool:
    """Whether another run has taken the chosen offer's last machines, or its reservation's, since the advice."""
    match, nodes = advice.chosen, run.task.num_nodes
    if match is None or match.offer.owned:
        return False
    ample = match.offer.available is None or match.offer.available - advice.taken.get(match.offer.pk, 0) > AMPLE * nodes
    if ample and match.offer.reserved < nodes:
        return False
    offer = sql.get(Offer, match.offer.pk)
    sold_out = offer.available is not None and offer.available - launched_since_poll().get(offer.pk, 0) < nodes
    return sold_out or offer.reserved < nodes <= match.offer.reserved


def choose(run: Run, attempts: Sequence[Attempt], advice: Advice) -> None:
    if why := refusals.why_hopeless(run, attempts, advice):
        placement.keep(run, advice.quote)
        finish(run, State.FAILED, why)
    elif advice.chosen and (why := refusal(run, advice.chosen)):
        queue.leave(run)
        _hold(run, advice, why)
    else:
        follow(run, advice)


def follow(run: Run, advice: Advice) -> None:
    """An offer that the advice chooses must have passed `admit`."""
    match = advice.chosen
    if run.review_at != advice.decision.review_at:
        run.review_at = advice.decision.review_at
        sql.save(run, "review_at")
    if match and (turn := queue.reason_to_wait(run, match)):
        _hold(run, advice, turn)
    elif match and not pools.claim(run, match.offer):
        wake(run)
    elif match:
        placement.keep(run, advice.quote)
        _launch(run, match, advice)
        queue.leave(run)
    elif advice.decision.give_up:
        placement.keep(run, advice.quote)
        finish(run, State.FAILED, f"The {run.policy} policy gave up. {placement.sentence(advice.quote.reason)}")
    else:
        if (why := why_waiting(run, advice)) != run.reason:
            bursting.tell_if_stranded(run, advice)
        _wait(run, advice, why)
        queue.wait(run, offers=advice.awaited())
        probe(run, advice)


def why_waiting(run: Run, advice: Advice) -> str:
    ruled_out = advice.matches and not advice.decision.candidates.allowed()  # then no capacity would help
    awaited = "an offer that its limits and policy allow" if ruled_out else f"{'spot ' * wants_spot(run)}capacity"
    awaited = "room on your own machines" if advice.buys_nothing else awaited
    return f"Waiting for {awaited}. {placement.sentence(advice.quote.reason)}"


def probe(run: Run, advice: Advice) -> None:
    """Starts the most promising probe, if the router wants any."""
    if not advice.decision.probes:
        return
    match = advice.matches[advice.decision.probes[0].id]
    under_way = run.attempts.filter(phase=Phase.PROBE).exists()
    if not (under_way or refusal(run, match) or queue.would_skip_queue(run, match)):
        placement.place(run, match, Phase.PROBE)


def _hold(run: Run, advice: Advice, why: str) -> None:
    """The router has an offer, but the run may not take it yet."""
    advice.quote.action, advice.quote.reason = "wait", why
    advice.quote.candidates[0]["selected"] = False
    _wait(run, advice, why)


def _wait(run: Run, advice: Advice, why: str) -> None:
    if why != run.reason:  # a run that goes on waiting for the same thing keeps its quote
        placement.keep(run, advice.quote)
    set_state(run, State.WAITING, why)


def _launch(run: Run, match: Match, advice: Advice) -> None:
    attempt = placement.place(run, match, Phase.LIVE, advice.quote)
    reason = f"Launching {placement.described(run, attempt)}: {advice.quote.reason}."
    if run.state == State.MIGRATING and sql.exists(Attempt, run=run.pk, phase=Phase.DRAINING):
        note(run, reason)  # it is still migrating until the old attempt has saved
    else:
        set_state(run, State.PROVISIONING, reason)
