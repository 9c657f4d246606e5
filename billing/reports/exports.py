"""Reports as CSV, and runs' billed and internal charges as FOCUS 1.2."""

import itertools
from collections.abc import Iterator, Sequence
from decimal import Decimal
from typing import Any

from django.db.models import F
from django.http import StreamingHttpResponse

from billing.charges import charge_sums
from billing.days import DAY, midnight, next_month
from billing.models import USD, Bill
from billing.money import ZERO
from billing.reports.query import AMOUNTS, LOOKUPS, Row, Scope
from billing.reports.writing import FOCUS_COLUMNS, csv_lines
from core.money import to_millionths
from providers.models import CLOUD_NAMES
from skyfare.dimensions import DIMENSIONS

CATEGORIES = {"usage": "Usage", "covered": "Usage", "tax": "Tax", "credit": "Credit", "discount": "Credit"}
INTERNAL = ["internal", "internal_gpu_hours"]
TAGGED = [name for name, each in DIMENSIONS.items() if each.model == "run"]


def download(name: str, text: Iterator[str]) -> StreamingHttpResponse:
    headers = {"Content-Disposition": f'attachment; filename="{name}"'}
    return StreamingHttpResponse(text, content_type="text/csv; charset=utf-8", headers=headers)


def report_csv(rows: Sequence[Row], by: Sequence[str]) -> Iterator[str]:
    amounts = ["total", *(name for name in AMOUNTS if name not in INTERNAL), "per_gpu_hour"]

    def cells(row: Row) -> dict[str, Any]:
        values = {name: getattr(row, name) for name in [*amounts, *INTERNAL]}
        return {
            **dict(zip(by, row.keys, strict=True)),
            **{name: None if value is None else to_millionths(value) for name, value in values.items()},
            "currency": row.currency,
            "simulated": row.simulated,
            "converted_from": " ".join(row.converted_from),
        }

    return csv_lines([*by, "currency", *amounts, "simulated", "converted_from", *INTERNAL], map(cells, rows))


def focus_csv(scope: Scope) -> Iterator[str]:
    return csv_lines(FOCUS_COLUMNS, itertools.chain(_focus_rows(scope), _internal_rows(scope)))


def _focus_rows(scope: Scope) -> Iterator[dict[str, Any]]:
    bills = {bill.pk: bill for bill in Bill.objects.filter(state=Bill.State.CURRENT)}
    labels = {f"label{n}": F(LOOKUPS[name]) for n, name in enumerate(TAGGED)}
    charges = scope.charges().values("pk", "bill", "day", "invoice", "kind", "service", "item", "resource", "basis")
    for charge in charges.annotate(**labels, **charge_sums()).order_by("pk").iterator():
        bill = bills.get(charge["bill"]) or Bill.objects.get(pk=charge["bill"])
        billed = charge["billed_sum"] or ZERO
        cloud = CLOUD_NAMES.get(bill.provider, bill.provider) + (" (simulated)" if bill.simulated else "")
        category = CATEGORIES.get(charge["kind"], "Adjustment")
        start, period = midnight(charge["day"]), midnight(bill.period)
        period_end = bill.through if bill.allocated else midnight(next_month(bill.period))
        tags = {f"skyfare/{name}": charge[f"label{n}"] for n, name in enumerate(TAGGED) if charge[f"label{n}"]}
        before_credits = billed - (charge["credits_sum"] or ZERO)
        usage = category == "Usage"
        yield {
            "BilledCost": billed,
            "EffectiveCost": charge["effective_sum"] or ZERO,
            "ListCost": before_credits if usage else billed,
            "ContractedCost": before_credits if usage else billed,
            "BillingAccountId": f"{bill.provider}/{bill.account}",
            "BillingAccountName": f"{cloud} {bill.account}".strip(),
            "BillingCurrency": bill.currency,
            "BillingPeriodStart": period,
            "BillingPeriodEnd": period_end,
            "ChargeCategory": category,
            "ChargeDescription": charge["item"] or charge["kind"],
            "ChargeFrequency": "Usage-Based" if usage else "One-Time",
            "ChargePeriodStart": start,
            "ChargePeriodEnd": start + DAY,
            # InvoiceId stays null: FOCUS wants its rows to add up to the invoice, and these are only the runs' part.
            "x_ProviderInvoiceId": charge["invoice"],
            "InvoiceIssuerName": cloud,
            "ProviderName": cloud,
            "PublisherName": cloud,
            "PricingQuantity": Decimal(1) if usage else None,  # each row is one resource's day
            "PricingUnit": "Days" if usage else None,
            "ResourceId": charge["resource"],
            "ServiceCategory": "Compute",
            "ServiceSubcategory": "Virtual Machines",
            "ServiceName": charge["service"] or cloud,
            "Tags": tags | {"skyfare/basis": charge["basis"]},
        }


def _internal_rows(scope: Scope) -> Iterator[dict[str, Any]]:
    """Their standard costs are zero, so that those columns still add up to bills, which may hold the same machines."""
    labels = {f"label{n}": F(LOOKUPS[name]) for n, name in enumerate(TAGGED)}
    about = {"key": F("record__attempt__key"), "simulated": F("record__attempt__run__simulated")}
    about |= {"account": F("record__attempt__offer__account__name"), "provider": F(LOOKUPS["provider"])}
    days: Any = scope.accruals().exclude(internal=None).values("day", "internal", **about, **labels)
    for use in days.order_by("pk").iterator():
        name = f"{CLOUD_NAMES[use['provider']]} (internal{', simulated' * use['simulated']})"
        start, month = midnight(use["day"]), use["day"].replace(day=1)
        tags = {f"skyfare/{label}": use[f"label{n}"] for n, label in enumerate(TAGGED) if use[f"label{n}"]}
        yield {
            **dict.fromkeys(("BilledCost", "EffectiveCost", "ListCost", "ContractedCost"), ZERO),
            **dict.fromkeys(("InvoiceIssuerName", "ProviderName", "PublisherName", "ServiceName"), name),
            "x_InternalCost": use["internal"],
            "BillingAccountId": f"{use['provider']}/{use['account']}",
            "BillingAccountName": f"{name} {use['account']}",
            "BillingCurrency": USD,
            "BillingPeriodStart": midnight(month),
            "BillingPeriodEnd": midnight(next_month(month)),
            "ChargeCategory": "Usage",
            "ChargeDescription": "Owned machines at their internal rate",
            "ChargeFrequency": "Usage-Based",
            "ChargePeriodStart": start,
            "ChargePeriodEnd": start + DAY,
            "PricingQuantity": Decimal(1),
            "PricingUnit": "Days",
            "ResourceId": use["key"],
            "ServiceCategory": "Compute",
            "ServiceSubcategory": "Virtual Machines",
            "Tags": tags | {"skyfare/basis": "internal"},
        }
