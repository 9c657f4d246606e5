from jobs.models.attempts import Attempt, EndReason, LaunchState, Node, Phase, Resource, Stray
from jobs.models.checkpoints import Checkpoint, CheckpointPart, Upload
from jobs.models.commands import Command, CommandState, Execution, LogChunk, Stage
from jobs.models.policies import FallbackPolicy
from jobs.models.runs import ENDED, Event, Pulse, Run, State

__all__ = [
    "ENDED",
    "Attempt",
    "Checkpoint",
    "CheckpointPart",
    "Command",
    "CommandState",
    "EndReason",
    "Event",
    "Execution",
    "FallbackPolicy",
    "LaunchState",
    "LogChunk",
    "Node",
    "Phase",
    "Pulse",
    "Resource",
    "Run",
    "Stage",
    "State",
    "Stray",
    "Upload",
]
