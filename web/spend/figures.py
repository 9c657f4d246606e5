"""The spend page's tables, and the chart of their first lines."""

from collections.abc import Sequence
from dataclasses import dataclass
from decimal import Decimal

from billing.models import USD
from billing.reports.query import Row
from jobs.experiments.lookup import url_of
from providers.models import CLOUD_NAMES
from skyfare.dimensions import DIMENSIONS, LABELS
from web import charts
from web.spend.query import SpendQuery
from web.spend.sums import Spend, rounded

# What a row opens into, if not runs.
BELOW = {each.name: "experiment" for each in LABELS if each.name != "experiment"}
CHARTED = 8


@dataclass
class Line:
    name: str
    spend: Spend
    link: str = ""
    runs_link: str = ""
    change: Decimal | None = None
    billed_width: float = 0  # percentages of the longest bar
    accrued_width: float = 0
    page: str = ""  # an experiment's own

    @property
    def row(self) -> Row:
        return self.spend.usd


def value_name(dimension: str, value: str) -> str:
    return CLOUD_NAMES.get(value, value) if dimension == "provider" else value


def line_name(dimension: str, value: str) -> str:
    return value_name(dimension, value) or f"No {DIMENSIONS[dimension].title.lower()}"


def lines(
    query: SpendQuery,
    dimension: str,
    shown: dict[str, Spend],
    before: dict[str, Spend] | None = None,
    rest: Spend | None = None,
) -> list[Line]:
    """`rest` is what other pages hold. With it, every page adds up to the period's total."""
    parts = rounded([*shown.values(), *filter(None, [rest])])
    longest = max((spend.usd.total for spend in shown.values()), default=0)

    def width(amount: Decimal | None) -> float:
        return round(max(0, float((amount or 0) / longest) * 100), 1) if longest > 0 else 0

    def line(key: str, spend: Spend) -> Line:
        if dimension == "run":
            link = runs_link = query.run_link(key)
        else:
            link, runs_link = query.into(dimension, key, BELOW.get(dimension, "run")), query.into(dimension, key)
        change, usd = shown[key].change_from((before or {}).get(key)), shown[key].usd
        page = url_of(key, query.labels.get("team")) if dimension == "experiment" and key else ""
        widths = width(usd.billed), width(usd.unbilled)
        return Line(line_name(dimension, key), spend, link, runs_link, change, *widths, page)

    others = [Line(f"{DIMENSIONS[dimension].plural} on other pages", parts[-1])] if rest else []
    return [*map(line, shown, parts), *others]


def top_spend(shown: Sequence[Line], currency: str = USD) -> charts.Figure:
    top = [line for line in shown if line.link and currency in line.spend.total][:CHARTED]
    places = list(range(len(top)))
    yaxis = {"tickvals": places, "ticktext": [charts.label(line.name, 22) + " " for line in top], "showgrid": False}
    return {
        "data": charts.spend_bars([line.spend.rows[currency] for line in top], [line.link for line in top], currency),
        "layout": {
            "xaxis": charts.axis(currency),
            "yaxis": {**yaxis, "range": [max(len(top), 4) - 0.5, -0.5], "zeroline": False},
            "hovermode": "y unified",
            "bargap": 0.35,
        },
    }
