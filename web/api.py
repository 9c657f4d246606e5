"""The routes for what only the pages would otherwise offer."""

from django.http import HttpRequest, HttpResponse
from django.shortcuts import render
from drf_spectacular.types import OpenApiTypes
from drf_spectacular.utils import extend_schema
from rest_framework import serializers
from rest_framework.decorators import api_view
from rest_framework.request import Request
from rest_framework.response import Response

from accounts.access import found, signed_in
from accounts.api.base import page_of, paged, valid
from accounts.fields import money_text
from jobs import log_lines, runs
from jobs.models import FallbackPolicy
from pricing import evidence, offers
from pricing.models import SPOT, Offer
from web import home, prices, status
from web.demo import history


class LogSearch(serializers.Serializer):
    q = serializers.CharField(max_length=200)
    offset = serializers.IntegerField(min_value=0, max_value=2**62, default=0)
    command = serializers.IntegerField(required=False, min_value=1, max_value=2**31 - 1, help_text="Default: the last.")


class LineJson(serializers.Serializer):
    offset = serializers.IntegerField()
    text = serializers.CharField()


class MatchesJson(serializers.Serializer):
    lines = LineJson(many=True)
    next_offset = serializers.IntegerField(allow_null=True, help_text="Where to go on from; null at the log's end.")


@extend_schema(parameters=[LogSearch], responses=MatchesJson)
@api_view(["GET"])
def search_log(request: Request, name: str) -> Response:
    """Lines of the log that hold `q`: up to 200, from up to 32 MB."""
    run, asked = runs.find(signed_in(request), name), valid(LogSearch, request.query_params)
    commands = run.commands.filter(number=asked["command"]) if "command" in asked else run.commands.all()
    command = found(commands.order_by("-number"), "command")
    stretch = log_lines.search(command, asked["q"], asked["offset"])
    more = stretch.start < stretch.end < command.log_size
    return Response({"lines": [line._asdict() for line in stretch.lines], "next_offset": stretch.end if more else None})


@extend_schema(responses=OpenApiTypes.OBJECT)
@api_view(["GET"])
def run_task(request: Request, name: str) -> Response:
    """The task that the run was submitted with, without its secrets' values. Submit it to run it again."""
    return Response(runs.find(signed_in(request), name).document)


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
    offer = found(Offer.objects.filter(pk=pk), "offer")
    changes = [{"at": offers.iso(at), "price_per_hour": money_text(price)} for at, price in prices.price_history(offer)]
    rate = evidence.reclaims_per_hour(offer) if offer.market == SPOT else None
    return Response({"simulated": offer.account.simulated, "reclaims_per_hour": rate, "prices": changes})


class PolicyJson(serializers.ModelSerializer):
    name = serializers.CharField()
    clouds = serializers.ListField(child=serializers.CharField(), help_text="Empty allows all.")
    regions = serializers.ListField(child=serializers.CharField(), source="region_names", help_text="Empty allows all.")

    class Meta:
        model = FallbackPolicy
        fields = [
            "name", "mode", "wait_minutes", "max_reclaims", "max_premium", "upgrade_for_deadline", "clouds", "regions",
            "return_to_spot", "move_to_save", "probe",
        ]  # fmt: skip


@paged
@extend_schema(responses=PolicyJson(many=True))
@api_view(["GET"])
def policies(request: Request) -> Response:
    """The policies that a task may name under `fallback`. They are edited in /admin/."""
    return page_of(request, FallbackPolicy.objects.all(), PolicyJson().to_representation, "name")


@extend_schema(responses=OpenApiTypes.OBJECT)
@api_view(["GET"])
def server_status(request: Request) -> Response:
    """Workers, queues, polls, the sweeper and the first-run checklist. For admins."""
    return Response({**status.report(signed_in(request)), "checklist": home.checklist()})


@extend_schema(request=None, responses={201: OpenApiTypes.OBJECT})
@api_view(["POST"])
def fill_demo(request: Request) -> Response:
    """Fill an empty installation with three months of simulated history. For admins."""
    return Response(history.fill(signed_in(request)), 201)


def docs(request: HttpRequest) -> HttpResponse:
    return render(request, "web/api_docs.html")
