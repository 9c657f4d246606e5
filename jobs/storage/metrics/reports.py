"""Takes in the points that a node's report carries. Needs the run's lock."""

import bisect
import math
from datetime import datetime
from typing import Annotated

from django.db.models import Max
from pydantic import AfterValidator, Base64Bytes, BaseModel, Field

from jobs.extensions import metrics_recorded
from jobs.models import Execution, Kind, Run, SaveState, Series, TrackerLink
from jobs.storage.metrics import writing
from skyfare.points import (
    LAST_STEP,
    LONGEST_NAME,
    MOST_IN_A_REPORT,
    MOST_LINKS,
    MOST_NAMES,
    PACKED,
    Point,
    begins_again,
    unpack,
)

FULL_CURVES, FEWER_POINTS = 100, 32  # later names get the fewer
SAVE_SLACK_SECONDS = 0.05  # a script prints a step's line just before its save, or just after


def _whole_points(data: bytes) -> bytes:
    if not data or len(data) % PACKED.size or len(data) > MOST_IN_A_REPORT * PACKED.size:
        raise ValueError(f"Send from 1 to {MOST_IN_A_REPORT:,} whole points.")
    return data


Step = Annotated[int, Field(ge=0, le=LAST_STEP)]
Name = Annotated[str, Field(min_length=1, max_length=LONGEST_NAME, pattern=r"^[^\x00]*$")]
Address = Annotated[str, Field(max_length=500, pattern=r"^https?://[A-Za-z0-9_.:\[\]-]+/[!-~]*$")]


class Track(BaseModel):
    points: Annotated[Base64Bytes, AfterValidator(_whole_points)]
    counted: bool = False  # the script gives no steps, so the node has numbered its points from 1
    shift: Step = 0
    fresh: bool = False  # these are its first


class Batch(BaseModel):
    sequence: Step
    series: dict[Name, Track] = Field({}, max_length=MOST_NAMES)
    links: dict[Address, Annotated[str, Field(pattern=r"^[\w&]{1,20}$")]] = Field({}, max_length=MOST_LINKS)
    saved_at: float | None = Field(None, allow_inf_nan=False)  # the time of the newest file that the job resumed from
    step: Step | None = None
    total_steps: Step | None = None


def prefix(run: Run, command_number: int) -> str:
    """Each of a cluster's jobs has metrics of its own."""
    return f"job-{command_number}/" if run.kind == Kind.CLUSTER else ""


def record(run: Run, execution: Execution, command_number: int, batch: Batch, now: datetime) -> None:
    if batch.links:
        room = max(0, MOST_LINKS - run.tracker_links.exclude(url__in=batch.links).count())
        links = [TrackerLink(run=run, url=url, tracker=tracker) for url, tracker in batch.links.items()]
        TrackerLink.objects.bulk_create(links[:room], ignore_conflicts=True)
    start, attempt = prefix(run, command_number), execution.node.attempt
    tracks = {start + name: track for name, track in batch.series.items()}
    known = {each.name: each for each in run.series.filter(name__in=tracks)}
    count = run.series.filter(name__startswith=start).count() if len(known) < len(tracks) else 0
    others = {each.writer_id for each in known.values()} - {execution.pk, None}
    ahead = Execution.objects.filter(pk__in=others, node__attempt=attempt, node__rank__lt=execution.node.rank)
    lower_ranks = set(ahead.values_list("pk", flat=True)) if attempt.num_nodes > 1 else set()
    begins = any(name not in known or known[name].writer_id != execution.pk or tracks[name].fresh for name in tracks)
    saved_at = (batch.saved_at or _last_save(run, execution)) if begins else None
    earliest, latest = (attempt.started_at or attempt.created_at).timestamp(), now.timestamp()
    changed = []
    for name, track in tracks.items():
        if not (series := known.get(name)):
            if (count := count + 1) > MOST_NAMES:
                continue
            series = Series(
                run=run, name=name, most_points=writing.MOST_POINTS if count <= FULL_CURVES else FEWER_POINTS
            )
        ours = series.writer_id == execution.pk
        if series.writer_id in lower_ranks or (ours and series.sequence >= batch.sequence):
            continue
        points = unpack(track.points)
        if track.fresh or not ours:
            _begin(run, series, track, max(0, points[0][0]), saved_at, from_checkpoint=bool(batch.saved_at))
        # A node's clock may be wrong, and a time outside the attempt would be given another's cost.
        points = [(_step(series, step), min(latest, max(earliest, at)), value) for step, at, value in points]
        writing.extend(series, points)
        series.writer, series.sequence = execution, batch.sequence
        series.shift = 0 if track.counted else _step(series, track.shift)
        writing.save(series)
        changed.append(series)
    if changed:
        metrics_recorded.send(Run, run=run, series=changed)


def _step(series: Series, reported: int) -> int:
    return min(max(0, reported) + series.base, LAST_STEP)


def _begin(
    run: Run, series: Series, track: Track, first_step: int, saved_at: float | None, *, from_checkpoint: bool
) -> None:
    """Line a new attempt's steps up with the old, and drop those that it is about to run again."""
    source = series
    if saved_at and not series.pk and run.resumed_from_id:
        source = Series.objects.filter(run=run.resumed_from_id, name=series.name).first() or series
    if not saved_at:
        series.base = 0
    elif track.counted:
        series.base = _step_at(source.points, saved_at + SAVE_SLACK_SECONDS)
    elif source.shift and from_checkpoint:  # a workdir's time says little of the save that the script reads from it
        series.base = _start_of_epoch(source, first_step, _step_at(source.points, saved_at + SAVE_SLACK_SECONDS))
    else:
        series.base = source.shift
    if source is series:
        writing.undo(series, _step(series, first_step))
    else:
        writing.rewind(source, _step(series, first_step), into=series)


def _start_of_epoch(source: Series, first_step: int, saved_step: int) -> int:
    """Where on the curve a script that counts each epoch from zero has resumed. Only its last epoch's start is kept."""
    if saved_step == source.step and begins_again(first_step, source.step - source.shift):  # the one after it
        return source.step + (first_step == 0)
    if sum(saved_step < step < source.shift for step, _, _ in source.points) > 1:  # an earlier one, beyond any doubt
        return max(0, saved_step + 1 - first_step)
    return source.shift


def _last_save(run: Run, execution: Execution) -> float | None:
    """For a script that resumes from its kept workdir or from a bucket."""
    earlier = SaveState.objects.filter(attempt__run__in=[run.pk, run.resumed_from_id])
    moment = earlier.exclude(attempt=execution.node.attempt_id).aggregate(at=Max("saved_at"))["at"]
    return moment and moment.timestamp()


def _step_at(points: list[Point], moment: float) -> int:
    index = bisect.bisect_right(points, moment, key=lambda point: point[1])
    if index in (0, len(points)):
        return points[index - 1][0] if index else 0
    (step, at, _), (next_step, next_at, _) = points[index - 1 : index + 1]
    return step + math.floor((next_step - step) * (moment - at) / (next_at - at))  # the curve may be thinned there
