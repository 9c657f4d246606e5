from django.db import models

from accounts.models import Team, User
from core.fields import MoneyField
from jobs.models import Run
from providers.models import CloudAccount


class DailySpend(models.Model):
    """One day's sums for all runs with the same labels. See billing.accrual.rollup."""

    day = models.DateField(db_index=True)
    team = models.ForeignKey(Team, models.CASCADE, related_name="+", db_index=False)
    experiment = models.CharField(max_length=200)
    model_family = models.CharField(max_length=200)
    provider = models.CharField(max_length=10)
    market = models.CharField(max_length=10)
    simulated = models.BooleanField()
    currency = models.CharField(max_length=8, blank=True)  # of the charges; blank on a row of accruals

    accrued = MoneyField(null=True)
    covered = MoneyField(null=True)
    gpu_seconds = models.FloatField(null=True)
    saving = MoneyField(null=True)
    lost = MoneyField(null=True)
    idle = MoneyField(null=True)
    internal = MoneyField(null=True)
    internal_seconds = models.FloatField(null=True)

    # For savings: see billing.accrual.waste.
    stopped = MoneyField(null=True)
    idle_cluster = MoneyField(null=True)
    startup = MoneyField(null=True)
    idle_running = MoneyField(null=True)
    underused = MoneyField(null=True)
    unused = MoneyField(null=True)
    on_demand = MoneyField(null=True)
    spot_saving = MoneyField(null=True)  # on `on_demand`
    unpriced = MoneyField(null=True)  # on demand too, with no spot price to compare with

    billed = MoneyField(null=True)
    effective = MoneyField(null=True)
    credits = MoneyField(null=True)
    spread = MoneyField(null=True)
    allocated = MoneyField(null=True)


class DailyOwnedUse(models.Model):
    """One day's use of one kind of owned GPU, by one user under the same labels. See billing.accrual.owned_use."""

    day = models.DateField(db_index=True)
    team = models.ForeignKey(Team, models.CASCADE, related_name="+", db_index=False)
    user = models.ForeignKey(User, models.CASCADE, related_name="+", db_index=False)
    experiment = models.CharField(max_length=200)
    model_family = models.CharField(max_length=200)
    simulated = models.BooleanField()
    account = models.ForeignKey(CloudAccount, models.CASCADE, related_name="+", db_index=False)
    provider = models.CharField(max_length=10)
    market = models.CharField(max_length=10)
    accelerator = models.CharField(max_length=32)

    internal = MoneyField()
    internal_seconds = models.FloatField()
    priced_seconds = models.FloatField()
    cloud_on_demand = MoneyField()
    cloud_lowest = MoneyField()


class RunCeiling(models.Model):
    """A run cost no more than this in any period, and nothing outside these days. See billing.accrual.ceilings."""

    run = models.OneToOneField(Run, models.CASCADE, primary_key=True, related_name="+")
    most = models.FloatField(db_index=True)  # in millionths of a dollar
    savings = models.FloatField(default=0, db_index=True)  # the same for what it could have saved
    first_day = models.DateField()
    last_day = models.DateField()


class StaleDay(models.Model):
    """Says that a day's sums are out of date. Rows are only added, so that writers never wait for each other."""

    day = models.DateField()
