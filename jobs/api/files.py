"""A run's files, on their way in and out."""

from django.http import HttpRequest, HttpResponse, HttpResponseBase, StreamingHttpResponse
from django.utils.http import content_disposition_header
from django.views.decorators.http import require_GET
from drf_spectacular.types import OpenApiTypes
from drf_spectacular.utils import extend_schema
from rest_framework import serializers
from rest_framework.decorators import api_view
from rest_framework.request import Request
from rest_framework.response import Response

from accounts.access import require_member, signed_in
from accounts.api.base import valid
from jobs import results, runs, uploads
from jobs.models import Run
from skyfare.errors import SkyfareError


class ResultsQuery(serializers.Serializer):
    before = serializers.IntegerField(
        required=False, min_value=1, max_value=2**31 - 1, help_text="Give a checkpoint with a lower number than this."
    )


def _own_run(request: HttpRequest | Request, name: str) -> Run:
    run = runs.find(signed_in(request), name)
    require_member(signed_in(request), run.team, "download this run's results")
    return run


@extend_schema(responses=OpenApiTypes.OBJECT)
@api_view(["GET"])
def upload_limits(request: Request) -> Response:
    """The most `bytes` and `files` that one upload may hold."""
    return Response(uploads.limits())


@extend_schema(parameters=[ResultsQuery], responses=OpenApiTypes.OBJECT)
@api_view(["GET"])
def run_results(request: Request, name: str) -> Response:
    """The run's last checkpoint and its outputs, as lists of files with signed URLs."""
    return Response(results.links(_own_run(request, name), **valid(ResultsQuery, request.query_params)))


@require_GET
def download(request: HttpRequest, name: str) -> HttpResponseBase:
    try:
        stream = results.archive(_own_run(request, name))
    except SkyfareError as error:
        return HttpResponse(error.message, "text/plain; charset=utf-8", error.http_status)
    disposition = content_disposition_header(True, f"{name}.tar") or ""
    return StreamingHttpResponse(stream, content_type="application/x-tar", headers={"Content-Disposition": disposition})
