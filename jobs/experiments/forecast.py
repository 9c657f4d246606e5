"""What an experiment should have cost by its end, at list prices."""

from collections import defaultdict
from decimal import Decimal
from statistics import median
from typing import Any

from django.db.models import Sum

from core.money import money_text
from jobs.experiments.lookup import Experiment
from jobs.models import ENDED, State, Sweep
from jobs.runs import descriptions

SAMPLED = 50  # running jobs whose own forecast is read
ZERO = Decimal(0)


def forecast(experiment: Experiment, sweeps: list[Sweep], simulated: bool, accrued: Decimal) -> dict[str, Any] | None:
    """A job with no forecast of its own is taken to cost what its sweep's others do, or else the experiment's.

    None if no job is under way, or nothing is known yet of how much one costs.
    """
    jobs = experiment.jobs.filter(simulated=simulated)
    rows = jobs.exclude(state__in=ENDED[1:]).values_list("pk", "sweep", "state").annotate(Sum("attempts__accrued"))
    running = list(jobs.filter(state=State.RUNNING).select_related("user", "team", "policy").order_by("pk")[:SAMPLED])
    own = {each["id"]: Decimal(each["forecast"]["cost"]) for each in descriptions.describe(running) if each["forecast"]}
    whole_costs, unfinished = defaultdict(list), []
    for pk, sweep, state, spent in rows:
        if state == State.SUCCEEDED or pk in own:
            whole_costs[sweep].append(own.get(pk, spent or ZERO))
        if state != State.SUCCEEDED:
            unfinished.append((pk, sweep, spent or ZERO))
    if not (unfinished and whole_costs):
        return None
    usual = {sweep: median(costs) for sweep, costs in whole_costs.items()}
    otherwise = median(cost for costs in whole_costs.values() for cost in costs)
    to_come: dict[int | None, Decimal] = defaultdict(Decimal)
    for pk, sweep, spent in unfinished:
        to_come[sweep] += max(ZERO, own.get(pk, usual.get(sweep, otherwise)) - spent)
    under_way, capped = [each for each in sweeps if each.pk in to_come], False
    for each in under_way:
        if each.max_cost and (room := max(ZERO, each.max_cost - spent_by(each))) < to_come[each.pk]:
            to_come[each.pk], capped = room, True
    return {
        "cost": money_text(accrued + sum(to_come.values())),
        "reaches_limit": capped,
        "before_halving": any(each.halve_from for each in under_way),
    }


def spent_by(sweep: Sweep) -> Decimal:
    return sweep.runs.aggregate(sum=Sum("attempts__accrued"))["sum"] or ZERO
