"""From a run's events to messages, which are retried for about a day."""

import hashlib
import uuid
from datetime import timedelta
from typing import Any

from django.conf import settings
from django.core.mail import send_mail
from django.db.models import F, Q, QuerySet
from django.utils import timezone

from accounts.models import Role, User
from accounts.people import can_email
from accounts.tokens import local_url
from core import sql
from core.fields import unseal
from core.times import iso
from jobs.experiments.lookup import url_of
from jobs.models import Run, State
from notifications import webhooks
from notifications.models import Delivery, Subscription, Topic
from skyfare.dimensions import labels_of
from skyfare.errors import SkyfareError

RETRY_MINUTES = (1, 5, 30, 120, 360, 900)
KEPT = timedelta(days=14)


def subscribers(run: Run, *topics: str) -> list[Subscription]:
    """A member who has left the run's team is not notified."""
    wanting = sql.select(Subscription, "team_id = %s OR (team_id IS NULL AND user_id = %s)", run.team_id, run.user_id)
    if not (found := [each.pk for each in wanting if set(topics) & set(each.events)]):
        return []  # the usual case, which skips the joins below
    allowed = Q(user__is_active=True) & (~Q(user__role=Role.MEMBER) | Q(user__teams=run.team_id))
    return list({each.pk: each for each in Subscription.objects.filter(allowed, pk__in=found)}.values())


def address(path: str) -> str:
    return (settings.PUBLIC_URL or local_url()) + path


def _body(topic: str, run: Run, text: str, **more: Any) -> dict[str, Any]:
    data = {
        **{name: getattr(run, name) for name in ("name", "state", "reason", "exit_code", "simulated")},
        "user": run.user.username,
        **labels_of(run),
        "url": address(run.get_absolute_url()),
        "experiment_url": address(url_of(run.experiment, run.team.name)) if run.experiment else None,
    }
    return {"type": topic, "timestamp": iso(timezone.now()), "text": text, "data": {**data, **more}}


def on_run_changed(run: Run, old: str, **_: Any) -> None:
    topics = [Topic.CHANGED, Topic.ENDED] if run.ended else [Topic.CHANGED]
    for subscription in subscribers(run, *topics):
        if run.sweep_id and subscription.gathers_sweeps and Topic.CHANGED not in subscription.events:
            continue
        topic = [each for each in topics if each in subscription.events][-1]
        text = f"{run} {run.state if run.ended else f'is {run.state}'}: {run.reason}"
        subscription.deliveries.create(key=uuid.uuid4().hex, body=_body(topic, run, text, previous_state=old))


def on_runs_ended(runs: list[Run], old: dict[int, str], **_: Any) -> None:
    owners = {(run.team_id, run.user_id): run for run in runs}
    followed = {owner for owner, run in owners.items() if subscribers(run, Topic.CHANGED, Topic.ENDED)}
    for run in runs:
        if (run.team_id, run.user_id) in followed:
            on_run_changed(run, old[run.pk])


def on_attention_needed(run: Run, text: str, **_: Any) -> None:
    """An owner who has asked for no such message gets it by email, since their work or money is at stake."""
    told = subscribers(run, Topic.ATTENTION)
    if all(each.user_id != run.user_id for each in told):
        told += owner(run)
    for subscription in told:
        body = _body(Topic.ATTENTION, run, f"{run} needs attention: {text}")
        _queue(subscription, run, uuid.uuid4().hex, body, kind=hashlib.sha256(text.encode()).hexdigest()[:16])


def _queue(subscription: Subscription, run: Run, key: str, body: dict[str, Any], kind: str) -> None:
    """A sweep's runs tend to have the same trouble, so the first to have it each day speaks for all of them."""
    if run.sweep_id and subscription.gathers_sweeps:
        key = f"sweep {run.sweep_id} {kind} {timezone.now().date()}"
        body = {**body, "text": f"{body['text']} You are not told today of others in its sweep that have the same."}
    subscription.deliveries.get_or_create(key=key, defaults={"body": body})


def owner(run: Run) -> list[Subscription]:
    """The email address of the run's owner, if they may still see the run."""
    user = run.user
    entitled = user.is_active and (user.role != Role.MEMBER or user.teams.filter(pk=run.team_id).exists())
    return _by_email(user) if entitled else []


def _by_email(user: User) -> list[Subscription]:
    if not can_email():
        return []
    if subscription := user.subscriptions.exclude(email="").first():
        return [subscription]
    return [user.subscriptions.create(email=user.email, events=[Topic.ATTENTION])] if user.email else []


def tell_admins(key: str, text: str) -> None:
    """Of the server's own trouble, where they hear of runs that need attention. Once for each key."""
    data = {"url": address("/status/")}
    body = {"type": "server.needs_attention", "timestamp": iso(timezone.now()), "text": text, "data": data}
    for admin in User.objects.filter(is_active=True, role=Role.ADMIN):
        asked = [each for each in admin.subscriptions.all() if Topic.ATTENTION in each.events]
        for subscription in asked or _by_email(admin):
            subscription.deliveries.get_or_create(key=key, defaults={"body": body})


def notice_long_waits() -> None:
    """Once for each wait."""
    if not Subscription.objects.exists():
        return
    for run in Run.objects.filter(state=State.WAITING).select_related("user", "team").defer("document"):
        since = run.seeking_since or run.queued_at
        minutes = (timezone.now() - since) // timedelta(minutes=1)
        for subscription in subscribers(run, Topic.WAITING):
            if minutes >= subscription.wait_minutes:
                text = f"{run} has waited {minutes} min: {run.reason}"
                body = _body(Topic.WAITING, run, text, waiting_since=iso(since))
                _queue(subscription, run, f"{run.pk} {iso(since)}", body, kind="waiting")


def queue_test(subscription: Subscription) -> Delivery:
    text = "This is a test from Skyfare."
    body: dict[str, Any] = {"type": "test", "timestamp": iso(timezone.now()), "text": text, "data": {}}
    return subscription.deliveries.create(key=uuid.uuid4().hex, body=body)


def due() -> QuerySet[Delivery]:
    return Delivery.objects.filter(due_at__lte=timezone.now(), subscription__user__is_active=True)


def deliver(subscription_id: int) -> None:
    """One receiver's messages, oldest first. After a failure the rest wait, so a dead receiver holds up no other."""
    pending = due().filter(subscription=subscription_id)
    for delivery in pending.select_related("subscription").order_by("pk")[:100]:
        wait = timedelta(minutes=RETRY_MINUTES[min(delivery.tries, len(RETRY_MINUTES) - 1)])
        row = Delivery.objects.filter(pk=delivery.pk)
        # The next try is scheduled before sending, so a crash here loses nothing and two workers do not both send it.
        if not row.filter(due_at=delivery.due_at).update(due_at=timezone.now() + wait, tries=F("tries") + 1):
            return
        try:
            _send(delivery)
        except (webhooks.Undelivered, SkyfareError) as error:
            row.update(problem=str(error), **({"due_at": None} if delivery.tries >= len(RETRY_MINUTES) else {}))
            pending.update(due_at=timezone.now() + timedelta(minutes=RETRY_MINUTES[0]))
            return
        row.update(due_at=None, delivered_at=timezone.now(), problem="")


def _send(delivery: Delivery) -> None:
    subscription, body = delivery.subscription, delivery.body
    if subscription.email:
        subject = " ".join(f"Skyfare: {body['text'].partition(': ')[0]}".split())
        text = f"{body['text']}\n\n{body['data'].get('url', '')}\n"
        text += f"Its experiment: {url}\n" if (url := body["data"].get("experiment_url")) else ""
        try:
            send_mail(subject, text, None, [subscription.email])
        except OSError as error:
            raise webhooks.Undelivered(f"The mail server did not take it ({type(error).__name__}).") from None
        return
    hook = unseal(subscription.webhook)
    webhooks.post(hook["url"], body, hook["secret"], str(delivery.message_id))


def forget_old() -> None:
    Delivery.objects.filter(created_at__lt=timezone.now() - KEPT).delete()
