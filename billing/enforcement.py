"""Watches budgets: raises alerts, delivers them, and stops runs where a budget says so."""

import logging
from collections.abc import Iterator
from datetime import timedelta
from decimal import Decimal

import requests
from django.conf import settings
from django.core.mail import send_mail
from django.utils import timezone

from accounts.fields import unseal
from billing import budgets
from billing.budgets import Standing
from billing.models import Alert, Budget
from jobs.clusters import power
from jobs.models import ENDED, EndReason, Kind, Phase, State
from jobs.reconciler.ending import SAVE_SECONDS, finish
from jobs.reconciler.scheduling import wake
from jobs.states import locked
from providers.registry import why_unstoppable
from skyfare.errors import SkyfareError

NEARLY = Decimal("0.8")
RETRY_AFTER = timedelta(minutes=5)
GIVE_UP_AFTER = timedelta(days=1)
log = logging.getLogger(__name__)


def watch() -> None:
    for budget in Budget.objects.select_related("team"):
        for simulated in (False, True):
            if budgets.runs_under(budget, simulated).exists():
                now = budgets.standing(budget, simulated)
                if budget.action == Budget.Action.STOP:
                    _stop_runs(now)
                _raise_alerts(now)


def _stop_runs(now: Standing) -> None:
    budget = now.budget
    if now.exhausted:
        reason = f"{now.subject} is used up: ${now.spent:,.2f} of this month's ${budget.monthly:,.2f} is spent."
        runs = budgets.runs_under(budget, now.simulated).exclude(state__in=[*ENDED, State.WAITING])
        for pk in runs.filter(attempts__ended_at=None, attempts__isnull=False).values_list("pk", flat=True).distinct():
            _stop(pk, reason)
    elif now.too_fast and budget.hourly is not None:
        burn = Decimal(0)
        for attempt in budgets.live_attempts(budget, now.simulated):  # the oldest keep their place
            if burn + budgets.hourly_cost(attempt) > budget.hourly:
                _stop(
                    attempt.run_id,
                    f"{now.subject} allows ${budget.hourly:,.2f}/hr, and ${now.burn:,.2f}/hr was in use.",
                )
            else:
                burn += budgets.hourly_cost(attempt)


def _stop(run_id: int, reason: str) -> None:
    with locked(run_id) as run:
        if run.ended or run.state in (State.STOPPING, State.STOPPED):
            return
        live = run.attempts.filter(phase=Phase.LIVE).first()
        if run.kind == Kind.CLUSTER and live and not why_unstoppable(live.offer.provider, live.offer.market):
            if run.state in (State.IDLE, State.RUNNING):  # its disks are someone's work, so it is only switched off
                power.begin_stop(run, f"Stopping. {reason}")
                wake(run)
        else:
            reason = f"Stopped. {reason} Once there is room, `skyfare retry {run}` goes on from its last checkpoint."
            finish(run, State.FAILED, reason, why=EndReason.LIMIT, grace=SAVE_SECONDS)


def _news(now: Standing) -> Iterator[tuple[str, str]]:
    """Keys hold the limit, so that a budget that has been raised alerts afresh."""
    monthly, hourly, today = now.budget.monthly, now.budget.hourly, timezone.now()
    if monthly is not None and now.spent:
        month = f"{today:%Y-%m} {monthly:.2f}"
        spent = f"${now.spent:,.2f} of ${monthly:,.2f} (${now.billed:,.2f} billed, ${now.unbilled:,.2f} accrued)"
        if now.exhausted:
            yield f"used {month}", f"{now.subject} is used up: {spent}."
        elif now.spent >= monthly * NEARLY:
            yield f"nearly {month}", f"{now.subject} is {now.spent / monthly:.0%} used: {spent}."
        elif now.forecast > monthly:
            yield f"forecast {month}", f"{now.subject} is heading for ${now.forecast:,.2f} this month: so far {spent}."
    if now.too_fast:
        text = f"{now.subject} allows ${hourly:,.2f}/hr, and ${now.burn:,.2f}/hr is in use."
        yield f"burn {today:%Y-%m-%d} {hourly:.2f}", text


def _raise_alerts(now: Standing) -> None:
    channels = [name for name, wanted in (("email", now.budget.emails), ("webhook", now.budget.webhook)) if wanted]
    for key, text in _news(now):
        fields = {"text": text, "pending": channels, "due_at": timezone.now() if channels else None}
        now.budget.alerts.get_or_create(key=key + " simulated" * now.simulated, defaults=fields)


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
    text = alert.text + (f" {settings.PUBLIC_URL}/spend/" if settings.PUBLIC_URL else "")
    try:
        if channel == "email":
            if not settings.EMAIL_HOST:
                return "No mail server is set. Put one in SKYFARE_SMTP_URL."
            send_mail(" ".join(f"Skyfare budget: {budget}".split()), text, None, budget.recipients)
        elif budget.webhook:
            escaped = text.replace("&", "&amp;").replace("<", "&lt;").replace(">", "&gt;")  # Slack's markup
            reply = requests.post(unseal(budget.webhook), json={"text": escaped}, timeout=10, allow_redirects=False)
            if reply.status_code >= 300:
                return f"The webhook answered HTTP {reply.status_code}."
    except (OSError, ValueError, SkyfareError) as error:
        return f"The {channel} could not be sent ({type(error).__name__})."
    return ""
