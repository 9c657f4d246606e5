"""Spend over time, stacked by the page's grouping. Each currency has a chart of its own."""

from collections import defaultdict
from collections.abc import Sequence
from datetime import date
from decimal import Decimal

from billing.days import DAY
from billing.reports.query import Row
from web import charts
from web.spend.query import SpendQuery

DAILY_UP_TO = 120 * DAY
REST = "All others"
BAR_MS = 0.75 * 86_400_000  # for a day. Plotly goes by the gaps between bars, so it draws a lone one as a hairline
Series = dict[int, Decimal]  # by the bar's place


def trend(
    query: SpendQuery, currency: str, days: Sequence[Row], stacked: dict[str, list[Row]], earlier: Sequence[Row]
) -> charts.Figure:
    """A bar for each day, or for each seven over a long period. What `stacked` leaves of `days` goes on top."""
    step = DAY if query.length <= DAILY_UP_TO else 7 * DAY
    starts = [query.first + n * step for n in range(-(-query.length // step))]

    def series(rows: Sequence[Row], name: str, first: date | None = None) -> Series:
        sums: Series = defaultdict(Decimal)
        for row in rows:
            if row.currency == currency:
                sums[(date.fromisoformat(row.keys[0]) - (first or query.first)) // step] += getattr(row, name) or 0
        return sums

    rest = {name: series(days, name) for name in ("billed", "unbilled")}
    links = {n: query.dated(starts[n], min(query.last, starts[n] + step - DAY), by="run") for n in rest["billed"]}
    layers = []
    for index, (name, rows) in enumerate(stacked.items()):
        own = {part: series(rows, part) for part in rest}
        layers.append((name, f"--tint{index}", own))
        for part, amounts in own.items():
            for place, amount in amounts.items():
                rest[part][place] -= amount
    data = []
    for name, colour, parts in [*layers, (REST, "--edge", rest)]:
        traces = []
        for part, amounts in parts.items():
            if places := sorted(place for place, amount in amounts.items() if abs(amount) >= charts.LEAST):
                bars = {"x": [starts[n].isoformat() for n in places], "y": [float(amounts[n]) for n in places]}
                traces.append(bars | {"customdata": [links[n] for n in places], **_style(colour, part, currency)})
        common = {"type": "bar", "name": charts.label(name), "legendgroup": colour, "width": step.days * BAR_MS}
        data += [trace | common | {"showlegend": trace is traces[0]} for trace in traces]
    if before := series(earlier, "total", query.previous.since):
        data.append(
            {
                "name": "Previous period",
                "mode": "lines",
                "x": [day.isoformat() for day in starts],
                "y": [float(before.get(n, 0)) for n in range(len(starts))],
                "line": {"color": "--soft", "width": 1.5, "dash": "dot"},
                "hovertemplate": charts.hover("y", currency),
            }
        )
    span = [f"{query.first - DAY} 12:00", f"{query.last} 12:00"]
    ticks = {"dtick": 86_400_000} if query.length <= 7 * DAY else {}
    xaxis = {"type": "date", "range": span, "showgrid": False, "tickformat": "%b %-d", **ticks}
    return {
        "data": data,
        "layout": {"xaxis": xaxis, "yaxis": charts.axis(currency), "bargap": 0.25, "showlegend": True},
    }


def _style(colour: str, part: str, currency: str) -> charts.Figure:
    hover = charts.hover("y", currency)
    if part == "billed":
        return {"marker": {"color": colour}, "hovertemplate": hover}
    hatching = {"shape": "/", "bgcolor": colour, "fgcolor": "--card", "size": 6}
    return {"marker": {"color": colour, "pattern": hatching}, "hovertemplate": f"{hover} not yet billed"}
