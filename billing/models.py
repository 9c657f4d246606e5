from decimal import Decimal

from django.db import models
from django.utils import timezone

from accounts.fields import MoneyField
from jobs.models import Attempt


class CostStatus(models.TextChoices):
    """In order: a run's status is the earliest among its records."""

    ACCRUING = "accruing"
    AWAITING_BILL = "awaiting-bill"
    PROVISIONAL = "provisional"
    FINAL = "final"


class CostRecord(models.Model):
    """What one attempt cost. `accrued` is time × the prices in force, and `billed` is the provider's own figure."""

    attempt = models.OneToOneField(Attempt, models.PROTECT, related_name="cost")
    status = models.CharField(max_length=14, choices=CostStatus, default=CostStatus.ACCRUING)
    currency = models.CharField(max_length=3, default="USD")
    accrued = MoneyField(default=0)
    billed = MoneyField(null=True)
    gpu_seconds = models.FloatField(default=0)

    def __str__(self) -> str:
        return f"{self.attempt.run} attempt {self.attempt.number}"

    @property
    def hours(self) -> Decimal:
        return self.attempt.hours(timezone.now())


class DailyAccrual(models.Model):
    """The part of a record that accrued on one UTC day."""

    record = models.ForeignKey(CostRecord, models.CASCADE, related_name="days", db_index=False)
    day = models.DateField(db_index=True)
    accrued = MoneyField(default=0)
    gpu_seconds = models.FloatField(default=0)

    class Meta:
        constraints = [models.UniqueConstraint("record", "day", name="one_accrual_per_day")]
