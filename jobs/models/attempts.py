from datetime import datetime
from decimal import Decimal
from typing import cast

from django.db import models
from django.utils import timezone

from core import sql
from core.fields import MoneyField
from jobs.models.runs import Run
from pricing.models import Offer, Quote
from providers.base import Group, Market
from providers.leases import Leased
from providers.models import CLOUD_NAMES, CloudAccount


class LaunchState(models.TextChoices):
    """What the cloud has been asked, and what it answered."""

    NEW = "new"
    CALLED = "called"  # machines may exist; the cloud is never asked again
    GRANTED = "granted"
    NOTHING = "nothing"  # no machine was made


class Phase(models.TextChoices):
    """What we want of the machines."""

    LIVE = "live"
    STANDBY = "standby"  # for a move: they get the job once they are granted
    PROBE = "probe"  # only to learn whether they are granted
    DRAINING = "draining"  # on notice: the job is saving, and may still commit
    KEPT = "kept"  # its job has failed, and its machines stay a while for debugging
    RELEASED = "released"  # superseded: it commits nothing more, and is terminated until the cloud confirms


WANTED = (Phase.LIVE, Phase.STANDBY, Phase.PROBE)


class Power(models.TextChoices):
    """Only a cluster's machines are ever anything but on."""

    ON = "on"
    STOPPING = "stopping"
    STOPPED = "stopped"
    STARTING = "starting"


class EndReason(models.TextChoices):
    SUCCEEDED = "succeeded"
    FAILED = "failed"
    CANCELLED = "cancelled"
    RECLAIMED = "reclaimed"
    LOST = "lost"  # it vanished or never connected, and its cloud does not call that a reclaim
    MOVED = "moved"
    PROBED = "probed"
    DOWN = "down"  # its cluster was taken down
    LIMIT = "limit"
    REFUSED = "refused"  # the launch got no machine


@sql.relations
class Attempt(Leased):
    """One placement of a run on one offer. Its lease is held while its cloud is called."""

    run = models.ForeignKey(Run, models.CASCADE, related_name="attempts")
    number = models.PositiveIntegerField(null=True)  # from 1, given once it has machines
    key = models.CharField(max_length=40, unique=True)  # its tag in the cloud, and the launch's idempotency key
    token_digest = models.CharField(max_length=64, null=True, unique=True, editable=False)
    quote = models.ForeignKey(Quote, models.SET_NULL, null=True, related_name="+")
    offer = models.ForeignKey(Offer, models.PROTECT, related_name="attempts")
    candidate = models.PositiveSmallIntegerField(default=0)  # which of the task's alternatives the offer answers
    num_nodes = models.PositiveIntegerField(default=1)
    price_per_hour = MoneyField()  # all nodes, at launch
    extras_per_hour = MoneyField(default=0)  # all disks and addresses
    reserved = models.BooleanField(default=False)  # it was placed for a capacity reservation
    price_seen_at = models.DateTimeField()

    launch = models.CharField(max_length=10, choices=LaunchState, default=LaunchState.NEW)
    phase = models.CharField(max_length=10, choices=Phase, default=Phase.LIVE)
    power = models.CharField(max_length=10, choices=Power, default=Power.ON)
    end_reason = models.CharField(max_length=10, choices=EndReason, blank=True)
    detail = models.TextField(blank=True)
    created_at = models.DateTimeField(default=timezone.now)
    called_at = models.DateTimeField(null=True)
    unsure_since = models.DateTimeField(null=True)  # when we found that the launch's outcome was unknown
    started_at = models.DateTimeField(null=True)  # when the machines began to cost
    running_at = models.DateTimeField(null=True)  # when the job's `run` began
    drain_until = models.DateTimeField(null=True)
    kept_until = models.DateTimeField(null=True)
    released_at = models.DateTimeField(null=True)
    ended_at = models.DateTimeField(null=True)  # when the cloud confirmed that nothing is left
    checked_at = models.DateTimeField(null=True)  # when we last asked the cloud about the machines and it answered
    machines_gone = models.PositiveIntegerField(default=0)
    sighted = models.BooleanField(default=False)  # the cloud has listed all of its machines, so its listing is complete
    silent_since = models.DateTimeField(null=True)
    rests_until = models.DateTimeField(null=True)  # after an unexplained refusal, its run leaves the offer alone
    due_at = models.DateTimeField(null=True, db_index=True)  # when its cloud should be called next

    restored = models.ForeignKey("jobs.Checkpoint", models.SET_NULL, null=True, related_name="+")
    restored_workdir = models.ForeignKey("jobs.Checkpoint", models.SET_NULL, null=True, related_name="+")
    accrued = MoneyField(default=0)
    accrued_until = models.DateTimeField(null=True)
    unbilled_nodes = models.PositiveIntegerField(default=0)  # last seen in a state that their cloud does not charge for
    unbilled_until = models.DateTimeField(null=True)  # how long that is believed, if they may start unseen

    RESTORED = {"checkpoint": "restored", "workdir": "restored_workdir"}  # the field for each folder

    class Meta:
        ordering = ["pk"]
        constraints = [
            models.UniqueConstraint("run", "number", name="one_attempt_per_number"),
            models.UniqueConstraint("run", condition=models.Q(phase="live"), name="one_live_attempt"),
        ]
        indexes = [
            models.Index(fields=["offer", "created_at"], condition=models.Q(ended_at=None), name="open_attempts")
        ]

    def __str__(self) -> str:
        return self.key

    @property
    def group(self) -> Group:
        return Group(self.key, self.offer.region, self.offer.zone, self.num_nodes, cast(Market, self.offer.market))

    @property
    def place(self) -> str:
        return f"{CLOUD_NAMES.get(self.offer.provider, self.offer.provider)} {self.offer.zone}"

    @property
    def resumed_from(self) -> str:
        """In words. It is empty for an attempt that started from nothing."""
        return " and ".join(str(each) for each in (self.restored, self.restored_workdir and "its kept workdir") if each)

    @property
    def gpus(self) -> int:
        return 0 if self.is_off and not self.ended_at else self.offer.count * self.num_nodes

    @property
    def is_probe(self) -> bool:
        return self.phase == Phase.PROBE or self.end_reason == EndReason.PROBED

    @property
    def is_off(self) -> bool:
        """Then only its disks cost money."""
        return self.power in (Power.STOPPED, Power.STARTING)

    def hours(self, now: datetime) -> Decimal:
        seconds = ((self.ended_at or now) - self.started_at).total_seconds() if self.started_at else 0
        return Decimal(str(seconds)) / 3600


class Node(models.Model):
    """One machine of an attempt. The row is there before the cloud is called; an agent claims it when it registers."""

    attempt = models.ForeignKey(Attempt, models.CASCADE, related_name="nodes", db_index=False)
    rank = models.PositiveIntegerField()
    agent_id = models.CharField(max_length=64, blank=True)
    address = models.CharField(max_length=64, blank=True)
    login = models.CharField(max_length=64, blank=True)  # the user that its jobs run as
    silent_at = models.DateTimeField(null=True, db_index=True)  # when its next heartbeat will be overdue
    idle_since = models.DateTimeField(null=True)  # a cluster's GPUs and CPUs; None if its agent cannot tell
    idle_seen_at = models.DateTimeField(null=True)  # when it last said so

    class Meta:
        ordering = ["rank"]
        constraints = [models.UniqueConstraint("attempt", "rank", name="one_node_per_rank")]


class Resource(models.Model):
    """A machine, disk or address of an attempt, under the id that its bill will use."""

    attempt = models.ForeignKey(Attempt, models.CASCADE, related_name="resources", db_index=False)
    kind = models.CharField(max_length=10)
    cloud_id = models.CharField(max_length=500, db_index=True)

    class Meta:
        constraints = [models.UniqueConstraint("attempt", "cloud_id", name="one_resource")]


class Stray(models.Model):
    """Something tagged that the sweeper found and would not touch. An admin decides."""

    account = models.ForeignKey(CloudAccount, models.CASCADE)
    installation = models.CharField(max_length=64)
    ours = models.BooleanField(help_text="It has this installation's tag and no row, as after restoring a backup.")
    key = models.CharField(max_length=100)
    region = models.CharField(max_length=64)
    zone = models.CharField(max_length=64)
    kind = models.CharField(max_length=10)
    cloud_id = models.CharField(max_length=500)
    first_seen_at = models.DateTimeField(default=timezone.now)
    condemned = models.BooleanField(default=False, help_text="An admin has asked for its removal.")

    class Meta:
        verbose_name = "held resource"
        constraints = [models.UniqueConstraint("account", "cloud_id", name="one_stray")]

    def __str__(self) -> str:
        return f"{self.kind} {self.cloud_id}"
