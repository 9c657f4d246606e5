from functools import cached_property

from django.db import models
from django.utils import timezone

from accounts.models import Team, User
from core import sql
from jobs.models.policies import FallbackPolicy
from pricing.models import Quote
from skyfare.spec import Task


class State(models.TextChoices):
    QUEUED = "queued"
    WAITING = "waiting"
    PROVISIONING = "provisioning"
    STARTING = "starting"
    RUNNING = "running"
    MIGRATING = "migrating"
    IDLE = "idle"  # these three are a cluster's
    STOPPING = "stopping"
    STOPPED = "stopped"
    SUCCEEDED = "succeeded"
    FAILED = "failed"
    CANCELLED = "cancelled"


ENDED = (State.SUCCEEDED, State.FAILED, State.CANCELLED)


class Kind(models.TextChoices):
    JOB = "job"
    CLUSTER = "cluster"
    REPLICA = "replica"


@sql.relations
class Run(models.Model):
    """One submitted task: one name, one log and one cost, however often it moves.

    Whatever changes a run, its attempts or its commands first locks this row: see `jobs.locks.locked`.
    """

    name = models.CharField(max_length=100, unique=True)
    kind = models.CharField(max_length=10, choices=Kind, default=Kind.JOB)
    pipeline = models.CharField(max_length=100, blank=True, db_index=True)
    after = models.OneToOneField("self", models.SET_NULL, null=True, related_name="follower")  # the stage before
    resumed_from = models.ForeignKey("self", models.SET_NULL, null=True, related_name="resumers")
    sweep = models.ForeignKey("jobs.Sweep", models.PROTECT, null=True, related_name="runs")
    user = models.ForeignKey(User, models.PROTECT, related_name="runs")
    team = models.ForeignKey(Team, models.PROTECT, related_name="runs")
    experiment = models.CharField(max_length=200, blank=True, db_index=True)
    model_family = models.CharField(max_length=200, blank=True, db_index=True)
    document = models.JSONField()  # the task, without its secrets' values
    policy = models.ForeignKey(FallbackPolicy, models.PROTECT, null=True, related_name="runs")  # None: on-demand only
    simulated = models.BooleanField()
    owned_only = models.BooleanField(default=False)  # it was quoted owned machines: see jobs.runs.routing.bursting
    idempotency_key = models.CharField(max_length=200, null=True)

    state = models.CharField(max_length=12, choices=State, default=State.QUEUED, db_index=True)
    reason = models.TextField(blank=True)
    exit_code = models.IntegerField(null=True)
    held_back = models.BooleanField(default=False, db_default=False)  # its sweep has not given it a turn
    stopped_at_step = models.BigIntegerField(null=True)  # set while it stands cancelled by its sweep's halving
    quote = models.ForeignKey(Quote, models.SET_NULL, null=True, related_name="+")  # the latest
    created_at = models.DateTimeField(default=timezone.now, db_index=True)
    queued_at = models.DateTimeField(default=timezone.now)  # the submission, or the latest retry
    seeking_since = models.DateTimeField(null=True)  # since when it has been without machines
    ended_at = models.DateTimeField(null=True)
    due_at = models.DateTimeField(null=True, db_index=True)  # when the reconciler should look next
    review_at = models.DateTimeField(null=True)  # when the router should be asked again

    class Meta:
        constraints = [models.UniqueConstraint("user", "idempotency_key", name="one_run_per_idempotency_key")]
        indexes = [
            models.Index(fields=["experiment", "team"]),  # to ask whether a team has a run in one
            models.Index(
                fields=["sweep", "held_back", "queued_at"], condition=models.Q(ended_at=None), name="sweeps_open_runs"
            ),
        ]

    def __str__(self) -> str:
        return self.name

    def get_absolute_url(self) -> str:
        return f"/runs/{self.name}/"

    @cached_property
    def task(self) -> Task:
        return Task.model_validate(self.document)

    @property
    def ended(self) -> bool:
        return self.state in ENDED


class Event(models.Model):
    """A line of a run's history. A change of state has `old` and `new`."""

    run = models.ForeignKey(Run, models.CASCADE, related_name="events")
    at = models.DateTimeField(default=timezone.now)
    old = models.CharField(max_length=12, blank=True)
    new = models.CharField(max_length=12, blank=True)
    reason = models.TextField()

    class Meta:
        ordering = ["pk"]


class Pulse(models.Model):
    """A counter that long polls watch. It goes up when what its key names has changed."""

    key = models.CharField(max_length=60, primary_key=True)
    serial = models.BigIntegerField(default=0)
    at = models.DateTimeField(db_index=True)
