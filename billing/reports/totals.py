"""What many runs cost together, in the shape of one run's cost."""

from typing import Any

from django.db import models
from django.db.models import QuerySet, Sum

from billing.models import CostRecord
from billing.reports.run_costs import cost_json
from core.fields import MoneyField
from jobs.models import ENDED, Run

FIELDS = [field for field in CostRecord._meta.fields if not field.primary_key and not field.is_relation]
SUMMED = [field.name for field in FIELDS if isinstance(field, MoneyField | models.FloatField)]
ALIKE = [field.name for field in FIELDS if field.name not in SUMMED]


def summed(runs: QuerySet[Run], *by: str) -> dict[tuple[Any, ...], list[CostRecord]]:
    """Their records by these lookups. The database adds up those that differ only in their amounts."""
    records = CostRecord.objects.filter(attempt__run__in=runs.values("pk")).values_list(*by, *ALIKE)
    groups: dict[tuple[Any, ...], list[CostRecord]] = {}
    for row in records.annotate(*map(Sum, SUMMED)):
        fields = dict(zip([*ALIKE, *SUMMED], row[len(by) :], strict=True))
        groups.setdefault(row[: len(by)], []).append(CostRecord(**fields))
    return groups


def cost_of(runs: QuerySet[Run]) -> dict[str, Any]:
    return cost_json(summed(runs).get((), []), ended=not runs.exclude(state__in=ENDED).exists())
