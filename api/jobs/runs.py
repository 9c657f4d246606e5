from django.http import HttpResponse
from drf_spectacular.utils import OpenApiParameter, extend_schema
from rest_framework import viewsets
from rest_framework.decorators import action, api_view
from rest_framework.request import Request
from rest_framework.response import Response

from accounts.access import signed_in
from api.base import NewestFirst, page_of, valid
from api.declared import refuse_unknown
from api.jobs import schemas
from core import sql
from jobs import pulses
from jobs.models import Run
from jobs.runs import actions, cancelling, descriptions, intake, lookup, pipelines, submission
from jobs.storage import logs, uploads
from pricing.quotes import quote_json
from skyfare.dimensions import RUN_FILTERS
from skyfare.errors import BadInput, NotFound

IDEMPOTENCY_KEY = OpenApiParameter(
    "Idempotency-Key", str, "header", description="Sending the same key again returns the first run."
)


def idempotency_key(request: Request) -> str | None:
    key = request.headers.get("Idempotency-Key") or None
    if key and (len(key) > 150 or not key.isprintable()):
        raise BadInput("An Idempotency-Key is up to 150 printable characters.")
    return key


class RunViewSet(viewsets.GenericViewSet):
    queryset = Run.objects.none()
    serializer_class = schemas.RunJson
    pagination_class = NewestFirst
    lookup_field = "name"
    lookup_value_regex = "[^/]+"

    def get_object(self) -> Run:
        return lookup.find(signed_in(self.request), self.kwargs["name"])

    @extend_schema(parameters=[schemas.RunFilter])
    def list(self, request: Request) -> Response:
        """Your teams' runs, newest first."""
        lookups = {"state": "state__in", "since": "created_at__gte"} | {each.key: each.lookup for each in RUN_FILTERS}
        filters = valid(schemas.RunFilter, request.query_params) if request.query_params.keys() - {"limit"} else {}
        asked = {lookups.get(key, key): value for key, value in filters.items()}
        found = lookup.visible_runs(signed_in(request))
        found = found.filter(lookup.matching(asked.pop("q"))) if "q" in asked else found
        found = found.filter(user=signed_in(request)) if asked.pop("mine", False) else found
        ids = [row["id"] for row in self.paginate_queryset(found.filter(**asked).values("id")) or ()]
        page = sql.find(Run, pk__in=ids, order="-id", defer=("document",))
        sql.attach(page, "user", "team", "policy")
        return self.get_paginated_response(descriptions.describe(page) if page else [])

    @extend_schema(request=schemas.NewRun, parameters=[IDEMPOTENCY_KEY], responses={201: schemas.RunJson})
    def create(self, request: Request) -> Response:
        """Submit a task. The reply also holds the `quote` that it was routed by."""
        asked = schemas.NewRun(data=request.data).submission(idempotency_key(request))
        run = submission.submit(signed_in(request), asked)
        return Response({**descriptions.describe([run])[0], "quote": run.quote and quote_json(run.quote)}, 201)

    def retrieve(self, request: Request, name: str) -> Response:
        return Response(descriptions.describe_named(signed_in(request), self.get_object(), name))

    @extend_schema(request=None)
    @action(["POST"], detail=True)
    def cancel(self, request: Request, name: str) -> Response:
        user = signed_in(request)
        cancelling.refuse_replicas([lookup.find(user, name)])
        return Response(descriptions.describe_named(user, actions.cancel_named(user, name), name))

    @extend_schema(request=schemas.RunNames, responses=schemas.Runs, operation_id="runs_cancel_several")
    @action(["POST"], detail=False, url_path="cancel")
    def cancel_several(self, request: Request) -> Response:
        """Cancel up to 500 runs. If one is unknown, or is not yours to cancel, none is cancelled."""
        names = valid(schemas.RunNames, request.data)["runs"]
        return Response({"runs": cancelling.cancel_all(signed_in(request), names)})

    @extend_schema(request=schemas.NewLimits)
    @action(["POST"], detail=True)
    def retry(self, request: Request, name: str) -> Response:
        """Take an ended run on from its last checkpoint, with new limits if any are given."""
        run = actions.retry(signed_in(request), self.get_object(), valid(schemas.NewLimits, request.data))
        return Response(descriptions.describe_named(signed_in(request), run, name))

    @extend_schema(responses=schemas.QuoteJson)
    @action(["GET"], detail=True)
    def quote(self, request: Request, name: str) -> Response:
        """The run's latest quote. For a pipeline, that is its present stage, and `stages` has all."""
        run = self.get_object()
        if run.quote:
            stages = pipelines.latest_quote(signed_in(request), name) if run.pipeline == name else None
            return Response({**(stages or {}), **quote_json(run.quote)})
        raise NotFound("This run has no quote.")

    @extend_schema(responses=schemas.EventJson(many=True))
    @action(["GET"], detail=True)
    def events(self, request: Request, name: str) -> Response:
        """The run's history, oldest first."""
        return page_of(request, self.get_object().events.all(), schemas.EventJson().to_representation, "id")

    @extend_schema(parameters=[schemas.LogQuery], responses={(200, "text/plain"): str, 204: None})
    @action(["GET"], detail=True)
    def logs(self, request: Request, name: str) -> HttpResponse:
        """Up to 1 MB of the log. Log-Offset is where to go on from, and Log-Complete says that nothing will follow.
        With `wait`, a reply of 204 means ask again."""
        run, asked = self.get_object(), valid(schemas.LogQuery, request.query_params)
        command = logs.command_of(run, asked.get("command"))
        seen = pulses.serial(pulses.of_log(command.pk))
        size, ended = logs.extent(command)
        offset = asked["offset"] if asked["offset"] >= 0 else max(0, size + asked["offset"])
        offset, data = logs.page(command, offset)
        if not data and not ended and asked["wait"]:
            return pulses.hold(pulses.of_log(command.pk), seen, asked["wait"])
        headers = {"Log-Offset": offset + len(data), "Log-Size": size}
        headers["Log-Complete"] = int(ended and offset + len(data) >= size)
        return HttpResponse(data, "text/plain; charset=utf-8", headers=headers)


@extend_schema(request=dict, responses={201: dict})
@api_view(["POST"])
def create_upload(request: Request) -> Response:
    """List a task's local files. PUT each `missing` chunk to its URL, then submit the task with this `id`."""
    intake.require_disk()
    refuse_unknown(request.data if isinstance(request.data, dict) else (), uploads.NewUpload.model_fields)
    asked = uploads.NewUpload.model_validate(request.data, extra="forbid")
    upload, missing = uploads.begin(signed_in(request), asked)
    return Response({"id": upload.pk, "missing": missing}, 201)
