"""The task: SkyPilot's YAML plus our own keys, as one provider-neutral spec."""

from skyfare.spec.mounts import Dataset, GitWorkdir, Mount
from skyfare.spec.resources import Candidate, Resources
from skyfare.spec.task import Limits, Task

__all__ = ["Candidate", "Dataset", "GitWorkdir", "Limits", "Mount", "Resources", "Task"]
