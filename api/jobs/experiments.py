from urllib.parse import unquote

from drf_spectacular.utils import extend_schema
from rest_framework import serializers
from rest_framework.decorators import api_view
from rest_framework.request import Request
from rest_framework.response import Response

from accounts.access import signed_in
from api.base import valid
from jobs.experiments import cancelling, lookup, progress, results


class Whose(serializers.Serializer):
    team = serializers.CharField(required=False, help_text="Needed where several teams that you see use the name.")


class ProgressJson(serializers.Serializer):
    name = serializers.CharField()
    team = serializers.CharField()
    state = serializers.CharField(
        help_text="running until all its jobs have ended; then failed, cancelled or succeeded"
    )
    counts = serializers.DictField(child=serializers.IntegerField(), help_text="Its jobs by state, or `stopped-early`.")
    settled = serializers.BooleanField(help_text="Its jobs hold no machines, except those kept for debugging.")


class ExperimentJson(ProgressJson):
    simulated = serializers.BooleanField(help_text="All of its runs are.")
    cost = serializers.DictField(help_text="As a run's. It leaves out simulated runs if there are real ones.")
    simulated_cost = serializers.DictField(allow_null=True, help_text="Of the runs that `cost` leaves out.")
    varied = serializers.ListField(child=serializers.CharField(), help_text="The parameters that differ.")
    runs = serializers.ListField(child=serializers.DictField(), help_text="Each a run, with `params` and `metrics`.")


@extend_schema(parameters=[Whose], responses=ExperimentJson)
@api_view(["GET"])
def experiment(request: Request, name: str) -> Response:
    """An experiment's runs with their parameters and metrics, the best of them, and its cost."""
    asked = valid(Whose, request.query_params)
    return Response(results.describe(lookup.find(signed_in(request), unquote(name), asked.get("team"))))


@extend_schema(parameters=[Whose], responses=ProgressJson)
@api_view(["GET"])
def experiment_progress(request: Request, name: str) -> Response:
    """Whether it has ended. This is cheap to ask for often."""
    team = valid(Whose, request.query_params).get("team")
    return Response(progress.progress(lookup.find(signed_in(request), unquote(name), team)))


@extend_schema(request=Whose, responses=ExperimentJson)
@api_view(["POST"])
def cancel(request: Request, name: str) -> Response:
    """Cancel its jobs that are under way. Its clusters and services are left as they are."""
    team = valid(Whose, request.data).get("team")
    return Response(results.describe(cancelling.cancel(signed_in(request), unquote(name), team)))
