"""What an open month's statement still lacks, or may yet change. The notes name no amount and no account."""

from collections.abc import Iterator, Sequence
from datetime import date
from decimal import Decimal

from django.utils import timezone

from accounts.models import User
from billing.bills.ledger import current_bills
from billing.days import DAY, next_month
from billing.models import Bill
from billing.reports.query import Scope, report
from billing.statements.books import previous_month
from providers.descriptors import owned_providers
from providers.models import CLOUD_NAMES, SANDBOX, CloudAccount

CENT = Decimal("0.01")


def cloud_name(provider: str) -> str:
    return CLOUD_NAMES.get(provider, provider.title())


def unbilled(viewer: User | None, month: date, simulated: bool) -> dict[str, Decimal]:
    """What runs accrued in the month and no bill covers, in USD for each provider."""
    rows = report(Scope(viewer, month, next_month(month) - DAY, simulated=simulated), "provider")
    return {row.key: row.unbilled for row in rows if row.unbilled >= CENT}


def notes(month: date, simulated: bool, bills: Sequence[Bill], accrued: dict[str, Decimal]) -> Iterator[str]:
    """A statement with none is final."""
    actual = [bill for bill in bills if not bill.amortized]
    if next_month(month) > timezone.now().date():
        yield "The month has not ended."
    if not bills and (simulated or not _has_only_owned_machines()):
        yield "No bill has arrived for this month."
    for provider in sorted({bill.provider for bill in actual if not bill.final}):
        through = min(bill.through for bill in actual if bill.provider == provider and not bill.final)
        yield f"The {cloud_name(provider)} bill is provisional. It reaches {through:%Y-%m-%d %H:%M} UTC."
    accounts = {(bill.provider, bill.account) for bill in actual}
    alone = {(bill.provider, bill.account) for bill in bills} - accounts
    for provider in sorted({provider for provider, _ in alone}):
        yield f"{cloud_name(provider)} has only an amortized export, which bills nothing. Import the actual one too."
    before = current_bills().filter(simulated=simulated, period__range=(previous_month(month), month - DAY))
    lacking = {(bill.provider, bill.account) for bill in before if bill.total and not bill.amortized} - accounts - alone
    for provider in sorted({provider for provider, _ in lacking}):
        yield f"An account at {cloud_name(provider)} had a bill the month before, and has none for this month."
    if accrued:
        yield f"Runs on {', '.join(map(cloud_name, sorted(accrued)))} have accrued spend that no bill covers yet."


def _has_only_owned_machines() -> bool:
    connected = set(CloudAccount.objects.exclude(cloud=SANDBOX).values_list("cloud", flat=True))
    return bool(connected) and connected <= set(owned_providers())
