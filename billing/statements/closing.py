"""Closing a month writes its statement down. What changes in it afterwards is an adjustment in the next open month."""

from datetime import date

from django.db import transaction
from django.utils import timezone

from accounts.access import found, require_admin
from accounts.models import User, audit
from billing.days import next_month
from billing.models import BillingSettings, ClosedMonth, Entry
from billing.statements import books, gaps, internal, report
from core.money import exact_text
from skyfare.errors import Refused


def close(user: User, month: date, simulated: bool) -> None:
    require_admin(user, "close a month")
    if next_month(month) > timezone.now().date():
        raise Refused(f"{month:%Y-%m} has not ended. It can be closed from {next_month(month)}, by UTC.")
    books.book(month, simulated)  # any summing is done before the lock is taken
    with transaction.atomic():
        BillingSettings.lock()
        book = books.book(month, simulated)
        if book.closed:
            raise Refused(f"{month:%Y-%m} is closed already.")
        charged = internal.lines(month, simulated)
        if not (book.billed or book.parts or charged):
            raise Refused(f"{month:%Y-%m} has no bill, so there is nothing to close. Import its bills first.")
        closed = ClosedMonth.objects.create(
            month=month,
            simulated=simulated,
            closed_by=user.username,
            billed=[[str(of), currency, exact_text(amount)] for (of, currency), amount in book.billed.items()],
            bills=report.bills_json(book.bills),
            internal=internal.to_write(charged),
            notes=list(gaps.notes(month, simulated, book.bills, gaps.unbilled(None, month, simulated))),
        )
        entries = [
            Entry(closed=closed, month=of, currency=currency, **labels._asdict(), **parts)
            for (of, currency, labels), parts in book.parts.items()
        ]
        Entry.objects.bulk_create(entries, 500)
        audit(user, "month.close", closed, billed=closed.billed)


@transaction.atomic
def reopen(user: User, month: date, simulated: bool) -> None:
    require_admin(user, "reopen a month")
    BillingSettings.lock()
    closings = ClosedMonth.objects.filter(simulated=simulated)
    closed = found(closings.filter(month=month), f"{month:%Y-%m} is not closed.")
    for later in closings.filter(month__gt=month).order_by("-month"):
        if later.entries.filter(month=month).exists() or any(
            of == str(month) for of, *_ in later.billed + later.internal
        ):
            raise Refused(f"{later} was closed with adjustments to {month:%Y-%m}. Reopen {later} first.")
    audit(user, "month.reopen", closed, billed=closed.billed)
    closed.delete()
