"""The most that each run can have cost in any period. A ranking of runs starts from these, and so reads few of them."""

from collections import defaultdict
from datetime import date
from typing import Any

from django.db import connection
from django.db.models import F, FloatField, Max, Min, Q, QuerySet, Sum
from django.db.models.functions import Coalesce

from billing import money
from billing.accrual import waste
from billing.charges import current_charges, runs_charges_on
from billing.models import Charge, DailyAccrual, RunCeiling

RUN = "record__attempt__run"
# Internal amounts count toward a run's place in a ranking, or one that was only on owned machines would be in none.
OFF_THE_BILLS = Sum(
    F("accrued") - F("covered") + Coalesce("internal", 0, output_field=FloatField()), output_field=FloatField()
)


def gains(accruals: QuerySet[DailyAccrual], charges: QuerySet[Charge]) -> dict[int, list[Any]]:
    """Each run's spend without its refunds, in millionths of a dollar, with its first and last day."""
    rates = {currency: float(usd) for currency, usd in money.rates().items()}
    days = {"first": Min("day"), "last": Max("day")}
    unbilled = accruals.values_list(RUN).annotate(sum=OFF_THE_BILLS, **days)
    billed = charges.filter(bill__amortized=False).values_list(RUN, "bill__currency")
    billed = billed.annotate(sum=Sum("billed", filter=Q(billed__gt=0), output_field=FloatField()), **days)
    found: dict[int, list[Any]] = defaultdict(lambda: [0.0, date.max, date.min])
    in_dollars: Any = ((run, (amount or 0) * rates.get(currency, 1), *span) for run, currency, amount, *span in billed)
    for run, amount, first, last in (*unbilled, *in_dollars):
        found[run] = [found[run][0] + amount, min(found[run][1], first), max(found[run][2], last)]
    return found


def savings(accruals: QuerySet[DailyAccrual]) -> dict[int, float]:
    """What each run could have saved, in millionths of a dollar. Those with nothing are left out."""
    return {run: amount for run, amount in accruals.values_list(RUN).annotate(sum=waste.could_save()) if amount > 0}


def of_runs_on(day: date) -> dict[int, list[Any]]:
    accrued = DailyAccrual.objects.filter(day=day).values_list(RUN, flat=True)
    runs = sorted(accrued.union(runs_charges_on([day]).values_list(RUN, flat=True)))
    found: dict[int, list[Any]] = {}
    for at in range(0, len(runs), 500):
        chosen = {f"{RUN}__in": runs[at : at + 500]}
        accruals = DailyAccrual.objects.filter(**chosen)
        spent, savable = gains(accruals, current_charges().filter(**chosen)), savings(accruals)
        found |= {run: [*figures, savable.get(run, 0.0)] for run, figures in spent.items()}
    return found


def raise_to(ceilings: dict[int, list[Any]]) -> None:
    """A ceiling only rises and widens, so two workers with figures of different ages cannot leave it too low."""
    table = RunCeiling._meta.db_table
    changes = ", ".join(
        f"{name} = CASE WHEN excluded.{name} {beyond} {table}.{name} THEN excluded.{name} ELSE {table}.{name} END"
        for name, beyond in (("most", ">"), ("first_day", "<"), ("last_day", ">"), ("savings", ">"))
    )
    insert = f"INSERT INTO {table} (run_id, most, first_day, last_day, savings) VALUES (%s, %s, %s, %s, %s)"
    rows = [(run, most, str(first), str(last), saved) for run, (most, first, last, saved) in sorted(ceilings.items())]
    with connection.cursor() as cursor:
        cursor.executemany(f"{insert} ON CONFLICT (run_id) DO UPDATE SET {changes}", rows)
