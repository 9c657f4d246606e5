"""Refuses a submission that no waiting could put right."""

from jobs.models import Run
from jobs.runs.routing import pools, queue
from jobs.runs.routing.situation import deadline_of, usual_restart, wants_spot
from pricing.models import SPOT, Offer
from pricing.quotes import Advice
from providers.access import barred_accounts
from providers.registry import why_unstoppable
from skyfare.display import duration_text, money
from skyfare.errors import BadInput, Forbidden, Refused
from skyfare.spec import units


def check(run: Run, advice: Advice) -> None:
    if advice.matches:
        queue.require_room(run, advice.matches.values())
    else:
        _check_access(run)
    _check_deadline(run, advice)
    _check_offers(run, advice)


def _check_access(run: Run) -> None:
    """Owned machines that the team may not use are named only to a task that asks for them."""
    barred = Offer.objects.filter(account__in=barred_accounts(run.team_id), listed=True)
    for candidate in run.task.candidates:
        pins = {"account__name": run.task.account, "provider": candidate.cloud, "region__iexact": candidate.region}
        pins = {lookup: value for lookup, value in pins.items() if value}
        others = Offer.objects.filter(listed=True, **pins).exclude(pk__in=barred)
        if pins and barred.filter(**pins).exists() and not others.exists():
            asked = run.task.account or "/".join(filter(None, [candidate.cloud, candidate.region]))
            fix = "An admin can allow it with `skyfare clouds teams`."
            raise Forbidden(f"The team {run.team} may not use {asked}. {fix}", code="not_your_machines")


def _check_deadline(run: Run, advice: Advice) -> None:
    if not (deadline := deadline_of(run)):
        return
    task, left = run.task, (deadline - run.queued_at).total_seconds()
    work = units.duration(task.expected_duration).total_seconds() if task.expected_duration else 0
    work /= advice.decision.candidates.top_speed()
    start = usual_restart(run).total_seconds() / 2  # at the very best
    if left < work + start:
        needs = f"{duration_text(work)} of work and " if work else ""
        problem = f"It is {duration_text(left)} away, and the job needs {needs}at least {duration_text(start)} to start"
        message = f"deadline: {'It has passed' if left <= 0 else problem}. Give a later one."
        raise BadInput(message, code="impossible_deadline", field="deadline")
    if not work:
        advice.quote.notes.append(
            "Without `expected_duration`, the deadline counts once the job's hooks report progress."
        )
    elif wants_spot(run) and not advice.decision.candidates.allows_on_demand():
        advice.quote.notes.append("The deadline is not sure to be met: the policy and limits allow no on-demand offer.")


def _check_offers(run: Run, advice: Advice) -> None:
    """Capacity comes and goes, so a run may wait for it. Hardware that nobody lists, or a limit that no offer meets,
    is refused."""
    if not advice.matches:
        raise Refused(advice.quote.reason, code="no_offer")
    if advice.chosen:
        return
    _check_pools(run, advice)
    limits, spot = run.task.limits, wants_spot(run)
    allowed = [each for each in advice.decision.candidates if spot or each.offer.market != SPOT]
    if not allowed:
        return
    autostop = run.task.candidates[0].resources.autostop
    obstacles = [why_unstoppable(each.offer.provider, each.offer.market) for each in allowed]
    if autostop and autostop.stops and all(obstacles):
        message = f"{obstacles[0]} Pass --down to take the cluster down when it is idle, or choose another cloud."
        raise Refused(message, code="cannot_stop", field="resources.autostop")
    price, cost = min(each.offer.price_per_hour for each in allowed), min(each.expected_cost for each in allowed)
    if limits.max_price_per_hour and price > limits.max_price_per_hour:
        raise Refused(
            f"The lowest price is {money(price)}/hr, over the limit of {money(limits.max_price_per_hour)}/hr. "
            "Raise `limits.max_price_per_hour`, or ask for smaller GPUs.",
            code="over_limit",
            field="limits.max_price_per_hour",
        )
    if limits.max_cost and run.task.expected_duration and cost > limits.max_cost:
        raise Refused(
            f"The job is expected to cost {money(cost)}, over the limit of {money(limits.max_cost)}. "
            "Raise `limits.max_cost`, or ask for smaller GPUs.",
            code="over_limit",
            field="limits.max_cost",
        )


def _check_pools(run: Run, advice: Advice) -> None:
    offers = [each.offer for each in advice.matches.values()]
    if not all(each.owned for each in offers):
        return
    rooms = pools.rooms(run, offers)
    if all(each.ruled_out for each in rooms.values()):
        sizes = "; ".join(sorted({f"{each.account}: {rooms[each.pk].ruled_out}" for each in offers}))
        message = f"Your own machines are too few for this job ({sizes}). Ask for fewer, or let it use a cloud."
        raise Refused(message, code="no_offer")
