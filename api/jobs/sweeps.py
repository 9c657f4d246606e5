from dataclasses import replace
from typing import Any
from urllib.parse import unquote

from drf_spectacular.utils import extend_schema, extend_schema_field
from rest_framework import serializers
from rest_framework.decorators import api_view
from rest_framework.request import Request
from rest_framework.response import Response

from accounts.access import signed_in
from api.base import valid
from api.jobs import schemas
from api.jobs.experiments import ExperimentJson, Whose
from api.jobs.runs import IDEMPOTENCY_KEY, idempotency_key
from jobs.experiments import results, retrying, sweeps
from jobs.experiments.lookup import Experiment, find_to_change
from jobs.runs import descriptions, lookup
from skyfare.errors import BadInput
from skyfare.spec.files import TaskFile
from skyfare.spec.grids import parse_settings
from skyfare.spec.sweeps import Options, changes_for, only_task

OPTIONAL: dict[str, Any] = {"required": False, "allow_null": True}


@extend_schema_field({"anyOf": [{"type": "array", "items": {"type": "object"}}, {"type": "string"}]})
class SettingsField(serializers.JSONField):
    pass


class SweepLimits(serializers.Serializer):
    max_parallel = serializers.IntegerField(**OPTIONAL, help_text="The most runs under way at once.")
    max_cost = serializers.CharField(**OPTIONAL, help_text="In USD, for all tries of all the sweep's runs.")


class NewSweep(SweepLimits, schemas.NewRun):
    experiment = serializers.CharField(**OPTIONAL, help_text="In place of the task's. One of the two is needed.")
    grid = serializers.DictField(**OPTIONAL, help_text="The values of each of the task's `envs` to sweep, as strings.")
    settings = SettingsField(**OPTIONAL, help_text="The `envs` of each run, or CSV text. Each meets all of the grid.")
    changes = serializers.ListField(
        child=serializers.DictField(), **OPTIONAL, help_text="Or, for each run, any keys of the task to replace."
    )
    uploads = serializers.ListField(
        child=serializers.UUIDField(allow_null=True), **OPTIONAL, help_text="Where local files differ: one a run."
    )
    minimize = serializers.CharField(**OPTIONAL, help_text="The metric that the best run has least of.")
    maximize = serializers.CharField(**OPTIONAL, help_text="Or most of.")
    halve_from = serializers.IntegerField(**OPTIONAL, help_text="Stop runs that trail, from this step on.")
    halving_factor = serializers.IntegerField(**OPTIONAL, help_text="One run in this many passes a rung. Default: 2.")
    confirmation = serializers.CharField(**OPTIONAL, help_text="That of the sweep's quote.")

    def asked(self, key: str | None = None) -> sweeps.Asked:
        self.is_valid(raise_exception=True)
        given = self.validated_data
        if isinstance(given["task"], str):
            only_task(TaskFile.parse(given["task"]))
        base, rows = self.submission(key), given.get("settings")
        if given.get("experiment"):
            base = replace(base, task=base.task.overridden(experiment=given["experiment"]))
        if base.upload and given.get("uploads"):
            raise BadInput("uploads: Give either these or `upload`.", field="uploads")
        if given.get("changes") is not None and (rows or given.get("grid")):
            raise BadInput("changes: Give either these, or `grid` and `settings`.", field="changes")
        if not isinstance(rows := parse_settings(rows) if isinstance(rows, str) else rows, list | None):
            raise BadInput("settings: Give a list with the `envs` of each run, or CSV text.", field="settings")
        changes = changes_for(base.task, given.get("grid"), rows) if given.get("changes") is None else given["changes"]
        return sweeps.Asked(base, changes, Options.given(given), given.get("uploads"))


class SweepQuoteJson(schemas.QuoteJson):
    runs = serializers.IntegerField()
    at_once = serializers.IntegerField()
    price_per_hour = serializers.CharField(allow_null=True, help_text="With that many running.")
    expected_cost = serializers.CharField(allow_null=True, help_text="If all run to their end. Null where unknown.")
    max_cost = serializers.CharField(allow_null=True)
    varied = serializers.ListField(child=serializers.CharField())
    needs = serializers.ListField(child=serializers.DictField(), help_text="Each an `offer`, and how many `runs`.")


class SweptJson(ExperimentJson):
    submitted = serializers.ListField(child=serializers.CharField(), help_text="This sweep's runs, in order.")


class RetriedJson(ExperimentJson):
    retried = serializers.ListField(child=serializers.CharField())
    not_retried = serializers.DictField(child=serializers.CharField(), help_text="Why not, by the run's name.")


class RetryFailed(SweepLimits, Whose):
    """The limits replace those of the newest sweep that has a failed run, or else of the newest."""


@extend_schema(request=NewSweep, responses=SweepQuoteJson)
@api_view(["POST"])
def quote_sweep(request: Request) -> Response:
    """What submitting this sweep would do now, or the error that it would get. Nothing is created."""
    return Response(sweeps.quote(signed_in(request), NewSweep(data=request.data).asked()))


@extend_schema(request=NewSweep, parameters=[IDEMPOTENCY_KEY], responses={201: SweptJson})
@api_view(["POST"])
def submit_sweep(request: Request) -> Response:
    """Submit a run for each setting, all or none. The reply is their experiment."""
    sweep = sweeps.submit(signed_in(request), NewSweep(data=request.data).asked(idempotency_key(request)))
    names = list(sweep.runs.order_by("pk").values_list("name", flat=True))
    return Response({**results.describe(Experiment(sweep.team, sweep.experiment)), "submitted": names}, 201)


@extend_schema(request=RetryFailed, responses=RetriedJson)
@api_view(["POST"])
def retry_failed(request: Request, name: str) -> Response:
    """Take each of an experiment's failed runs on from its last checkpoint. Those of a sweep wait for their turn."""
    user, given = signed_in(request), valid(RetryFailed, request.data)
    experiment = find_to_change(user, unquote(name), given.get("team"), "retry")
    retried, refused = retrying.retry_failed(user, experiment, Options.given(given))
    return Response({**results.describe(experiment), "retried": retried, "not_retried": refused})


@extend_schema(request=None, responses=schemas.RunJson)
@api_view(["POST"])
def continue_run(request: Request, name: str) -> Response:
    """Take on a run that its sweep stopped early. It is not stopped again."""
    user = signed_in(request)
    return Response(descriptions.describe([retrying.continue_stopped(user, lookup.find(user, name))])[0])
