"""Budget alerts, and their delivery by email and webhook."""

import logging
from collections.abc import Iterator
from datetime import timedelta
from decimal import Decimal

from django.conf import settings
from django.core.mail import send_mail
from django.utils import timezone

from accounts.people import can_email
from billing.budgets.status import BudgetStatus
from billing.models import Alert
from core.fields import unseal
from jobs.experiments.lookup import url_of
from notifications import webhooks
from skyfare.display import money, rounded_parts
from skyfare.errors import SkyfareError

NEARLY = Decimal("0.8")
RETRY_AFTER = timedelta(minutes=5)
GIVE_UP_AFTER = timedelta(days=1)
log = logging.getLogger(__name__)


def _due_alerts(usage: BudgetStatus) -> Iterator[tuple[str, str]]:
    """Each alert's key and text. The key includes the limit, so that a raised budget alerts again."""
    monthly, hourly, today = usage.budget.monthly, usage.budget.hourly, timezone.now()
    if monthly is not None and usage.spent:
        month = f"{today:%Y-%m} {monthly:.2f}"
        billed, accrued = rounded_parts([usage.billed, usage.unbilled])
        allocated = f" including {money(usage.allocated)} allocated from invoices" if usage.allocated else ""
        parts = f"{money(billed)} billed{allocated}, {money(accrued)} accrued"
        for currency, amount in usage.unconverted.items():
            parts += f", standing in for {money(amount, currency)} with no rate"
        spent = f"{money(usage.spent)} of {money(monthly)} ({parts})"
        if usage.exhausted:
            yield f"used {month}", f"{usage.subject} is used up: {spent}."
        elif usage.spent >= monthly * NEARLY:
            yield f"nearly {month}", f"{usage.subject} is {usage.spent / monthly:.0%} used: {spent}."
        elif usage.heading_over:
            forecast = money(usage.forecast)
            yield f"forecast {month}", f"{usage.subject} is heading for {forecast} this month: so far {spent}."
    if usage.over_hourly:
        yield f"burn {today:%Y-%m-%d} {hourly:.2f}", usage.over_hourly_message


def raise_for(usage: BudgetStatus) -> None:
    channels = [name for name, wanted in (("email", usage.budget.emails), ("webhook", usage.budget.webhook)) if wanted]
    for key, text in _due_alerts(usage):
        fields = {"text": text, "pending": channels, "due_at": timezone.now() if channels else None}
        usage.budget.alerts.get_or_create(key=key + " simulated" * usage.simulated, defaults=fields)


def deliver() -> None:
    """A channel that fails is tried again every few minutes for a day."""
    now = timezone.now()
    for alert in Alert.objects.filter(due_at__lte=now).select_related("budget").order_by("pk"):
        if not Alert.objects.filter(pk=alert.pk, due_at=alert.due_at).update(due_at=timezone.now() + RETRY_AFTER):
            continue  # another worker has it
        problems = {channel: problem for channel in alert.pending if (problem := _send(alert, channel))}
        done = {"due_at": None} if not problems or now - alert.at > GIVE_UP_AFTER else {}
        Alert.objects.filter(pk=alert.pk).update(pending=list(problems), problem=" ".join(problems.values()), **done)
        for problem in problems.values():
            log.warning("An alert for %s was not delivered. %s", alert.budget, problem)


def _send(alert: Alert, channel: str) -> str:
    """Returns what went wrong, without the webhook's URL."""
    budget = alert.budget
    page = url_of(budget.experiment, budget.team.name if budget.team else None) if budget.experiment else "/spend/"
    text = alert.text + (f" {settings.PUBLIC_URL}{page}" if settings.PUBLIC_URL else "")
    try:
        if channel == "email":
            if not can_email():
                return "No mail server is set. Put one in SKYFARE_SMTP_URL."
            send_mail(" ".join(f"Skyfare budget: {budget}".split()), text, None, budget.recipients)
        elif budget.webhook:
            webhooks.post(unseal(budget.webhook), {"text": text})
    except (webhooks.Undelivered, SkyfareError) as error:
        return str(error)
    except (OSError, ValueError) as error:
        return f"The {channel} could not be sent ({type(error).__name__})."
    return ""
