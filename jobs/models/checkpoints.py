import uuid

from django.db import models
from django.utils import timezone

from accounts.models import User
from jobs.models.attempts import Attempt, Node
from jobs.models.runs import Run


class Checkpoint(models.Model):
    """The union of all nodes' files at one moment. The row is written last, so it exists only if all of it does."""

    run = models.ForeignKey(Run, models.CASCADE, related_name="checkpoints", db_index=False)
    attempt = models.ForeignKey(Attempt, models.CASCADE, related_name="checkpoints")
    number = models.PositiveIntegerField()
    store = models.CharField(max_length=200)
    manifest_key = models.CharField(max_length=200)
    step = models.BigIntegerField(null=True)
    size = models.BigIntegerField()
    committed_at = models.DateTimeField(default=timezone.now)
    pruned = models.BooleanField(default=False)  # its files are gone; the row stays for the run's history

    class Meta:
        ordering = ["number"]
        constraints = [models.UniqueConstraint("run", "number", name="one_checkpoint_per_number")]


class CheckpointPart(models.Model):
    """What one node changed since it restored, kept until the other nodes have reached the same step."""

    node = models.ForeignKey(Node, models.CASCADE, related_name="parts", db_index=False)
    sequence = models.PositiveIntegerField()
    step = models.BigIntegerField(null=True)
    changes = models.JSONField()  # {"files": [...], "deleted": [...], "chunks": {sha256: key}}

    class Meta:
        constraints = [models.UniqueConstraint("node", "sequence", name="one_part")]


class Upload(models.Model):
    """A task's workdir and local mounts. Its chunks are stored once for each user, under their hashes."""

    id = models.UUIDField(primary_key=True, default=uuid.uuid4)
    user = models.ForeignKey(User, models.CASCADE, related_name="uploads")
    store = models.CharField(max_length=200)
    size = models.BigIntegerField()
    created_at = models.DateTimeField(default=timezone.now)
