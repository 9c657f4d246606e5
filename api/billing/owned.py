from dataclasses import replace

from django.http import HttpResponseBase
from drf_spectacular.utils import extend_schema
from rest_framework import serializers
from rest_framework.decorators import api_view
from rest_framework.request import Request
from rest_framework.response import Response

from accounts.access import signed_in
from api.base import valid
from api.billing import inputs
from api.billing.schemas import amount
from billing.reports import owned
from billing.reports.exports import download


class OwnedFigures(serializers.Serializer):
    capacity_gpu_hours = serializers.FloatField()
    gpu_hours = serializers.FloatField(help_text="Held by Skyfare's runs.")
    used = serializers.FloatField(allow_null=True, help_text="`gpu_hours` as a share of the capacity.")
    internal = amount("At the internal rate. It is on no bill.")
    cloud_on_demand = amount("See `basis`.", null=True)
    cloud_lowest = amount("The same on any market.", null=True)
    unpriced_gpu_hours = serializers.FloatField(help_text="No cloud listed these GPUs, so they are in neither figure.")


class OwnedMachines(OwnedFigures):
    account = serializers.CharField()
    accelerator = serializers.CharField(allow_null=True)
    gpus = serializers.IntegerField(allow_null=True, help_text="Now.")


class OwnedRow(OwnedFigures):
    key = serializers.CharField(allow_blank=True)


class OwnedDay(OwnedFigures):
    day = serializers.DateField()


class OwnedJson(serializers.Serializer):
    by = serializers.CharField()
    simulated = serializers.BooleanField()
    partial = serializers.BooleanField(help_text="The use is only your teams'.")  # type: ignore[assignment]
    currency = serializers.CharField()
    machines = OwnedMachines(many=True)
    rows = OwnedRow(many=True, help_text="The most GPU-hours first.")
    days = OwnedDay(many=True)
    total = OwnedFigures()
    basis = serializers.CharField(help_text="How the cloud figures were reached.")


@extend_schema(parameters=[inputs.OwnedQuery], responses=OwnedJson)
@api_view(["GET"])
def usage(request: Request) -> HttpResponseBase:
    """How much of your own machines was used, by whom, and what those hours would have cost in a cloud."""
    asked = valid(inputs.OwnedQuery, request.query_params)
    scope = inputs.scope_of(signed_in(request), asked)
    found = owned.report(replace(scope, simulated=bool(scope.simulated)), asked["by"])
    return download("skyfare-owned.csv", owned.as_csv(found)) if asked.get("export") else Response(found)
