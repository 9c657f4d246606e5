import uuid

from django.db import models
from django.utils import timezone

from accounts.models import Team, User
from core.fields import SealedField


class Topic(models.TextChoices):
    ENDED = "run.ended", "A run ends"
    EXPERIMENT = "experiment.ended", "All of an experiment or a sweep has ended"
    WAITING = "run.waiting_long", "A run has waited long"
    ATTENTION = "run.needs_attention", "A run needs attention"
    CHANGED = "run.state_changed", "Any change of state"


class Subscription(models.Model):
    """One email address or one webhook."""

    user = models.ForeignKey(User, models.CASCADE, related_name="subscriptions")
    team = models.ForeignKey(Team, models.CASCADE, null=True, related_name="+")  # None: the user's own runs
    events = models.JSONField()  # of Topic
    wait_minutes = models.PositiveIntegerField(default=30)
    email = models.EmailField(blank=True)
    webhook = SealedField()  # its `url`, which often is a credential, and the `secret` that signs
    host = models.CharField(max_length=255, blank=True)  # the part of the URL that may be shown

    def __str__(self) -> str:
        return self.email or self.host

    @property
    def gathers_sweeps(self) -> bool:
        """Whether it hears of a sweep once, and not of each of its runs."""
        return bool(self.email) or Topic.EXPERIMENT in self.events


class Delivery(models.Model):
    """Written in the transaction of the change that it tells of, and kept until it is delivered or given up."""

    subscription = models.ForeignKey(Subscription, models.CASCADE, related_name="deliveries", db_index=False)
    key = models.CharField(max_length=100)  # so that one event makes one message
    message_id = models.UUIDField(default=uuid.uuid4)
    body = models.JSONField()
    created_at = models.DateTimeField(default=timezone.now, db_index=True)
    due_at = models.DateTimeField(null=True, default=timezone.now, db_index=True)
    tries = models.PositiveSmallIntegerField(default=0)
    delivered_at = models.DateTimeField(null=True)
    problem = models.TextField(blank=True)

    class Meta:
        constraints = [models.UniqueConstraint("subscription", "key", name="one_delivery")]


class ExperimentMark(models.Model):
    """A job of this experiment has ended, and it may have been the last. See notifications.experiments."""

    # With no constraint, inserting one takes no lock on the team.
    team = models.ForeignKey(Team, models.CASCADE, related_name="+", db_constraint=False)
    experiment = models.CharField(max_length=200)
    at = models.DateTimeField()
