"""One metric of one or more runs as a chart, against step, time on machines or what had accrued."""

import math
from collections import defaultdict
from collections.abc import Sequence
from datetime import timedelta
from typing import Any

from django.db.models import Case, When
from django.utils import timezone

from core.fields import MoneyField
from jobs.models import Attempt, EndReason, Run
from jobs.storage import metrics
from providers.descriptors import owned_providers
from skyfare.points import Point, as_json, thin
from web.charts import DOLLARS, TINTS, Figure, label

AGAINST = {"step": "Step", "time": "Time", "cost": "Cost"}
MOST_DRAWN = 6000  # points in one chart, which its runs share
DASHES = ("solid", "dot", "dash", "dashdot")
TIME_UNITS = ((2 * 3600, 3600, " h"), (120, 60, " min"), (0, 1, " s"))  # from how many seconds, their size, a suffix
LOST = (EndReason.RECLAIMED, EndReason.LOST)


def figure(
    runs: Sequence[Run], name: str, against: str = "step", *, labels: Sequence[str] = (), log: bool = False
) -> Figure:
    """Two queries, however many runs. Several runs get a legend, of `labels` or their names, and a click opens one.

    A single run has its reclaims marked. A value that is not finite leaves a gap, and a cross where that begins.
    """
    found, held = metrics.curves(runs, name), _attempts(runs)
    traces: list[Figure] = []
    marks: list[float] = []
    for index, run in enumerate(runs):
        points = thin(found.get(run.pk, []), max(100, MOST_DRAWN // len(runs)))
        if against != "step":  # what it took over from the run that it resumes cost it nothing
            points = [point for point in points if point[1] >= run.created_at.timestamp()]
        xs = [step if against == "step" else _by(against, held[run.pk], at) for step, at, _ in points]
        line = {"color": f"--tint{(index + 1) % TINTS}", "width": 1.5, "dash": DASHES[index // TINTS % len(DASHES)]}
        shared = {"name": label(labels[index] if labels else run.name, 48), "legendgroup": str(run.pk)}
        links = {"customdata": [run.get_absolute_url()] * len(xs)} if len(runs) > 1 else {}
        traces += _traces(xs, points, line, shared | links) if points else []
        if len(runs) == 1:
            marks = _reclaims(held[run.pk], points, against)
    drawn = _laid_out(traces, marks, against, log=log, legend=len(runs) > 1)
    if against == "cost" and any(run.simulated for run in runs):
        drawn["layout"]["xaxis"]["title"]["text"] += " (simulated)"
    return drawn


def _attempts(runs: Sequence[Run]) -> dict[int, list[Attempt]]:
    fields = "run", "started_at", "released_at", "ended_at", "end_reason", "accrued", "accrued_until"
    held: dict[int, list[Attempt]] = defaultdict(list)
    # What accrued is a cloud's, so owned machines add nothing to it.
    price = Case(
        When(offer__provider__in=owned_providers(), then=0), default="price_per_hour", output_field=MoneyField()
    )
    for each in Attempt.objects.filter(run__in=runs).exclude(started_at=None).only(*fields).annotate(price=price):
        held[each.run_id].append(each)
    return held


def _by(against: str, attempts: list[Any], moment: float) -> float:
    """The seconds or the dollars that the run had used by then. An attempt's cost is spread evenly over its time."""
    total = 0.0
    for each in attempts:
        start = each.started_at.timestamp()
        seconds = max(0, min(moment, each.ended_at.timestamp() if each.ended_at else moment) - start)
        if against == "cost":
            charged = (each.accrued_until or each.started_at) - each.started_at
            known = charged > timedelta(0)
            seconds *= float(each.accrued) / charged.total_seconds() if known else float(each.price) / 3600
        total += seconds
    return total


def _reclaims(attempts: list[Attempt], points: list[Point], against: str) -> list[float]:
    """Against steps, a mark is where the next attempt took over, or at the end until it has."""
    moments = [(each.released_at or timezone.now()).timestamp() for each in attempts if each.end_reason in LOST]
    if against != "step":
        return [_by(against, attempts, moment) for moment in moments]
    return [next((step for step, at, _ in points if at > each), points[-1][0]) for each in moments if points]


def _traces(xs: list[float], points: list[Point], line: Figure, shared: Figure) -> list[Figure]:
    values = [value for _, _, value in points]
    ys = [float(f"{value:.6g}") if math.isfinite(value) else None for value in values]
    mode = "lines+markers" if len(xs) <= 30 else "lines"
    curve = {**shared, "x": xs, "y": ys, "mode": mode, "line": line, "marker": {"color": line["color"], "size": 4}}
    breaks = [at for at, y in enumerate(ys) if y is None and (at == 0 or ys[at - 1] is not None)][:20]
    crosses = {
        **shared,
        "x": [xs[at] for at in breaks],
        "y": [ys[at - 1] if at else next((y for y in ys if y is not None), 0) for at in breaks],
        "text": [as_json(values[at]) for at in breaks],
        "mode": "markers+text",
        "textposition": "top center",
        "cliponaxis": False,
        "hoverinfo": "skip",
        "marker": {"symbol": "x", "size": 9, "color": "--bad"},
        "showlegend": False,
    }
    return [curve, crosses] if breaks else [curve]


def _laid_out(traces: list[Figure], marks: list[float], against: str, *, log: bool, legend: bool) -> Figure:
    size, xaxis = 1, dict[str, Any](rangemode="tozero")
    if against == "time":
        longest = max((trace["x"][-1] for trace in traces), default=0)
        size, xaxis["ticksuffix"] = next(unit[1:] for unit in TIME_UNITS if longest >= unit[0])
    elif against == "cost":
        xaxis |= {**DOLLARS, "exponentformat": "none"}
    else:
        xaxis["hoverformat"] = ",d"
    for trace in traces if against != "step" else ():
        trace["x"] = [float(f"{x / size:.5g}") for x in trace["x"]]
    mark = {"type": "line", "yref": "paper", "y0": 0, "y1": 1, "line": {"color": "--warn", "width": 1, "dash": "dash"}}
    titles = {"step": "Step", "time": "Time on machines", "cost": "Accrued cost"}
    layout = {
        "xaxis": {**xaxis, "title": {"text": titles[against], "standoff": 6}},
        "yaxis": {"type": "log" if log else "linear", "exponentformat": "e"},
        "shapes": [{**mark, "x0": x / size, "x1": x / size} for x in marks],
        "showlegend": legend,
        "hovermode": "closest" if legend else "x",
        "margin": {"l": 8, "r": 16, "t": 20, "b": 8},
    }
    return {"data": traces, "layout": layout}
