"""Who used which owned machines, by day. The daily rollup stores these sums, and a day that it has yet to sum is read
from its accruals."""

from collections.abc import Iterator
from dataclasses import dataclass, fields, replace
from datetime import date
from decimal import Decimal
from typing import Any

from django.db.models import F, Q, QuerySet, Sum

from billing.models import DailyAccrual, DailyOwnedUse
from billing.money import ZERO

RUN, OFFER = "record__attempt__run__", "record__attempt__offer__"
COLUMNS = {name: RUN + name for name in ("team", "user", "experiment", "model_family", "simulated")}
COLUMNS |= {name: OFFER + name for name in ("account", "provider", "market", "accelerator")}


@dataclass(frozen=True)
class Use:
    internal: Decimal = ZERO
    internal_seconds: float = 0  # GPU-seconds
    priced_seconds: float = 0  # those of them that a cloud had a price for, which the next two are for
    cloud_on_demand: Decimal = ZERO
    cloud_lowest: Decimal = ZERO

    def __add__(self, other: "Use") -> "Use":
        return replace(self, **{name: getattr(self, name) + getattr(other, name) for name in AMOUNTS})

    @property
    def gpu_hours(self) -> float:
        return self.internal_seconds / 3600


AMOUNTS = [each.name for each in fields(Use)]


def of_accruals(accruals: QuerySet[DailyAccrual], *lookups: str) -> Iterator[tuple[tuple[Any, ...], Use]]:
    sums = {f"{name}_sum": Sum(name) for name in AMOUNTS if name != "priced_seconds"}
    sums["priced_seconds_sum"] = Sum("internal_seconds", filter=Q(cloud_on_demand__isnull=False))
    return _grouped(accruals.exclude(internal=None), lookups, sums)


def of_days(days: QuerySet[DailyOwnedUse], *lookups: str) -> Iterator[tuple[tuple[Any, ...], Use]]:
    return _grouped(days, lookups, {f"{name}_sum": Sum(name) for name in AMOUNTS})


def _grouped(rows: Any, lookups: tuple[str, ...], sums: dict[str, Sum]) -> Iterator[tuple[tuple[Any, ...], Use]]:
    keys = {f"key{place}": F(lookup) for place, lookup in enumerate(lookups)}
    for row in rows.values(**keys).annotate(**sums):
        amounts = {name: amount for name in AMOUNTS if (amount := row[f"{name}_sum"]) is not None}
        yield tuple(row[key] for key in keys), Use(**amounts)


def to_store(day: date) -> list[DailyOwnedUse]:
    names = [DailyOwnedUse._meta.get_field(name).attname for name in COLUMNS]  # type: ignore[union-attr]
    found = of_accruals(DailyAccrual.objects.filter(day=day), *COLUMNS.values())
    return [DailyOwnedUse(day=day, **dict(zip(names, keys, strict=True)), **vars(use)) for keys, use in found]
