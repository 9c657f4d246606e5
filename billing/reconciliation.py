"""What deserves a second look: runs whose bill is far from what accrued, and charges that may be leaks."""

from dataclasses import dataclass
from decimal import Decimal
from typing import Any

from django.db.models import Max, Min, Q, QuerySet, Sum

from accounts import access
from accounts.fields import money_text, to_millionths
from accounts.models import User
from billing import money, records
from billing.models import Bill, BillingSettings, Bucket, Charge, CostRecord, Restatement
from billing.money import ZERO
from jobs.models import Run
from skyfare.errors import BadInput, Forbidden, NotFound

CENT = Decimal("0.01")
TERMS = {
    "runs": [Bucket.RUN],
    "shared": [Bucket.SHARED],
    "not-ours": [Bucket.NOT_OURS, Bucket.LEAK],
    "leaks": [Bucket.LEAK],
    "rounding": [Bucket.ROUNDING],
}


def require_reader(user: User) -> None:
    if not user.sees_all_teams:
        raise Forbidden("A bill covers every team, so only a manager or an admin may read it.")


def find_bill(user: User, pk: int) -> Bill:
    require_reader(user)
    if bill := Bill.objects.exclude(state=Bill.State.STAGED).filter(pk=pk).first():
        return bill
    raise NotFound(f"There is no bill {pk}. `skyfare bills list` shows those there are.")


def lines(charges: QuerySet[Charge]) -> Any:
    """Charges summed over their days, the largest first."""
    names = ("record__attempt__run__name", "record__attempt__number", "bill__currency", "bill")
    grouped = charges.values(*names, "bucket", "basis", "resource", "tag", "kind", "service", "item")
    sums = {f"{name}_sum": Sum(name) for name in ("billed", "effective", "credits")}
    grouped = grouped.annotate(**sums, first_day=Min("day"), last_day=Max("day"))
    return grouped.order_by("-billed_sum", "resource", "item", "record__attempt__run__name", "record__attempt__number")


def line_json(line: dict[str, Any]) -> dict[str, Any]:
    return {
        "run": line["record__attempt__run__name"],
        "attempt": line["record__attempt__number"],
        **{name: line[name] for name in ("bill", "basis", "resource", "tag", "kind", "service", "item")},
        **{name: line[name].isoformat() for name in ("first_day", "last_day")},
        **{name: money_text(line[f"{name}_sum"]) for name in ("billed", "effective", "credits")},
        "currency": line["bill__currency"],
        "possible_leak": line["bucket"] == Bucket.LEAK,
    }


def term_lines(bill: Bill, term: str) -> Any:
    if term not in TERMS:
        raise BadInput(f"A bill's terms are {', '.join(TERMS)}.", field="term")
    return lines(bill.charges.filter(bucket__in=TERMS[term]))


def run_lines(name: str) -> Any:
    return lines(records.current_charges().filter(record__attempt__run__name=name, bill__amortized=False))


def leaks() -> Any:
    leaky = Bill.objects.filter(state=Bill.State.CURRENT, amortized=False)
    return lines(Charge.objects.filter(bill__in=leaky, bucket=Bucket.LEAK))


@dataclass
class Variance:
    """In USD, over the time that bills cover, without shares of shared charges."""

    run: str
    simulated: bool
    accrued: Decimal = ZERO
    billed: Decimal = ZERO

    @property
    def difference(self) -> Decimal:
        return self.billed - self.accrued

    @property
    def percent(self) -> int | None:
        return round(self.difference / self.accrued * 100) if self.accrued else None

    def as_json(self) -> dict[str, Any]:
        amounts = {name: money_text(getattr(self, name)) for name in ("accrued", "billed", "difference")}
        explained = [line_json(line) for line in run_lines(self.run)[:20]]
        return {"run": self.run, **amounts, "percent": self.percent, "simulated": self.simulated, "lines": explained}


def variances(viewer: User, among: Q | None = None) -> list[Variance]:
    """The flagged runs, by falling difference. `among` narrows the cost records."""
    rates, tolerance = money.rates(), Decimal(BillingSettings.get().tolerance_percent) / 100
    billed = CostRecord.objects.filter(access.visible(viewer, "attempt__run__team"), among or Q())
    far = billed.filter(deviation__gt=float(tolerance), currency__in=rates).values("attempt__run")
    billed = CostRecord.objects.filter(attempt__run__in=far, billed__isnull=False, currency__in=rates)
    sums = billed.values_list("attempt__run__name", "attempt__run__simulated", "currency")
    runs: dict[str, Variance] = {}
    for name, simulated, currency, accrued, total, spread in sums.annotate(
        Sum("covered"), Sum("billed"), Sum("spread")
    ):
        run = runs.setdefault(name, Variance(name, simulated))
        run.accrued += accrued
        run.billed += to_millionths((total - spread) * rates[currency])
    flagged = [run for run in runs.values() if abs(run.difference) > max(CENT, run.accrued * tolerance)]
    return sorted(flagged, key=lambda run: -abs(run.difference))


def run_bill(viewer: User, run: Run) -> dict[str, Any]:
    flagged = variances(viewer, Q(attempt__run=run))
    restatements = Restatement.objects.filter(record__attempt__run=run).select_related("record__attempt")
    return {
        "run": run.name,
        "simulated": run.simulated,
        "lines": [line_json(line) for line in run_lines(run.name)],
        "flagged": bool(flagged),
        "difference": money_text(flagged[0].difference) if flagged else None,
        "restatements": [
            {
                "attempt": each.record.attempt.number,
                "at": f"{each.at:%Y-%m-%dT%H:%M:%SZ}",
                "old": money_text(each.old),
                "new": money_text(each.new),
                "currency": each.currency,
                "cause": each.cause,
            }
            for each in restatements
        ],
    }
