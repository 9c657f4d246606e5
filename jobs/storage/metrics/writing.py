"""Adds points to a series, and takes back those that a reclaim undid. Whatever saves needs the run's lock."""

import math
from collections.abc import Sequence

from core import disk, sql
from jobs.models import Extremes, Run, Series
from jobs.storage.metrics.reading import number
from skyfare.points import PACKED, Point, pack, thin, unpack

MOST_POINTS = 1000
EXTREMES_IN_A_ROW, MOST_ROWS = 250, 400
CHANGING = ("step", "last", "least", "greatest", "curve", "extremes", "writer", "sequence", "base", "shift")


def build(run: Run, name: str, points: Sequence[Point]) -> Series:
    """A whole series that is not stored yet, for `bulk_create`."""
    series = Series(run=run, name=name, most_points=MOST_POINTS)
    extend(series, points)
    series.extremes = bytes(series.extremes)[-EXTREMES_IN_A_ROW * PACKED.size :]
    return series


def extend(series: Series, points: Sequence[Point]) -> None:
    """A step has one place on the curve, which its last value takes. The least and the greatest count every value."""
    least, greatest, step = number(series.least), number(series.greatest), series.step
    added: dict[int, Point] = {}
    extremes: dict[int, Point] = {}
    for logged, at, value in points:
        step = max(step, logged)
        added[step] = step, at, value
        if not (least <= value <= greatest or math.isnan(value)):
            least, greatest = least if least < value else value, greatest if greatest > value else value
            extremes[step] = step, least, greatest
    curve = bytes(series.curve)
    curve = (curve[: -PACKED.size] if series.step in added else curve) + pack(added.values())
    if len(curve) > series.most_points * PACKED.size:  # to well below the limit, so that most reports only append
        curve = pack(thin(unpack(curve), series.most_points * 3 // 4))
    series.curve, series.extremes = curve, bytes(series.extremes) + pack(extremes.values())
    series.step, series.last, series.least, series.greatest = step, *map(_stored, (points[-1][2], least, greatest))


def undo(series: Series, step: int) -> None:
    """Forget this step and all that follow it."""
    if series.curve and step <= series.step:
        rewind(series, step, into=series)
        series.earlier_extremes.filter(first_step__gte=step).delete()
        if row := series.earlier_extremes.order_by("pk").last():
            row.data = pack(_before(step, row.data))
            row.save()


def rewind(source: Series, step: int, *, into: Series) -> None:
    """Give `into` what `source` had before the step."""
    points, extremes = _before(step, source.curve), _before(step, source.extremes)
    if not extremes and (row := source.earlier_extremes.filter(first_step__lt=step).order_by("pk").last()):
        extremes = _before(step, row.data)[-1:]
    # With the extremes gone, to retention or to their limit, the curve is all that is known.
    values = list(extremes[-1][1:]) if extremes else [value for _, _, value in points if not math.isnan(value)]
    into.curve, into.extremes, into.step = pack(points), pack(extremes), points[-1][0] if points else 0
    into.least, into.greatest = min(values, default=None), max(values, default=None)


def _before(step: int, packed: bytes | memoryview) -> list[Point]:
    return [each for each in unpack(packed) if each[0] < step]


def save(series: Series) -> None:
    data, size = bytes(series.extremes), EXTREMES_IN_A_ROW * PACKED.size
    full = [data[start : start + size] for start in range(0, len(data) - size + 1, size)]
    series.extremes = data[len(full) * size :]
    if series.pk:
        sql.save(series, *CHANGING)
    else:
        series.save()
    if full and (series.most_points < MOST_POINTS or disk.is_full()):  # a reclaim will go by the curve
        series.earlier_extremes.all().delete()
    elif full:
        Extremes.objects.bulk_create(
            Extremes(series=series, first_step=PACKED.unpack_from(each)[0], data=each) for each in full[-MOST_ROWS:]
        )
        if old := list(series.earlier_extremes.order_by("-pk").values_list("pk", flat=True)[MOST_ROWS:]):
            Extremes.objects.filter(pk__in=old).delete()


def _stored(value: float) -> float | None:
    return None if math.isnan(value) else value
