"""What the API takes, and for its schema, what it gives."""

from typing import Any

from drf_spectacular.utils import extend_schema_field
from rest_framework import serializers

from api import task_schema
from api.offers import OfferJson
from jobs.models import Kind, State
from jobs.runs import cancelling
from jobs.runs.resolution import Submission
from skyfare.dimensions import RUN_FILTERS
from skyfare.spec import Task
from skyfare.spec.files import TaskFile


@extend_schema_field(task_schema.FIELD)
class TaskField(serializers.JSONField):
    pass


class NewRun(serializers.Serializer):
    task = TaskField(help_text="A task: the keys of a task file, or its YAML as one string.")
    cloud = serializers.CharField(required=False, allow_null=True, help_text="`cheapest`, or a cloud's name.")
    sandbox = serializers.BooleanField(default=False)
    upload = serializers.UUIDField(required=False, allow_null=True, help_text="From /api/v1/uploads/.")
    resume_from = serializers.CharField(
        required=False, allow_null=True, help_text="A run of your team, whose checkpoint and kept files to start from."
    )
    confirmation = serializers.CharField(
        required=False,
        allow_null=True,
        max_length=200,
        help_text="A quote's. The launch is then refused, with `quote_changed`, unless it is much as quoted.",
    )

    def submission(self, idempotency_key: str | None = None) -> Submission:
        self.is_valid(raise_exception=True)
        asked = {name: value for name, value in self.validated_data.items() if name in NewRun._declared_fields}
        written = asked.pop("task")
        task = TaskFile.parse(written).only_task() if isinstance(written, str) else Task.from_document(written)
        return Submission(task, **asked, idempotency_key=idempotency_key)


class NewLimits(serializers.Serializer):
    """Each replaces the task's."""

    max_cost = serializers.CharField(required=False, help_text="In USD, for all the run's tries together.")
    max_duration = serializers.CharField(required=False, help_text="Like 48h.")
    max_price_per_hour = serializers.CharField(required=False, help_text="In USD, for all nodes together.")


class RunNames(serializers.Serializer):
    runs = serializers.ListField(
        child=serializers.CharField(max_length=100), max_length=cancelling.MOST, help_text="Their names or ids."
    )


class Runs(serializers.Serializer):
    runs = serializers.ListField(child=serializers.DictField(), help_text="Each a run, in the order asked.")


class RunFilter(serializers.Serializer):
    kind = serializers.ChoiceField(Kind.values, required=False)
    mine = serializers.BooleanField(default=False)
    state = serializers.ListField(child=serializers.ChoiceField(State.values), required=False)
    since = serializers.DateTimeField(required=False, help_text="Submitted at or after this.")
    q = serializers.CharField(required=False, help_text="Part of a name, an experiment or a model family.")

    def get_fields(self) -> dict[str, Any]:
        return super().get_fields() | {each.key: serializers.CharField(required=False) for each in RUN_FILTERS}


class LogQuery(serializers.Serializer):
    offset = serializers.IntegerField(
        default=0, min_value=-(2**62), max_value=2**62, help_text="Negative: from the end."
    )
    wait = serializers.FloatField(default=0, min_value=0, max_value=60, help_text="Seconds to wait for more.")
    command = serializers.IntegerField(required=False, min_value=1, max_value=2**31 - 1, help_text="Default: the last.")


class CandidateJson(OfferJson):
    num_nodes = serializers.IntegerField(required=False, help_text="The price is for all of them.")
    expected_cost = serializers.CharField()
    expected_seconds = serializers.IntegerField(
        required=False, allow_null=True, help_text="To finish, restarts included. Null where the duration is unknown."
    )
    speed = serializers.FloatField(required=False, help_text="How fast its GPUs do the job.")
    speed_from = serializers.CharField(
        required=False, allow_null=True, help_text="`speeds`, `run` or `experiment`. Null: unknown, and taken as 1."
    )
    eligible = serializers.BooleanField()
    selected = serializers.BooleanField()
    reasons = serializers.ListField(child=serializers.CharField())


class QuoteJson(serializers.Serializer):
    action = serializers.CharField()
    reason = serializers.CharField()
    simulated = serializers.BooleanField()
    candidates = CandidateJson(many=True)
    notes = serializers.ListField(child=serializers.CharField())
    confirmation = serializers.CharField(help_text="Send it with the launch, to hold that to this quote.")


class PipelineQuoteJson(QuoteJson):
    stages = serializers.ListField(child=serializers.DictField(), help_text="Each a quote, with its `expected_cost`.")
    expected_cost = serializers.CharField(allow_null=True, help_text="Null unless every stage's is known.")


class AttemptJson(OfferJson):
    number = serializers.IntegerField()
    num_nodes = serializers.IntegerField()
    started_at = serializers.DateTimeField()
    ended_at = serializers.DateTimeField(allow_null=True)
    kept_until = serializers.DateTimeField(allow_null=True)
    end_reason = serializers.CharField(allow_null=True)
    gpu_use = serializers.DictField(allow_null=True)
    cost = serializers.DictField()


class RunJson(serializers.Serializer):
    id = serializers.IntegerField()
    kind = serializers.CharField(help_text="job, cluster, replica or pipeline")
    pipeline = serializers.CharField(allow_null=True)
    resumed_from = serializers.CharField(allow_null=True)
    name = serializers.CharField()
    state = serializers.ChoiceField(State.values)
    reason = serializers.CharField()
    exit_code = serializers.IntegerField(allow_null=True)
    user = serializers.CharField()
    team = serializers.CharField()
    experiment = serializers.CharField(allow_null=True)
    model_family = serializers.CharField(allow_null=True)
    fallback = serializers.CharField(allow_null=True)
    simulated = serializers.BooleanField()
    created_at = serializers.DateTimeField()
    ended_at = serializers.DateTimeField(allow_null=True)
    attempts = AttemptJson(many=True)
    moves = serializers.ListField(child=serializers.DictField())
    checkpoint = serializers.DictField(allow_null=True)
    workdir = serializers.DictField(allow_null=True, help_text="The newest save of what `run` changed there.")
    progress = serializers.DictField(allow_null=True)
    metrics = serializers.DictField(help_text="By name, each with its `last`, `min`, `max` and `step`.")
    trackers = serializers.ListField(child=serializers.DictField(), help_text="Links from the log: `name` and `url`.")
    forecast = serializers.DictField(allow_null=True, help_text="While it runs: `ends_at`, final `cost`, and `basis`.")
    gpus = serializers.ListField(child=serializers.DictField())
    gpu_use = serializers.DictField(allow_null=True, help_text="The mean so far, and what idle GPUs cost.")
    autostop = serializers.DictField(allow_null=True, help_text="What becomes of a cluster once it is idle.")
    flag = serializers.CharField(allow_null=True)
    params = serializers.DictField(child=serializers.CharField(), help_text="Its `envs`, as written.")
    cost = serializers.DictField()


class EventJson(serializers.Serializer):
    at = serializers.DateTimeField()
    old = serializers.CharField()
    new = serializers.CharField()
    reason = serializers.CharField()
