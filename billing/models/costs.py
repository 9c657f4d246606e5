from decimal import Decimal

from django.db import models

from core.fields import MoneyField
from jobs.models import Attempt

USD = "USD"  # of every price, and so of all that accrues


class CostStatus(models.TextChoices):
    """In order: a run's status is the earliest among its records."""

    ACCRUING = "accruing"
    AWAITING_BILL = "awaiting-bill"
    PROVISIONAL = "provisional"
    FINAL = "final"
    INTERNAL = "internal"  # it was on owned machines, for which no bill comes


class Accrual(models.Model):
    """Time × the prices in force, in USD."""

    accrued = MoneyField(default=0)
    covered = MoneyField(default=0)  # the part of it that a bill has since replaced
    gpu_seconds = models.FloatField(default=0)
    # Owned machines have these two in place of the three above, so that no sum of a cloud's spend can include them.
    internal = MoneyField(null=True)
    internal_seconds = models.FloatField(default=0)

    class Meta:
        abstract = True

    @property
    def unbilled(self) -> Decimal:
        return self.accrued - self.covered


class CostRecord(Accrual):
    """What one attempt cost: what accrued, and the sums of its charges on current bills."""

    attempt = models.OneToOneField(Attempt, models.PROTECT, related_name="cost")
    status = models.CharField(max_length=14, choices=CostStatus, default=CostStatus.ACCRUING)
    on_demand_per_hour = MoneyField(null=True)  # of a spot attempt's machines, or an owned one's GPUs, at launch
    spot_share = models.FloatField(null=True)  # what on-demand machines would have cost on spot, at launch
    measured_seconds = models.FloatField(default=0)  # GPU-seconds of commands in which the GPUs' use was known
    busy_seconds = models.FloatField(default=0)  # those, weighted by that use
    currency = models.CharField(max_length=8, default=USD)  # of the next three
    billed = MoneyField(null=True)
    effective = MoneyField(null=True)
    spread = MoneyField(default=0)  # the part of `billed` that is a share of shared charges
    allocated = models.BooleanField(default=False)  # shared out from an invoice that names no machine
    # How far `billed` is from `covered`, as a share of it. Only runs with a large one can be flagged.
    deviation = models.FloatField(default=0, db_index=True)

    def __str__(self) -> str:
        return f"{self.attempt.run} attempt {self.attempt.number}"


class DailyAccrual(Accrual):
    """The part of a record that accrued on one UTC day."""

    record = models.ForeignKey(CostRecord, models.CASCADE, related_name="days", db_index=False)
    day = models.DateField(db_index=True)
    saving = MoneyField(default=0)  # against the same machines on demand
    lost = MoneyField(default=0)  # on work that a reclaim threw away, and on starting again
    idle = MoneyField(default=0)  # on GPUs while no command ran, or while one left them idle

    cloud_on_demand = MoneyField(null=True)  # what owned GPUs would have cost in a cloud, if one listed them
    cloud_lowest = MoneyField(null=True)  # the same on any market

    # These five overlap neither each other nor `lost`. See billing.accrual.waste.
    stopped = MoneyField(default=0)
    idle_cluster = MoneyField(default=0)
    startup = MoneyField(default=0)
    idle_running = MoneyField(default=0)
    underused = MoneyField(default=0)
    unused = MoneyField(default=0)  # the part of `underused` that did no work

    class Meta:
        constraints = [models.UniqueConstraint("record", "day", name="one_accrual_per_day")]
