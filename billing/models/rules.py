"""An admin's settings for bills."""

from decimal import Decimal

from django.core.validators import MinValueValidator, RegexValidator
from django.db import models

from providers.leases import Leased
from providers.models import CLOUD_NAMES, cloud_choices


class BillingSettings(Leased):
    """One row. Its lease is held while imports are read, and its lock while bills are made current."""

    tolerance_percent = models.PositiveSmallIntegerField(
        default=10, help_text="A run is flagged when its bill differs from what accrued by more than this."
    )
    spread_changed_at = models.DateTimeField(null=True, editable=False)  # until every bill has the new rules

    class Meta:
        verbose_name_plural = "billing settings"

    def __str__(self) -> str:
        return "Billing settings"

    @classmethod
    def get(cls) -> "BillingSettings":
        return cls.objects.get_or_create(pk=1)[0]

    @classmethod
    def lock(cls) -> "BillingSettings":
        return cls.objects.select_for_update().get_or_create(pk=1)[0]


class SpreadRule(models.Model):
    """Shares one kind of shared charge among the runs on each bill, in proportion to their effective cost."""

    class Kind(models.TextChoices):
        TAX = "tax"
        CREDIT = "credit"
        DISCOUNT = "discount"
        FEE = "fee", "Fee, such as support"
        COMMITMENT = "commitment"
        ADJUSTMENT = "adjustment"

    class Among(models.TextChoices):
        ALL_USAGE = "all-usage", "All usage: runs take only their share"
        RUNS = "runs", "Runs alone: they take all of it"

    kind = models.CharField(max_length=12, choices=Kind)
    provider = models.CharField(max_length=10, choices=cloud_choices, blank=True, help_text="Empty for every cloud.")
    among = models.CharField(max_length=10, choices=Among, default=Among.ALL_USAGE)

    class Meta:
        constraints = [models.UniqueConstraint("kind", "provider", name="one_rule_per_kind")]

    def __str__(self) -> str:
        return f"Spread {self.kind}" + (f" on {CLOUD_NAMES[self.provider]}" if self.provider else "")


class ExchangeRate(models.Model):
    currency = models.CharField(
        max_length=8, unique=True, validators=[RegexValidator(r"^(?!USD)[A-Z]{2,8}\Z", "Use a code such as EUR.")]
    )
    usd = models.DecimalField(
        "USD for one unit", max_digits=15, decimal_places=9, validators=[MinValueValidator(Decimal("1e-9"))]
    )
    entered_at = models.DateTimeField(auto_now=True)

    def __str__(self) -> str:
        return f"1 {self.currency} = {self.usd.normalize():f} USD"
