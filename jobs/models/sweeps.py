from django.db import models
from django.utils import timezone

from accounts.models import Team, User
from core.fields import MoneyField
from jobs.models.runs import Run


class Sweep(models.Model):
    """Runs that were submitted together, and the limits that they share. An experiment may have several.

    Its runs are `runs`. One that waits for its turn is queued and `held_back`. One that halving stopped is cancelled
    and has a `stopped_at_step`.
    """

    team = models.ForeignKey(Team, models.PROTECT, related_name="sweeps")
    user = models.ForeignKey(User, models.PROTECT, related_name="sweeps")
    experiment = models.CharField(max_length=200)
    simulated = models.BooleanField(default=False)
    created_at = models.DateTimeField(default=timezone.now)
    due_at = models.DateTimeField(null=True, db_index=True)  # None once nothing of it is under way

    max_parallel = models.PositiveIntegerField(null=True)
    max_cost = MoneyField(null=True)  # USD, for all tries of all its runs
    used_up = models.BooleanField(default=False)  # it has reached `max_cost`, which has not been raised since
    quoted_per_hour = MoneyField(default=0)  # the most that a cloud would bill for one of its runs

    metric = models.CharField(max_length=200, blank=True)  # which says what run is best
    maximize = models.BooleanField(default=False)
    halve_from = models.PositiveBigIntegerField(null=True)  # the step of the first rung; None stops no run
    halving_factor = models.PositiveSmallIntegerField(default=2)  # one run in this many passes each rung

    class Meta:
        indexes = [models.Index(fields=["experiment", "team"])]

    def __str__(self) -> str:
        return self.experiment

    @property
    def why_held_back(self) -> str:
        rules = [f"runs {self.max_parallel:,} at a time"] if self.max_parallel else []
        rules += ["starts only as many as its cost limit has room for"] if self.max_cost else []
        return f"Waiting for its turn in its sweep{', which ' * bool(rules)}{' and '.join(rules)}."


class Standing(models.Model):
    """What halving knows of a run. The sweep's lock guards it."""

    run = models.OneToOneField(Run, models.CASCADE, primary_key=True, related_name="standing")
    rungs = models.JSONField(default=list)  # the metric at each rung that it has reached; null where that is unknown
    continued = models.BooleanField(default=False)  # someone overruled its stop, so it is never stopped again
