from django.db import models

from jobs.models.commands import Command


class BucketMount(models.Model):
    """A bucket's folder, or one object, that a command's nodes get a copy of."""

    command = models.ForeignKey(Command, models.CASCADE, related_name="mounts", db_index=False)
    destination = models.CharField(max_length=1000)
    label = models.CharField(max_length=1000)  # what the user calls it
    store = models.CharField(max_length=1200)
    prefix = models.CharField(max_length=1000, blank=True)  # a folder within the store, ending in a slash
    single = models.BooleanField(default=False)  # the store's name is that of one object
    synced = models.BooleanField(default=False)  # the job's changes go back to it
    size = models.BigIntegerField(default=0)  # at submission; of a very long listing, only the start
    region = models.CharField(max_length=64, blank=True)

    missing = False  # before it is saved: the bucket is still to be made

    class Meta:
        constraints = [models.UniqueConstraint("command", "destination", name="one_mount")]
