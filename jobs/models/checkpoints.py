import uuid

from django.db import models
from django.utils import timezone

from accounts.models import User
from core import sql
from jobs.models.attempts import Attempt, Node
from jobs.models.runs import Run


class Folder(models.TextChoices):
    """Each has a series of checkpoints of its own, so that a large workdir never delays $SKYFARE_CHECKPOINT_DIR."""

    CHECKPOINT = "checkpoint"
    WORKDIR = "workdir"


class Checkpoint(models.Model):
    """The union of all nodes' files at one moment. The row is written last, so it exists only if all of it does."""

    run = models.ForeignKey(Run, models.CASCADE, related_name="checkpoints", db_index=False)
    attempt = models.ForeignKey(Attempt, models.CASCADE, null=True, related_name="checkpoints")  # None: inherited
    folder = models.CharField(max_length=10, choices=Folder, default=Folder.CHECKPOINT)
    number = models.PositiveIntegerField()
    store = models.CharField(max_length=200)
    manifest_key = models.CharField(max_length=200)
    manifest_sha = models.CharField(max_length=64, blank=True)
    step = models.BigIntegerField(null=True)
    size = models.BigIntegerField()
    taken_at = models.DateTimeField(default=timezone.now)  # when the folder was like this
    committed_at = models.DateTimeField(default=timezone.now)
    logs_only = models.BooleanField(default=False)  # nothing else had changed, so it saves no training
    damaged = models.BooleanField(default=False)
    pruned = models.BooleanField(default=False)  # its files are gone; the row stays for the run's history

    class Meta:
        ordering = ["number"]
        constraints = [models.UniqueConstraint("run", "folder", "number", name="one_checkpoint_per_number")]

    def __str__(self) -> str:
        return f"{'checkpoint' if self.folder == Folder.CHECKPOINT else 'workdir save'} {self.number}"


@sql.relations
class SaveState(models.Model):
    """Where an attempt saves, and how far that has got."""

    attempt = models.OneToOneField(Attempt, models.CASCADE, primary_key=True, related_name="save_state")
    store = models.CharField(max_length=200, blank=True)  # empty while its region's bucket is being made
    store_asked_at = models.DateTimeField(null=True)
    began = models.BooleanField(default=False)  # the checkpoint that it starts from is settled
    round = models.PositiveIntegerField(default=0)  # goes up to ask every node for its part
    round_open = models.BooleanField(default=False)
    workdir_round = models.PositiveIntegerField(default=0)
    workdir_round_open = models.BooleanField(default=False)
    saved_at = models.DateTimeField(null=True)  # when it last stored more than logs, in a mount too
    warned_at = models.DateTimeField(null=True)  # when its owner was told that it saves nothing
    closed = models.BooleanField(default=False)  # what its nodes left in the store has been taken in
    swept = models.BooleanField(default=False, db_index=True)  # its chunks that no checkpoint names are gone

    ROUND = {Folder.CHECKPOINT.value: "round", Folder.WORKDIR.value: "workdir_round"}  # each has a twin, NAME_open

    class Meta:
        db_table = "jobs_saving"  # as the first release made it

    @property
    def prefix(self) -> str:
        return f"checkpoints/{self.attempt.run_id}/{self.attempt.key}/"


class CheckpointPart(models.Model):
    """What one node changed since it restored, kept until a later part of its own is committed."""

    node = models.ForeignKey(Node, models.CASCADE, related_name="parts", db_index=False)
    folder = models.CharField(max_length=10, choices=Folder, default=Folder.CHECKPOINT)
    sequence = models.PositiveIntegerField()
    changes = models.JSONField()  # {"files": [...], "deleted": [...], "chunks": {sha256: key}}
    taken_at = models.DateTimeField()
    hooked = models.BooleanField()  # a hook says which step it is of
    step = models.BigIntegerField(null=True)
    round = models.PositiveIntegerField()  # the last in which the node said that this is still what it has
    final = models.BooleanField()
    logs_only = models.BooleanField(default=False)
    committed = models.BooleanField(default=False)

    class Meta:
        constraints = [models.UniqueConstraint("node", "folder", "sequence", name="one_part")]


class Upload(models.Model):
    """A task's workdir and local mounts. Its chunks are stored once for each user, under their hashes."""

    id = models.UUIDField(primary_key=True, default=uuid.uuid4)
    user = models.ForeignKey(User, models.CASCADE, related_name="uploads")
    store = models.CharField(max_length=200)
    size = models.BigIntegerField()
    created_at = models.DateTimeField(default=timezone.now)
    removed = models.BooleanField(default=False)  # no run needed it any more
    swept = models.BooleanField(default=False)  # and its files are gone
