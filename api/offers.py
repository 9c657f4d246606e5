from typing import Any

from drf_spectacular.utils import extend_schema
from rest_framework import serializers
from rest_framework.decorators import api_view
from rest_framework.request import Request
from rest_framework.response import Response

from accounts.access import found, signed_in
from api.base import page_of, paged, valid
from core import times
from core.money import money_text
from pricing import evidence, offers
from pricing.models import SPOT, Offer
from providers.access import hidden_from
from providers.registry import any_cloud_connected
from skyfare import gpus
from skyfare.errors import BadInput
from skyfare.spec import accelerators


class OfferJson(serializers.Serializer):
    provider = serializers.CharField()
    region = serializers.CharField()
    zone = serializers.CharField()
    instance_type = serializers.CharField()
    accelerator = serializers.CharField(allow_null=True)
    count = serializers.IntegerField()
    market = serializers.ChoiceField(["spot", "on-demand"])
    price_per_hour = serializers.CharField()
    seen_at = serializers.DateTimeField()
    simulated = serializers.BooleanField()
    internal = serializers.BooleanField(help_text="It is one of your own machines, and its price is an internal rate.")


class ListedOffer(OfferJson):
    id = serializers.IntegerField()
    available = serializers.IntegerField(allow_null=True, help_text="Machines to be had, where the cloud says.")


class OfferFilter(serializers.Serializer):
    gpus = serializers.CharField(required=False, help_text="A100 for any number of them, or A100:8.")
    cloud = serializers.CharField(required=False)
    sandbox = serializers.BooleanField(default=False)


@paged
@extend_schema(parameters=[OfferFilter], responses=ListedOffer(many=True))
@api_view(["GET"])
def list_offers(request: Request) -> Response:
    """Current offers, cheapest first. They are simulated while no cloud is connected."""
    asked = valid(OfferFilter, request.query_params)
    simulated = asked["sandbox"] or not any_cloud_connected()
    found = offers.shown_to(signed_in(request), simulated)
    if cloud := asked.get("cloud"):
        found = found.filter(provider=cloud.lower())
    if text := asked.get("gpus"):
        try:
            wanted = accelerators.parse(text)
        except ValueError as error:
            raise BadInput(str(error), field="gpus") from None
        if not wanted.cards():
            nearest = ", ".join(gpus.nearest_names(wanted.name))
            raise BadInput(f"Unknown GPU {wanted.name}. The nearest known ones: {nearest}.", field="gpus")
        found = found.filter(offers.with_gpus(wanted))
        if ":" in text and text.rpartition(":")[2].strip().isdigit():
            found = found.filter(count=int(wanted.count))

    def shown(offer: Offer) -> dict[str, Any]:
        return {"id": offer.pk, **offers.offer_json(offer, simulated, offer.seen_at), "available": offer.available}

    return page_of(request, found, shown, "price_per_hour", "provider", "zone", "id")


class PriceJson(serializers.Serializer):
    at = serializers.DateTimeField()
    price_per_hour = serializers.CharField()


class HistoryJson(serializers.Serializer):
    simulated = serializers.BooleanField()
    reclaims_per_hour = serializers.FloatField(allow_null=True)
    prices = PriceJson(many=True)


@extend_schema(responses=HistoryJson)
@api_view(["GET"])
def offer_history(request: Request, pk: int) -> Response:
    """An offer's price over the last 30 days, and how often it is reclaimed."""
    offer = found(
        Offer.objects.filter(pk=pk).exclude(account__in=hidden_from(signed_in(request))), "There is no such offer."
    )
    changes = [{"at": times.iso(at), "price_per_hour": money_text(price)} for at, price in offers.price_history(offer)]
    rate = evidence.reclaims_per_hour(offer) if offer.market == SPOT else None
    return Response(
        {"simulated": offer.account.simulated or offer.account.in_sandbox, "reclaims_per_hour": rate, "prices": changes}
    )
