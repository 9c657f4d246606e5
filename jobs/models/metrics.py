from django.db import models

from jobs.models.commands import Execution
from jobs.models.runs import Run
from skyfare.points import Point, unpack


class Series(models.Model):
    """One metric of a run: its exact summary, and a curve of bounded size. Null stands for NaN, which SQLite lacks."""

    run = models.ForeignKey(Run, models.CASCADE, related_name="series", db_index=False)
    name = models.CharField(max_length=120)
    step = models.BigIntegerField(default=0)  # of the last value
    last = models.FloatField(null=True)
    least = models.FloatField(null=True)  # these two pass over NaN
    greatest = models.FloatField(null=True)
    curve = models.BinaryField(default=b"")  # packed points
    most_points = models.PositiveIntegerField()
    extremes = models.BinaryField(default=b"")  # the newest, until they fill a row of Extremes

    writer = models.ForeignKey(Execution, models.SET_NULL, null=True, related_name="+", db_index=False)
    sequence = models.BigIntegerField(default=0)  # of the writer's last report, so that a resend is recognised
    base = models.BigIntegerField(default=0)  # added to the writer's steps
    shift = models.BigIntegerField(default=0)  # how far the last step is past the script's, whose count began again

    class Meta:
        verbose_name_plural = "series"
        constraints = [models.UniqueConstraint("run", "name", name="one_series_per_name")]

    def __str__(self) -> str:
        return self.name

    @property
    def points(self) -> list[Point]:
        return unpack(self.curve)


class Extremes(models.Model):
    """A series' least and greatest value so far, at each step that changed either. A reclaim takes them back."""

    series = models.ForeignKey(Series, models.CASCADE, related_name="earlier_extremes")
    first_step = models.BigIntegerField()
    data = models.BinaryField()  # packed like points: the step, the least and the greatest

    class Meta:
        verbose_name_plural = "extremes"


class TrackerLink(models.Model):
    """The address of this run in an experiment tracker, as its log gave it."""

    run = models.ForeignKey(Run, models.CASCADE, related_name="tracker_links", db_index=False)
    tracker = models.CharField(max_length=20)
    url = models.CharField(max_length=500)

    class Meta:
        ordering = ["pk"]
        constraints = [models.UniqueConstraint("run", "url", name="one_tracker_link")]
