"""What an agent may send. Unknown keys are ignored, so that agents and servers of different versions can talk."""

from typing import Annotated

from pydantic import BaseModel, BeforeValidator, Field

from core.validation import Line, Small
from jobs.models import Stage
from jobs.storage.metrics.reports import Batch


class Registration(BaseModel):
    # The lengths are not in the patterns, where `\w{1,64}` would compile to 6 MB.
    agent_id: str = Field(pattern=r"^[\w-]+$", max_length=64)
    address: str = Field(pattern=r"^[\w.:-]+$", max_length=64)
    login: str = Field("", pattern=r"^[\w.-]*$", max_length=64)
    rank: Small | None = None  # where the machine knows its place in the group


class Progress(BaseModel):
    step: float | None = Field(None, allow_inf_nan=False)
    total_steps: float | None = Field(None, allow_inf_nan=False)
    saved_step: float | None = Field(None, allow_inf_nan=False)
    save_seconds: float | None = Field(None, allow_inf_nan=False)
    save_error: Annotated[bool, BeforeValidator(bool)] = False  # its text is in the log, and may hold a secret
    complete: bool = False


class Report(BaseModel):
    stage: Stage
    exit_code: int | None = Field(None, ge=-255, le=255)
    interrupted: bool = False
    failure: Line = ""
    progress: Progress | None = None
    metrics: Batch | None = None


class Readiness(BaseModel):
    ready: bool


class Notice(BaseModel):
    seconds: float = Field(ge=0, le=86400)


class Remark(BaseModel):
    text: Line
