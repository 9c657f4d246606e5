from pathlib import Path
from typing import Annotated, Literal

import yaml
from pydantic import BaseModel, ConfigDict, Field, ValidationError

from bench.kit.work import SANDBOX
from skyfare.errors import BadInput

Count = Annotated[int, Field(ge=1, le=100_000)]
Positive = Annotated[float, Field(gt=0, le=10**6)]


class Section(BaseModel):
    model_config = ConfigDict(extra="forbid")


class Shell(Section):
    type: Literal["shell"]
    concurrency: Count = 1
    workload: list[Literal["cluster", "jobs"]] = Field(["cluster", "jobs"], min_length=1)


class Qps(Section):
    type: Literal["qps"]
    rate: Positive
    request: Literal["status", "offers", "services", "health"] = "status"


class LongConn(Section):
    type: Literal["long_conn"]
    kind: Literal["ssh_idle", "logs_follow"]
    connections: Count


class SshBench(Section):
    type: Literal["ssh_bench"]
    concurrency: Count = 1
    echoes: Count = 10


class Config(Section):
    """Every rate and count is for all workers together."""

    target: str | None = Field(None, pattern="^https?://")
    cloud: str = SANDBOX
    workers: int = Field(1, ge=1, le=64)
    duration: Positive
    clusters: int = Field(0, ge=0, le=1000)
    log_every: Positive = 30
    generators: list[Annotated[Shell | Qps | LongConn | SshBench, Field(discriminator="type")]] = Field(min_length=1)


def load(path: str) -> Config:
    try:
        config = Config.model_validate(yaml.safe_load(Path(path).read_bytes()))
    except OSError as error:
        raise BadInput(f"Cannot read {path}: {error.strerror}.") from None
    except yaml.YAMLError as error:
        raise BadInput(f"{path} is not valid YAML: {error}") from None
    except ValidationError as error:
        first = min(error.errors(), key=lambda each: each["type"] != "extra_forbidden")  # a typo explains the rest
        where = [*first["loc"][:2], *first["loc"][3:], *(["type"] if first["type"].startswith("union_tag") else [])]
        if not (field := ".".join(map(str, where))):
            raise BadInput(f"{path} should be a mapping with `duration` and `generators`.") from None
        raise BadInput(f"{field}: {first['msg']}.", field=field) from None
    if not config.clusters and any(isinstance(each, LongConn | SshBench) for each in config.generators):
        raise BadInput("clusters: `long_conn` and `ssh_bench` need at least one cluster.", field="clusters")
    return config
