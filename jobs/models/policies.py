from datetime import timedelta
from decimal import Decimal
from typing import Any, cast

from django.core.exceptions import ValidationError
from django.core.validators import MaxValueValidator, MinValueValidator
from django.db import models

from accounts.models import Team
from pricing import router
from pricing.models import Offer
from pricing.router.deadlines import PROBE_CAP
from providers.descriptors import describe
from skyfare.spec.base import did_you_mean
from skyfare.spec.resources import CLOUDS


class FallbackPolicy(models.Model):
    """What a run does when no spot offer fits, or its owned machines are full. An edit applies at once."""

    class Mode(models.TextChoices):
        FAIL_FAST = "fail-fast", "Fail fast"
        WAIT_FOR_SPOT = "wait-for-spot", "Wait for spot"
        AUTO_UPGRADE = "auto-upgrade", "Auto-upgrade to on-demand"

    name = models.SlugField(unique=True, help_text="What a task names under `fallback`.")
    mode = models.CharField(max_length=20, choices=Mode, help_text="What a run does when no spot offer fits.")
    wait_minutes = models.PositiveIntegerField(
        default=0,
        validators=[MaxValueValidator(366 * 24 * 60)],
        help_text="How long to wait for spot before upgrading or failing.",
    )
    max_reclaims = models.PositiveSmallIntegerField(
        "maximum reclaims",
        null=True,
        blank=True,
        help_text="At one more, the run gives up spot: it upgrades if it may, and fails if not. Empty means no limit.",
    )
    max_premium = models.DecimalField(
        "highest on-demand premium",
        max_digits=5,
        decimal_places=2,
        null=True,
        blank=True,
        validators=[MinValueValidator(Decimal(1), "This is a multiple of the spot price, so it is 1 or more.")],
        help_text="2.5 pays up to 2.5 times the cheapest listed spot price, even for a deadline. Empty pays any price.",
    )
    upgrade_for_deadline = models.BooleanField(
        "upgrade for a deadline", default=True, help_text="In any mode, buy on-demand when a run's deadline needs it."
    )
    clouds = models.JSONField("allowed clouds", default=list, blank=True, help_text="None allows all.")
    regions = models.TextField(
        "allowed regions", blank=True, help_text="Such as us-east-1, us-central1, eastus. Empty allows all."
    )
    return_to_spot = models.BooleanField(
        default=True, help_text="Move an upgraded run back to spot, by checkpoint, once that repays the move."
    )
    move_to_save = models.BooleanField(
        "move to save money",
        default=True,
        help_text="Move a run to a cheaper offer, by checkpoint, when the saving clearly repays the move.",
    )
    probe = models.BooleanField(
        "pay for probes",
        default=router.DEFAULT_POLICY.probe,
        help_text="Under a deadline, test a promising zone by launching the run's machines there and ending them at "
        f"once, where that should save more than it costs. Probes stop at {PROBE_CAP:.0%} of the job's on-demand cost.",
    )
    owned_wait_minutes = models.PositiveIntegerField(
        "minutes to wait for owned machines",
        default=0,
        null=True,
        blank=True,
        validators=[MaxValueValidator(366 * 24 * 60)],
        help_text="While your own machines are full, before going to a cloud. Empty waits for as long as it takes.",
    )
    come_home = models.BooleanField(
        default=True,
        help_text="Move a run from a cloud to your own machines, by checkpoint, once that repays the move.",
    )
    default_for = models.ManyToManyField(
        Team, blank=True, related_name="default_policies", help_text="Teams whose `use_spot: true` means this policy."
    )

    class Meta:
        ordering = ["name"]
        verbose_name_plural = "fallback policies"

    def __str__(self) -> str:
        return self.name

    @property
    def region_names(self) -> list[str]:
        return self.regions.lower().replace(",", " ").split()

    @property
    def wait_for_owned(self) -> timedelta | None:
        return None if self.owned_wait_minutes is None else timedelta(minutes=self.owned_wait_minutes)

    def for_router(self, *, named: bool) -> router.Policy:
        """A task that names `auto-upgrade` has asked not to wait. One that names no policy has not."""
        return router.Policy(
            mode=cast(router.Mode, self.mode),
            wait=timedelta(minutes=self.wait_minutes),
            max_reclaims=self.max_reclaims,
            max_premium=self.max_premium,
            clouds=frozenset(self.clouds),
            regions=frozenset(self.region_names),
            upgrade_for_deadline=self.upgrade_for_deadline,
            return_to_spot=self.return_to_spot,
            move_to_save=self.move_to_save,
            probe=self.probe,
            use_slack=not named,
        )

    def clean(self) -> None:
        problems = {}
        if FallbackPolicy.objects.filter(name__iexact=self.name).exclude(pk=self.pk).exists():
            problems["name"] = "Another policy has this name, and tasks name policies in any case of letters."
        if self.wait_minutes and self.mode == self.Mode.WAIT_FOR_SPOT:
            problems["wait_minutes"] = (
                "Wait for spot waits for as long as it takes. Set this to 0, or choose what follows the wait: "
                "auto-upgrade or fail fast."
            )
        if self.max_premium and self.mode != self.Mode.AUTO_UPGRADE and not self.upgrade_for_deadline:
            problems["max_premium"] = (
                "This policy never upgrades to on-demand, so it pays no premium. Empty this, or allow an upgrade."
            )
        if problem := self._region_problem():
            problems["regions"] = problem
        if problems:
            raise ValidationError(problems)

    def _region_problem(self) -> str:
        if not (regions := self.region_names):
            return ""
        known = {cloud: set(describe(cloud).regions) for cloud in CLOUDS}
        for cloud, region in Offer.objects.values_list("provider", "region").distinct():
            known[cloud].add(region)
        everywhere = sorted(set().union(*known.values()))
        for region in regions:
            if region not in everywhere:
                return f"No cloud has a region {region}.{did_you_mean(region, everywhere)}"
            if not any(region in known[cloud] for cloud in self.clouds or CLOUDS):
                return f"{region} is in none of the allowed clouds. Allow its cloud, or remove it."
        for cloud in self.clouds:
            if known[cloud].isdisjoint(regions):
                return f"{cloud} is allowed, but none of its regions is. Add one, or disallow the cloud."
        return ""


def seed_policies(**_: Any) -> None:
    """One policy for each mode, named after it. An admin's edits to them stay."""
    for mode in FallbackPolicy.Mode.values:
        FallbackPolicy.objects.get_or_create(name=mode, defaults={"mode": mode})
