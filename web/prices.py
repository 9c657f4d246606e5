"""Current offers per GPU-hour, and how their prices have moved."""

from collections import defaultdict
from collections.abc import Sequence
from typing import Any

from django import forms
from django.core.paginator import Paginator
from django.db.models import BigIntegerField, F, Min, QuerySet
from django.db.models.functions import Cast
from django.http import HttpRequest, HttpResponse
from django.shortcuts import render
from django.utils import timezone

from accounts.access import signed_in
from operations.status import accounts
from pricing import evidence, offers
from pricing.cooldowns import cooldown_reasons
from pricing.models import ON_DEMAND, SPOT, Offer
from providers.access import hidden_from
from providers.descriptors import owned_providers
from providers.models import CLOUD_NAMES
from providers.registry import any_cloud_connected
from skyfare.spec.resources import CLOUDS
from web import charts

MAX_POINTS = 400
DASHES = {SPOT: "solid", ON_DEMAND: "dash"}


class Filters(forms.Form):
    gpu = forms.CharField(label="GPU", required=False)
    cloud = forms.ChoiceField(choices=[("", "All"), *((name, CLOUD_NAMES[name]) for name in CLOUDS)], required=False)
    market = forms.ChoiceField(choices=[("", "Both"), (SPOT, "Spot"), (ON_DEMAND, "On demand")], required=False)
    offer = forms.IntegerField(required=False, min_value=1, max_value=2**62)


def prices(request: HttpRequest) -> HttpResponse:
    user = signed_in(request)
    filters, simulated = Filters(request.GET), not any_cloud_connected()
    filters.is_valid()
    asked, found = filters.cleaned_data, offers.shown_to(user, simulated).filter(count__gt=0)
    names = found.values_list("accelerator", flat=True).order_by("accelerator").distinct()
    filters.fields["gpu"].widget = forms.Select(choices=[("", "All"), *((name, name) for name in names)])
    lookups = {"accelerator": asked.get("gpu"), "provider": asked.get("cloud"), "market": asked.get("market")}
    found = found.filter(**{lookup: value for lookup, value in lookups.items() if value})
    hidden = set(hidden_from(user).values_list("name", flat=True))
    polls = [each for each in accounts() if each["simulated"] == simulated and each["name"] not in hidden]
    context: dict[str, Any] = {"filters": filters, "simulated": simulated, "polls": polls}
    if asked.get("gpu"):
        ranked = found.order_by(Cast("price_per_hour", BigIntegerField()) / F("count"), "pk")
        page = Paginator(ranked, 50).get_page(request.GET.get("page"))
        charted = list(found.filter(pk=asked["offer"])) if asked.get("offer") else _best(ranked)
        context |= {"page": page, "rows": _rows(list(page)), "history": charted and _history(charted)}
    else:
        listed = set(found.order_by().values_list("provider", flat=True).distinct())
        columns = [name for name in CLOUDS if name in listed or name not in owned_providers()]
        context |= {"clouds": [asked["cloud"]] if asked.get("cloud") else columns}
        context["lowest"] = _lowest(found, context["clouds"])
    return render(request, "web/prices.html", context)


def _lowest(found: QuerySet[Offer], clouds: Sequence[str]) -> list[tuple[str, list[dict[str, Any]]]]:
    """For each GPU and cloud, the lowest price per GPU-hour on each market."""
    cells: dict[str, dict[str, dict[str, Any]]] = defaultdict(lambda: defaultdict(dict))
    groups = found.exclude(available=0).values_list("accelerator", "provider", "market", "count")
    for gpu, cloud, market, count, price in groups.annotate(Min("price_per_hour")):
        cell, key = cells[gpu][cloud], "spot" if market == SPOT else "on_demand"
        cell["internal"] = cloud in owned_providers()
        cell[key] = min(cell.get(key, price), price / count)
    for row in cells.values():
        min(row.values(), key=_paid)["best"] = True
    return [(gpu, [row[cloud] for cloud in clouds]) for gpu, row in sorted(cells.items())]


def _paid(cell: dict[str, Any]) -> Any:
    return 0 if cell["internal"] else min(cell[key] for key in ("spot", "on_demand") if key in cell)


def _rows(shown: list[Offer]) -> list[dict[str, Any]]:
    why_cooling = cooldown_reasons()
    return [
        {
            "offer": offer,
            "per_gpu": offer.price_per_hour / offer.count,
            "reclaims": evidence.reclaims_per_hour(offer) or None,
            "obstacle": ("full" if offer.owned else "sold out")
            if offer.available == 0
            else offer.blocked or why_cooling(offer),
        }
        for offer in shown
    ]


def _best(ranked: QuerySet[Offer]) -> list[Offer]:
    """The cheapest of each cloud and market among all that match, whichever page they are on."""
    groups = ranked.order_by("provider", "-market").values_list("provider", "market").distinct()
    return [offer for cloud, market in groups for offer in ranked.filter(provider=cloud, market=market)[:1]]


def _history(charted: list[Offer]) -> charts.Figure:
    data = []
    for offer in charted:
        points = offers.price_history(offer)
        points = [*points[:: len(points) // MAX_POINTS + 1], (timezone.now(), offer.price_per_hour)]
        line = {"shape": "hv", "color": f"--{charts.tint(offer.provider)}", "dash": DASHES[offer.market], "width": 2}
        data.append(
            {
                "name": charts.label(f"{CLOUD_NAMES[offer.provider]} {offer.zone}, {offer.terms}", 50),
                "mode": "lines",
                "x": [f"{at:%Y-%m-%d %H:%M:%S}" for at, _ in points],
                "y": [float(price / offer.count) for _, price in points],
                "line": line,
                "hovertemplate": "%{y:$,.3f}",
            }
        )
    layout = {"xaxis": {"type": "date", "showgrid": False}, "yaxis": {**charts.DOLLARS, "tickformat": ".2f"}}
    return {"data": data, "layout": {**layout, "showlegend": True}}
