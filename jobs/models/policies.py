from typing import Any

from django.core.exceptions import ValidationError
from django.db import models

from accounts.models import Team


class FallbackPolicy(models.Model):
    """What a run does when no spot offer fits. An edit applies to waiting runs at their next decision."""

    class Mode(models.TextChoices):
        FAIL_FAST = "fail-fast", "Fail fast"
        WAIT_FOR_SPOT = "wait-for-spot", "Wait for spot"
        AUTO_UPGRADE = "auto-upgrade", "Auto-upgrade to on-demand"

    name = models.SlugField(unique=True, help_text="What a task names under `fallback`.")
    mode = models.CharField(max_length=20, choices=Mode)
    wait_minutes = models.PositiveIntegerField(default=0, help_text="How long to wait for spot before upgrading.")
    default_for = models.ManyToManyField(
        Team, blank=True, related_name="default_policies", help_text="Teams whose `use_spot: true` means this policy."
    )

    class Meta:
        verbose_name_plural = "fallback policies"

    def __str__(self) -> str:
        return self.name

    def clean(self) -> None:
        if self.wait_minutes and self.mode != self.Mode.AUTO_UPGRADE:
            raise ValidationError({"wait_minutes": "Only auto-upgrade waits for a set time."})


def seed_policies(**_: Any) -> None:
    """One policy for each mode, named after it. An admin's edits to them stay."""
    for mode in FallbackPolicy.Mode.values:
        FallbackPolicy.objects.get_or_create(name=mode, defaults={"mode": mode})
