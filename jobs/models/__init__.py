from jobs.models.activity import Activity, IdlePolicy
from jobs.models.attempts import WANTED, Attempt, EndReason, LaunchState, Node, Phase, Resource, Stray
from jobs.models.checkpoints import Checkpoint, CheckpointPart, Saving, Upload
from jobs.models.clouds import AccountCheck, TeamIdentity, Tunnel
from jobs.models.commands import Command, CommandState, Execution, LogChunk, Stage
from jobs.models.data import BucketMount
from jobs.models.policies import FallbackPolicy
from jobs.models.queue import GpuCap, Ticket
from jobs.models.runs import ENDED, Event, Pulse, Run, State

__all__ = [
    "ENDED",
    "WANTED",
    "AccountCheck",
    "Activity",
    "Attempt",
    "BucketMount",
    "Checkpoint",
    "CheckpointPart",
    "Command",
    "CommandState",
    "EndReason",
    "Event",
    "Execution",
    "FallbackPolicy",
    "GpuCap",
    "IdlePolicy",
    "LaunchState",
    "LogChunk",
    "Node",
    "Phase",
    "Pulse",
    "Resource",
    "Run",
    "Saving",
    "Stage",
    "State",
    "Stray",
    "TeamIdentity",
    "Ticket",
    "Tunnel",
    "Upload",
]
