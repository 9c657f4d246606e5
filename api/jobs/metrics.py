"""A run's metrics, with their curves."""

from datetime import UTC, datetime

from drf_spectacular.utils import extend_schema
from rest_framework import serializers
from rest_framework.decorators import api_view
from rest_framework.request import Request
from rest_framework.response import Response

from accounts.access import signed_in
from api.base import valid
from core.times import iso
from jobs.runs import lookup
from jobs.storage import metrics
from skyfare.errors import NotFound
from skyfare.points import as_json, unpack
from skyfare.spec.base import did_you_mean


class MetricsQuery(serializers.Serializer):
    name = serializers.ListField(
        child=serializers.CharField(max_length=120), required=False, max_length=100, help_text="Default: all."
    )


class MetricsJson(serializers.Serializer):
    metrics = serializers.DictField(
        child=serializers.DictField(),
        help_text="By name: `last`, `min`, `max`, `step`, and `points`, each with its `step`, `at` and `value`. "
        'A value that is not finite is "NaN", "Infinity" or "-Infinity".',
    )


@extend_schema(parameters=[MetricsQuery], responses=MetricsJson)
@api_view(["GET"])
def run_metrics(request: Request, name: str) -> Response:
    """Each metric's exact last, least and greatest value, and its curve, which is thinned past 1,000 points."""
    run, names = lookup.find(signed_in(request), name), valid(MetricsQuery, request.query_params).get("name")
    found = metrics.summaries([run])[run.pk]
    for asked in (each for each in names or () if each not in found):
        known = f" It has {', '.join(list(found)[:20])}." if found else " It has logged none."
        raise NotFound(f"{run} has no metric {asked}.{did_you_mean(asked, found) or known}")
    shown = {}
    for metric, curve in run.series.filter(name__in=names or found).order_by("pk").values_list("name", "curve"):
        points = [
            {"step": step, "at": iso(datetime.fromtimestamp(at, UTC)), "value": as_json(value)}
            for step, at, value in unpack(curve)
        ]
        shown[metric] = {**found[metric].as_json(), "points": points}
    return Response({"metrics": shown})
