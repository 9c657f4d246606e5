from urllib.parse import unquote

from django.http import HttpResponseBase
from drf_spectacular.utils import extend_schema
from rest_framework import serializers
from rest_framework.decorators import api_view
from rest_framework.request import Request
from rest_framework.response import Response

from accounts.access import signed_in
from api.base import NewestFirst, paged, valid
from billing.reports import experiments, exports
from jobs.experiments import cancelling, lookup, progress, results


class Whose(serializers.Serializer):
    team = serializers.CharField(required=False, help_text="Needed where several teams that you see use the name.")


class ExperimentQuery(Whose):
    metric = serializers.CharField(required=False, help_text="To rank by. Default: its sweep's, or the likeliest.")
    direction = serializers.ChoiceField(["min", "max"], required=False)
    export = serializers.ChoiceField(["csv"], required=False)


class ExperimentFilter(serializers.Serializer):
    team = serializers.CharField(required=False)
    q = serializers.CharField(required=False, help_text="Part of a name.")


class ListedExperimentJson(serializers.Serializer):
    name = serializers.CharField()
    team = serializers.CharField()
    runs = serializers.IntegerField()
    under_way = serializers.IntegerField()
    last_submitted_at = serializers.DateTimeField()
    accrued = serializers.CharField(allow_null=True, help_text="In USD, by its real runs.")
    simulated_accrued = serializers.CharField(allow_null=True)
    internal = serializers.CharField(allow_null=True, help_text="In USD, on your own machines.")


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
    goal = serializers.DictField(allow_null=True, help_text="The `metric` and `direction` that rank its runs.")
    best = serializers.DictField(allow_null=True, help_text="The `run`, its last `value` and its `params`.")
    forecast = serializers.DictField(allow_null=True, help_text="What it should have accrued by its end, as `cost`.")
    saved = serializers.DictField(allow_null=True, help_text="An estimate of what stopping runs early saved.")
    sweeps = serializers.ListField(child=serializers.DictField())
    varied = serializers.ListField(child=serializers.CharField(), help_text="The parameters that differ.")
    runs = serializers.ListField(child=serializers.DictField(), help_text="Each a run, with `params` and `metrics`.")


@paged
@extend_schema(parameters=[ExperimentFilter], responses=ListedExperimentJson(many=True))
@api_view(["GET"])
def experiment_list(request: Request) -> Response:
    """Your teams' experiments, the one with the newest run first."""
    user, asked, pages = signed_in(request), valid(ExperimentFilter, request.query_params), NewestFirst()
    pages.ordering = "-newest"
    rows = pages.paginate_queryset(experiments.grouped(user, asked.get("team", ""), asked.get("q", "")), request)
    return pages.get_paginated_response(experiments.describe(user, rows))


@extend_schema(parameters=[ExperimentQuery], responses=ExperimentJson)
@api_view(["GET"])
def experiment(request: Request, name: str) -> HttpResponseBase:
    """An experiment's runs with their parameters and metrics, the best of them, and its cost.

    In the name, encode `/` and `%` twice.
    """
    asked = valid(ExperimentQuery, request.query_params)
    found = lookup.find(signed_in(request), unquote(name), asked.get("team"))
    whole = results.describe(found, asked.get("metric", ""), asked.get("direction", ""))
    return (
        exports.download("skyfare-experiment.csv", experiments.as_csv(whole)) if "export" in asked else Response(whole)
    )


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
