"""How pages write money, times and clouds."""

import json
from datetime import datetime, timedelta
from decimal import Decimal
from typing import Any

from django import template
from django.templatetags.static import static
from django.utils import timezone
from django.utils.html import format_html

from jobs.experiments.lookup import url_of
from providers.models import CLOUD_NAMES
from skyfare import comparison, display
from web import charts
from web.charts import tint
from web.experiments.links import pages_of
from web.runs import holding
from web.wording import for_page

register = template.Library()
register.simple_tag(charts.script_url, name="plotly_url")
register.filter("as_json", json.dumps)
register.filter(display.probes_text)
register.filter(display.worked_on)
register.filter(display.billed_text)
register.filter(comparison.outcome_of)
register.filter("experiment_url", url_of)
register.filter(display.has_cloud_part)
register.filter(display.terms)
UNKNOWN = "–"


@register.filter
def money(amount: Decimal | str | None, currency: str = "USD") -> str:
    return UNKNOWN if amount in (None, "") else display.money(amount, currency).replace("-", "−")


@register.filter
def amounts(by_currency: dict[str, Decimal]) -> str:
    return " + ".join(money(amount, currency) for currency, amount in by_currency.items()) or UNKNOWN


@register.filter
def together(cost: dict[str, Any]) -> Decimal:
    """A run's cloud and internal parts as they are shown, so that the three add up."""
    parts = (Decimal(cost[key]) for key in ("total", "internal"))
    return sum((round(each, 4 if abs(each) < Decimal("0.1") else 2) for each in parts), Decimal(0))


@register.filter
def round_money(amount: Decimal | str | None, currency: str = "USD") -> str:
    """For headlines, where cents on hundreds are noise."""
    if amount and Decimal(amount) >= 100:
        return money(round(Decimal(amount), 0), currency).replace(".00", "")
    return money(amount, currency)


@register.filter
def at(values: dict[str, Any], key: str) -> Any:
    return values[key]


@register.filter
def percent(share: float | Decimal | None) -> str:
    return UNKNOWN if share is None else f"{share:.0%}"


@register.filter
def duration(length: timedelta | float | None) -> str:
    if length is None:
        return UNKNOWN
    return display.duration_text(length.total_seconds() if isinstance(length, timedelta) else length)


@register.filter
def ago(moment: datetime | str | None) -> str:
    if not moment:
        return "never"
    at = datetime.fromisoformat(moment) if isinstance(moment, str) else moment
    since = (timezone.now() - at).total_seconds()
    text = f"{display.duration_text(since, 1)} ago" if since > -5 else f"in {display.duration_text(-since, 1)}"
    exact = f"{at:%Y-%m-%d %H:%M:%S} UTC"
    return format_html('<time datetime="{}" title="{}">{}</time>', at.isoformat(timespec="seconds"), exact, text)


register.filter(tint)
register.filter("worded", for_page)


@register.filter
def cloud(provider: str) -> str:
    return format_html('<span class="cloud {}">{}</span>', tint(provider), CLOUD_NAMES.get(provider, provider))


@register.filter
def host(url: str) -> str:
    return url.split("/")[2]


@register.filter
def badge(word: str) -> str:
    return format_html('<span class="badge {}">{}</span>', word, str(word).replace("-", " "))


@register.simple_tag(takes_context=True)
def tab(context: Any, path: str, label: str) -> str:
    current = context["request"].path.startswith(path)
    return format_html('<a href="{}" aria-current="page">{}</a>' if current else '<a href="{}">{}</a>', path, label)


@register.simple_tag(takes_context=True)
def experiment_page(context: Any, name: str | None, team: object = None) -> str:
    """Its address, if it has runs that the reader may see."""
    return pages_of(context["user"], [name], str(team or "")).get(name or "", "")


@register.inclusion_tag("parts/copy.html")
def copyable(text: str) -> dict[str, str]:
    return {"text": text}


@register.inclusion_tag("parts/field.html")
def show_field(field: Any) -> dict[str, Any]:
    return {"field": field}


@register.filter
def with_rates(runs: list[dict[str, Any]]) -> list[tuple[dict[str, Any], Decimal | None, str]]:
    """Each described run with what it costs an hour now and what sets it apart, so that no table leaves those out."""
    rates = holding.rates([run["id"] for run in runs])
    return [(run, rates.get(run["id"]), text) for run, text in zip(runs, comparison.settings_of(runs), strict=True)]


@register.filter
def signed(share: Decimal | None) -> str:
    return UNKNOWN if share is None else f"{share:+,.0%}".replace("-", "−")


@register.filter
def per_day(per_hour: float) -> str:
    return f"{per_hour * 24:.2f}"


@register.filter
def health(word: str) -> str:
    tone = {"healthy": "good", "late": "warn", "failing": "bad"}.get(word, "")
    return format_html('<span class="badge {}">{}</span>', tone, word)


@register.simple_tag
def state_icon(state: str) -> str:
    return static({"succeeded": "state-good.svg", "failed": "state-bad.svg"}.get(state, "logo.svg"))


@register.filter
def sentence(text: str) -> str:
    return text if text.endswith(".") else f"{text}."
