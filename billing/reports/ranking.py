"""The runs of a period that cost most, or could have saved most, found without adding up all of its runs."""

from collections import Counter
from collections.abc import Callable
from dataclasses import replace

from django.db.models import F, FloatField, Q, Sum

from accounts import access
from billing import money
from billing.accrual import ceilings
from billing.accrual.ceilings import RUN
from billing.charges import runs_charges_on
from billing.models import RunCeiling
from billing.reports.query import Scope
from skyfare.dimensions import DIMENSIONS

MOST_CANDIDATES = 5000  # past this, adding up every run is as quick


def runs_by_cost(scope: Scope, most: int) -> list[int]:
    stale, undated = scope.stale_days(), replace(scope, since=None, until=None).filter()
    lately = ceilings.gains(scope.accruals().filter(day__in=stale), runs_charges_on(stale).filter(undated))
    return _ranked(scope, most, _costs, {run: gain for run, (gain, *_) in lately.items()}, "most", Q())


def runs_by_savings(scope: Scope, most: int) -> list[int]:
    lately = ceilings.savings(scope.accruals().filter(day__in=scope.stale_days()))
    return _ranked(scope, most, _savings, lately, "savings", Q(savings__gt=0))


def _ranked(
    scope: Scope, most: int, measure: Callable[[Scope], Counter[int]], lately: dict[int, float], ceiling: str, among: Q
) -> list[int]:
    """Their ids. Runs are measured in the order of their ceilings, until none that is left could be among them.

    `lately` is what the days that are not summed yet may add to a ceiling.
    """
    recent = sorted(lately.items(), key=lambda each: -each[1])
    stored = RunCeiling.objects.filter(_could_match(scope), among).order_by(f"-{ceiling}").values_list("run", ceiling)
    costs, tried, count = Counter[int](), set[int](), 2 * most
    while count <= MOST_CANDIDATES:
        heads = list(stored[: count + 1]), recent[: count + 1]
        new = {run for head in heads for run, _ in head[:count]} - tried
        costs.update(measure(replace(scope, runs=list(new))))
        tried |= new
        ranked, rest = _first(costs, most), [head[count][1] for head in heads if len(head) > count]
        if not rest or (len(ranked) == most and costs[ranked[-1]] > sum(rest)):
            return ranked
        count *= 2
    return _first(measure(scope), most)


def _first(costs: Counter[int], most: int) -> list[int]:
    return sorted(costs, key=lambda run: (-round(costs[run]), run))[:most]


def _could_match(scope: Scope) -> Q:
    on_run = {name: value for name, value in scope.labels.items() if DIMENSIONS[name].model == "run"}
    asked = {f"run__{DIMENSIONS[name].lookup}": value for name, value in on_run.items()}
    limits = {"last_day__gte": scope.since, "first_day__lte": scope.until, "run__simulated": scope.simulated}
    found = Q(**asked, **{lookup: value for lookup, value in limits.items() if value is not None})
    return found & access.visible(scope.viewer, "run__team") if scope.viewer else found


def _costs(scope: Scope) -> Counter[int]:
    rates = {currency: float(usd) for currency, usd in money.rates().items()}
    unbilled = scope.accruals().exclude(accrued=F("covered"), internal=None).values_list(RUN)
    costs = Counter(dict(unbilled.annotate(sum=ceilings.OFF_THE_BILLS)))
    billed = scope.charges().filter(bill__amortized=False).values_list(RUN, "bill__currency")
    for pk, currency, amount in billed.annotate(sum=Sum("billed", output_field=FloatField())):
        costs[pk] += amount * rates.get(currency, 1)
    return costs


def _savings(scope: Scope) -> Counter[int]:
    return Counter(ceilings.savings(scope.accruals()))
