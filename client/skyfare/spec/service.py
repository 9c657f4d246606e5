"""The `service` section: how many replicas, and how to tell that one is ready."""

import json
from typing import Annotated, Any, Literal, Self

from pydantic import BeforeValidator, Field, model_validator

from skyfare.spec.base import Part, Text, lower, refuse
from skyfare.spec.reader import Bare

Replicas = Annotated[int, Field(ge=0, le=1000)]
Seconds = Annotated[float, Field(ge=0, le=10**7)]


def _json_value(value: Any) -> Any:
    """Numbers and booleans written without quotes are sent as such."""
    if isinstance(value, dict):
        return {key: _json_value(item) for key, item in value.items()}
    if isinstance(value, list):
        return [_json_value(item) for item in value]
    if isinstance(value, Bare):
        try:
            return json.loads(value.lower(), parse_constant=str)
        except ValueError:
            return str(value)
    return value


class ReadinessProbe(Part):
    SHORT_FORM = "path"

    path: Text = "/"
    initial_delay_seconds: Seconds = 1200
    timeout_seconds: Seconds = 15
    post_data: Annotated[Any, BeforeValidator(_json_value)] = None
    headers: dict[Text, Text] = {}


class ReplicaPolicy(Part):
    min_replicas: Replicas
    max_replicas: Replicas | None = None
    target_qps_per_replica: float | None = Field(None, gt=0)
    upscale_delay_seconds: Seconds = 300
    downscale_delay_seconds: Seconds = 1200
    base_ondemand_fallback_replicas: Replicas = 0
    dynamic_ondemand_fallback: bool = False
    num_overprovision: Replicas = 0
    spot_placer: Text | None = None

    @model_validator(mode="after")
    def _check_range(self) -> Self:
        if self.max_replicas is not None and self.max_replicas < self.min_replicas:
            refuse("This must be at least `min_replicas`.", "max_replicas")
        return self


class Service(Part):
    readiness_probe: ReadinessProbe = Field(default_factory=lambda: ReadinessProbe())
    replicas: Replicas | None = None
    replica_policy: ReplicaPolicy | None = None
    ports: Text | None = None
    load_balancing_policy: Annotated[Literal["least_load", "round_robin"], lower] = "least_load"
    load_balancer: Any = None
    tls: Any = None

    @model_validator(mode="after")
    def _check_size(self) -> Self:
        if self.replicas is not None and self.replica_policy:
            refuse("Give `replicas` or `replica_policy`, not both.", "replicas")
        return self

    @property
    def policy(self) -> ReplicaPolicy:
        return self.replica_policy or ReplicaPolicy(min_replicas=1 if self.replicas is None else self.replicas)
