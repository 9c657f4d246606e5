from typing import Any

from django.db import models
from django.utils import timezone

from accounts.models import Team
from core.fields import SealedField, unseal
from providers.descriptors import Descriptor, describe
from providers.leases import Leased
from skyfare.clouds import PROVIDERS
from skyfare.clouds.credentials import summary
from skyfare.errors import SkyfareError

SANDBOX = "sandbox"
CLOUD_NAMES = {name: cloud.title for name, cloud in PROVIDERS.items()}


def cloud_choices() -> dict[str, str]:
    """A function, so that a new provider needs no migration."""
    return CLOUD_NAMES


class CloudAccount(Leased):
    """An account that we launch into. Its lease is held while its prices are polled."""

    name = models.SlugField(unique=True)
    cloud = models.CharField(max_length=10, choices=cloud_choices)
    credentials = SealedField()
    settings = models.JSONField(default=dict, blank=True)
    enabled = models.BooleanField(default=True, help_text="Turned off, it starts nothing new and still cleans up.")
    restricted = models.BooleanField(default=False, editable=False)  # to `teams`, even once the last of them is deleted
    teams = models.ManyToManyField(Team, editable=False, related_name="+")
    in_sandbox = models.BooleanField(
        "lent to the sandbox",
        default=False,
        help_text="To try bursting with no cloud: these machines take only sandbox runs, as simulated spend.",
    )
    capacity = models.JSONField(default=dict, editable=False)  # of owned machines: all their GPUs, by kind
    counted_at = models.DateTimeField(null=True, editable=False)
    polled_at = models.DateTimeField(null=True, editable=False)
    catalog_due_at = models.DateTimeField(default=timezone.now, editable=False)
    poll_problem = models.TextField(blank=True, editable=False)
    swept_at = models.DateTimeField(null=True, editable=False)
    sweep_problem = models.TextField(blank=True, editable=False)

    def __str__(self) -> str:
        return self.name

    @property
    def descriptor(self) -> Descriptor:
        return describe(self.cloud)

    @property
    def credential(self) -> dict[str, Any]:
        """The kind of its credentials and their expiry. The sandbox has none."""
        try:
            return summary(self.cloud, unseal(self.credentials))
        except SkyfareError:
            return {"kind": "encrypted with another key", "expiry": "unknown", "expires_at": None}

    @property
    def team_names(self) -> list[str] | None:
        """Those that may use it, or None for every team."""
        return sorted(team.name for team in self.teams.all()) if self.restricted else None

    @property
    def simulated(self) -> bool:
        return self.cloud == SANDBOX


class RegionalBucket(models.Model):
    """A bucket that Skyfare made, for the checkpoints of one account's machines in one region."""

    account = models.ForeignKey(CloudAccount, models.CASCADE, related_name="buckets")
    region = models.CharField(max_length=64)
    name = models.CharField(max_length=100)

    class Meta:
        constraints = [models.UniqueConstraint("account", "region", name="one_bucket_per_region")]


class Pace(models.Model):
    """The earliest time for the next call of one kind, shared by all workers."""

    name = models.CharField(max_length=200, primary_key=True)
    next_at = models.DateTimeField(default=timezone.now)


class Record(models.Model):
    """One of `providers.records`."""

    account = models.ForeignKey(CloudAccount, models.CASCADE, related_name="+", db_index=False)
    name = models.TextField()
    value = models.JSONField()

    class Meta:
        constraints = [models.UniqueConstraint("account", "name", name="one_record")]
