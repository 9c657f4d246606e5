"""Whose each bill is, and what was said of the months that are closed. See billing.statements."""

from django.db import models
from django.utils import timezone

from accounts.models import User
from billing.models.bills import Bill
from billing.models.outside import Labelled
from core.fields import MoneyField


class Parts(Labelled):
    """What was billed for one set of labels. With no label at all, it is what nobody owns."""

    runs = MoneyField(default=0)
    outside_gpu = MoneyField(default=0)
    outside_other = MoneyField(default=0)
    tax = MoneyField(default=0)
    credits = MoneyField(default=0)
    commitments = MoneyField(default=0)
    storage = MoneyField(default=0)
    fees = MoneyField(default=0)

    class Meta:
        abstract = True


class Share(Parts):
    bill = models.ForeignKey(Bill, models.CASCADE, related_name="shares")


class ClosedMonth(models.Model):
    month = models.DateField()  # its first day
    simulated = models.BooleanField()
    closed_at = models.DateTimeField(default=timezone.now)
    closed_by = models.CharField(max_length=150)
    billed = models.JSONField()  # exact totals by month and currency; those of earlier months are adjustments
    bills = models.JSONField()  # these two as the statement gave them
    notes = models.JSONField()
    internal = models.JSONField(default=list)  # the lines of billing.statements.internal

    class Meta:
        constraints = [models.UniqueConstraint("month", "simulated", name="closed_once")]

    def __str__(self) -> str:
        return f"{self.month:%Y-%m}" + " (simulated)" * self.simulated


class Entry(Parts):
    """A line of a closed statement."""

    closed = models.ForeignKey(ClosedMonth, models.CASCADE, related_name="entries")
    month = models.DateField()  # of the bills. If it is earlier than the statement's, this is an adjustment
    currency = models.CharField(max_length=8)


class StatementMail(models.Model):
    """A user's wish to be mailed each month's statement."""

    user = models.OneToOneField(User, models.CASCADE, related_name="+")
    by = models.CharField(max_length=20)
    sent = models.CharField(max_length=20, blank=True)  # the last month sent, and whether it was closed
    problem = models.TextField(blank=True)
