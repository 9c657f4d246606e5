"""Sums by day and label, so that a report is as fast with a hundred runs a day or with thousands.

Whatever changes a day's figures marks the day, in the same transaction. Reports read a marked day from the accruals
and charges themselves, so they are never out of date; a worker sums the day again and deletes the marks.
"""

from collections.abc import Collection, Iterable
from datetime import date
from typing import Any

from django.db import transaction
from django.db.models import F, Q, Sum

from billing.accrual import ceilings, owned_use, waste
from billing.charges import charge_sums, runs_charges_on
from billing.models import Charge, DailyAccrual, DailyOwnedUse, DailySpend, StaleDay
from core import sql
from skyfare.dimensions import LABELS, SUMMED_DAILY

RUN = "record__attempt__run__"
PATHS = {"run": RUN, "offer": "record__attempt__offer__"}  # from an accrual or a charge, by a dimension's model
ACCRUED = ("accrued", "covered", "gpu_seconds", "saving", "lost", "idle", "internal", "internal_seconds")
CHARGED = ("billed", "effective", "credits", "spread", "allocated")


def sums(names: Iterable[str]) -> dict[str, Sum]:
    return {f"{name}_sum": Sum(name) for name in names}


def mark(days: Iterable[date]) -> None:
    sql.insert_missing([StaleDay(day=day) for day in set(days)])


def mark_where(condition: Q) -> None:
    """Marks the days of the accruals and charges that meet the condition."""
    accrued = DailyAccrual.objects.filter(condition).values_list("day", flat=True)
    mark(accrued.union(Charge.objects.filter(condition).values_list("day", flat=True)))


def mark_where_charged(condition: Q) -> None:
    mark(Charge.objects.filter(condition).values_list("day", flat=True).distinct())


def on_accrual_saved(instance: DailyAccrual, **_: Any) -> None:
    mark([instance.day])


def on_run_saved(instance: Any, created: bool, update_fields: Collection[str] | None, **_: Any) -> None:
    if not created and any(each.key in (update_fields or ()) for each in LABELS):
        mark_where(Q(record__attempt__run=instance))


def on_rate_changed(instance: Any, **_: Any) -> None:
    """Runs' ceilings are in dollars."""
    mark_where_charged(Q(bill__currency=instance.currency, record__isnull=False))


def stale_days() -> list[date]:
    return list(StaleDay.objects.values_list("day", flat=True).distinct())


def refresh() -> None:
    for day in stale_days():
        marks = list(StaleDay.objects.filter(day=day).order_by("pk").values_list("pk", flat=True)[:20_000])
        rows, runs, owned = list(_summed(day)), ceilings.of_runs_on(day), owned_use.to_store(day)
        with transaction.atomic():
            # If two workers sum the same day, only the one that deletes all the marks that it read may write.
            if marks and StaleDay.objects.filter(pk__in=marks).delete()[0] == len(marks):
                DailySpend.objects.filter(day=day).delete()
                DailySpend.objects.bulk_create(rows, 500)
                DailyOwnedUse.objects.filter(day=day).delete()
                DailyOwnedUse.objects.bulk_create(owned, 500)
                ceilings.raise_to(runs)
            else:
                transaction.set_rollback(True)


def _summed(day: date) -> Iterable[DailySpend]:
    labels = {"simulated_sum": F(RUN + "simulated")}
    for each in SUMMED_DAILY:
        column: Any = DailySpend._meta.get_field(each.key)
        labels[f"{column.attname}_sum"] = F(PATHS[each.model] + each.key)
    accruals = DailyAccrual.objects.filter(day=day).values(**labels).annotate(**(sums(ACCRUED) | waste.savings_sums()))
    charges = runs_charges_on([day]).values(**labels, currency_sum=F("bill__currency")).annotate(**charge_sums())
    for row in [*accruals, *charges]:
        yield DailySpend(day=day, **{name.removesuffix("_sum"): value for name, value in row.items()})
