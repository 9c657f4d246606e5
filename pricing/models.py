from datetime import datetime
from typing import Any

from django.db import models
from django.utils import timezone

from core import sql
from core.fields import MoneyField
from providers.base import Listing
from providers.descriptors import owned_providers
from providers.models import CloudAccount

SPOT, ON_DEMAND = "spot", "on-demand"


class Sighting(models.Model):
    """When a set of offers was last seen. They share it, so that a poll need not write every unchanged price."""

    account = models.ForeignKey(CloudAccount, models.CASCADE)
    seen_at = models.DateTimeField()


@sql.relations
class Offer(models.Model):
    """An instance type in a zone on a market. Prices are in USD for one machine."""

    account = models.ForeignKey(CloudAccount, models.CASCADE, related_name="offers")
    sighting = models.ForeignKey(Sighting, models.RESTRICT, related_name="offers")
    listed = models.BooleanField(default=True)  # a withdrawn offer stays for the attempts that used it
    provider = models.CharField(max_length=10)
    region = models.CharField(max_length=64)
    zone = models.CharField(max_length=64)
    instance_type = models.CharField(max_length=64)
    market = models.CharField(max_length=10)
    price_per_hour = MoneyField()
    accelerator = models.CharField(max_length=32, blank=True)
    count = models.PositiveSmallIntegerField(default=0)
    cpus = models.FloatField(default=0)  # 0 where the market does not say, as is memory
    memory_gb = models.FloatField(default=0)
    disk_price_per_gb_month = MoneyField(default=0)
    address_price_per_hour = MoneyField(default=0)
    max_disk_gb = models.PositiveIntegerField(null=True)
    family = models.CharField(max_length=100, blank=True)
    available = models.PositiveIntegerField(null=True)
    zone_id = models.CharField(max_length=64, blank=True, default="")
    reserved = models.PositiveIntegerField(default=0)  # machines that one capacity reservation has room for
    # What the cloud reports about risk: see providers.base.Signal.
    obtainability = models.FloatField(null=True)
    reclaims_per_hour = models.FloatField(null=True)
    blocked = models.TextField(blank=True)

    seen_at: datetime  # its sighting's, on the rows of pricing.offers.current

    class Meta:
        constraints = [
            models.UniqueConstraint("account", "provider", "zone", "instance_type", "market", name="one_offer")
        ]
        indexes = [models.Index(fields=["accelerator", "count"])]

    def __str__(self) -> str:
        return f"{self.provider} {self.instance_type} ({self.terms}) in {self.zone}"

    @property
    def owned(self) -> bool:
        """Then its price is an internal rate."""
        return self.provider in owned_providers()

    @property
    def terms(self) -> str:
        return "owned" if self.owned else self.market

    def listing(self) -> Listing:
        return Listing(**{name: getattr(self, name) for name in Listing.__dataclass_fields__})


class PriceChange(models.Model):
    """An offer's price from this time until its next change."""

    offer = models.ForeignKey(Offer, models.CASCADE, related_name="history", db_index=False)
    at = models.DateTimeField()
    price_per_hour = MoneyField()

    class Meta:
        indexes = [models.Index(fields=["offer", "at"])]


class DailyCapacity(models.Model):
    """How much GPU time an account's owned machines had on one UTC day, used or not. See pricing.capacity."""

    account = models.ForeignKey(CloudAccount, models.CASCADE, related_name="+", db_index=False)
    accelerator = models.CharField(max_length=32)
    day = models.DateField()
    simulated = models.BooleanField(default=False)  # they were lent to the sandbox
    gpu_seconds = models.FloatField(default=0)

    class Meta:
        constraints = [
            models.UniqueConstraint("account", "accelerator", "day", "simulated", name="one_capacity_per_day")
        ]


class CoolDown(models.Model):
    """Offers that are skipped for a while because their cloud refused them. A blank field stands for any value."""

    account = models.ForeignKey(CloudAccount, models.CASCADE)
    offer = models.ForeignKey(Offer, models.CASCADE, null=True)
    provider = models.CharField(max_length=10, blank=True, default="")
    region = models.CharField(max_length=64, blank=True)
    market = models.CharField(max_length=10, blank=True)
    family = models.CharField(max_length=100, blank=True)
    quota = models.CharField(max_length=10, blank=True, default="")  # the unit, if it was a quota that refused
    size = models.FloatField(default=0)  # smaller launches stay open: in that unit, or else in machines
    passing = models.BooleanField(default=False)  # machines of ours that were leaving filled the quota
    until = models.DateTimeField(db_index=True)
    reason = models.TextField()

    class Meta:
        db_table = "pricing_bench"
        verbose_name = "cool-down"

    def __str__(self) -> str:
        return self.reason


class Evidence(models.Model):
    """What our own launches have shown about a spot offer."""

    offer = models.OneToOneField(Offer, models.CASCADE, primary_key=True, related_name="evidence")
    record = models.JSONField(default=dict)  # the fields of pricing.router.Record


class Latency(models.Model):
    """The time to a bucket's first byte, as agents in a zone have measured it."""

    provider = models.CharField(max_length=10)
    zone = models.CharField(max_length=64)
    bucket_cloud = models.CharField(max_length=10)
    bucket_region = models.CharField(max_length=64)
    milliseconds = models.FloatField()

    class Meta:
        constraints = [models.UniqueConstraint("bucket_cloud", "bucket_region", "provider", "zone", name="one_latency")]


class Quote(models.Model):
    """The router's ranked offers for a task, with its reasons. Never changed."""

    created_at = models.DateTimeField(default=timezone.now, db_index=True)
    action = models.CharField(max_length=10)
    reason = models.TextField()
    simulated = models.BooleanField()
    candidates = models.JSONField()
    notes = models.JSONField(default=list)

    def save(self, *args: Any, **kwargs: Any) -> None:
        if self.pk is not None:
            raise TypeError("A stored quote is never changed")
        super().save(*args, **kwargs)
