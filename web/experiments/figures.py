"""An experiment's two charts: its runs' curves, and each run's result against its cost."""

from collections.abc import Sequence
from statistics import median
from typing import Any

from jobs.models import Run
from skyfare.comparison import Goal, settings_text
from web import curves
from web.charts import DOLLARS, Figure, label
from web.experiments.table import Entry, Table

MOST_CURVES = 12
LEGEND = {"orientation": "h", "x": 0, "y": 0, "yref": "container", "yanchor": "bottom", "tracegroupgap": 0}
FAR = 20  # times as far from the best value as the usual run is


def _name(table: Table, entry: Entry) -> str:
    return settings_text(entry.envs, table.varied, most=3) or entry.name


def _zoomable(figure: Figure, best: float | None, worst: Sequence[float], goal: Goal, log: bool) -> Figure:
    """One run that has blown up would flatten all the others, so a linear axis ends before it."""
    layout = figure["layout"]
    for axis in ("xaxis", "yaxis"):
        layout[axis]["fixedrange"] = False
    if best is not None and len(worst) > 2 and not log and (usual := abs(median(worst) - best)):
        near = [value for value in worst if abs(value - best) <= FAR * usual]
        if len(near) < len(worst):
            span = max(near, key=goal.rank) - best
            # Both ends, because Plotly would pad the other by a share of the whole range.
            least, most = sorted([best - span * 0.05, best + span * 1.1])
            layout["yaxis"]["autorangeoptions"] = {"minallowed": least, "maxallowed": most}
            figure["off_scale"] = len(worst) - len(near)
    return figure


def curves_of(table: Table, rows: list[dict[str, Any]], goal: Goal, against: str, log: bool) -> Figure:
    """Of the table's first rows. They are drawn in the order of submission, so that a change of rank keeps colours."""
    having = [row for row in rows if row["entry"].pk in table.results]
    alike = [row for row in having if against != "cost" or row["entry"].simulated == table.simulated]
    drawn = sorted(alike[:MOST_CURVES], key=lambda row: row["entry"].pk)
    runs: list[Run] = [row["run"] for row in drawn]
    names = [_name(table, row["entry"]) for row in drawn]
    figure = curves.figure(runs, goal.metric, against, labels=names if len(set(names)) == len(names) else (), log=log)
    for trace in figure["data"]:
        trace["uid"] = f"{'breaks' if 'text' in trace else 'run'}{trace['legendgroup']}"
    figure["layout"]["legend"] = LEGEND
    if against == "cost" and table.simulated:
        figure["layout"]["xaxis"]["title"]["text"] += " (simulated)"
    values = [[y for y in trace["y"] if y is not None] for trace in figure["data"] if "text" not in trace]
    better, worse = (min, max) if goal.direction == "min" else (max, min)
    best = better((better(each) for each in values if each), default=None)
    return _zoomable(figure, best, [worse(each) for each in values if each], goal, log) | {"drawn": len(drawn)}


def result_against_cost(table: Table, goal: Goal, log: bool) -> Figure:
    front = {pk: place for place, pk in enumerate(table.front)}

    def trace(name: str, entries: list[Entry], **style: Any) -> Figure:
        return {
            "name": name,
            "uid": name.split()[0].lower(),
            "x": [float(table.cost(each.pk)) for each in entries],
            "y": [table.results[each.pk] for each in entries],
            "text": [label(_name(table, each), 60) for each in entries],
            "customdata": [f"/runs/{each.name}/" for each in entries],
            "hovertemplate": "%{text}<br>%{y:.5~g} for %{x:$,.4~r}<extra></extra>",
            "mode": "markers",
            **style,
        }

    beaten = [each for each in table.compared if each.pk not in front]
    unbeaten = sorted((each for each in table.compared if each.pk in front), key=lambda each: front[each.pk])
    data = [
        trace("Other runs", beaten, marker={"color": "--edge", "size": 8 if len(beaten) < 100 else 5, "opacity": 0.7}),
        trace(
            "Unbeaten on both",
            unbeaten,
            mode="lines+markers",
            marker={"color": "--good", "size": 11, "symbol": "diamond"},
            line={"color": "--good", "width": 1, "shape": "hv", "dash": "dot"},
        ),
    ]
    cost = "Accrued plus internal cost" if table.internal else "Accrued cost"
    title = {"text": cost + " (simulated)" * table.simulated, "standoff": 6}
    layout = {
        "xaxis": {**DOLLARS, "exponentformat": "none", "title": title},
        "yaxis": {"type": "log" if log else "linear", "exponentformat": "e"},
        "legend": LEGEND,
        "hovermode": "closest",
        "showlegend": True,
        "margin": {"l": 8, "r": 16, "t": 20, "b": 8},
    }
    results = [table.results[each.pk] for each in table.compared]
    return _zoomable({"data": data, "layout": layout}, min(results, key=goal.rank, default=None), results, goal, log)
