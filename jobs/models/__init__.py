from jobs.models.activity import Activity, IdlePolicy
from jobs.models.attempts import WANTED, Attempt, EndReason, LaunchState, Node, Phase, Power, Resource, Stray
from jobs.models.checkpoints import Checkpoint, CheckpointPart, Folder, SaveState, Upload
from jobs.models.clouds import AccountCheck, TeamIdentity, Tunnel
from jobs.models.clusters import Cluster
from jobs.models.commands import Command, CommandState, Execution, LogChunk, Stage
from jobs.models.data import AllowedBucket, BucketMount
from jobs.models.metrics import Extremes, Series, TrackerLink
from jobs.models.policies import FallbackPolicy
from jobs.models.queue import GpuCap, Ticket
from jobs.models.runs import ENDED, Event, Kind, Pulse, Run, State
from jobs.models.services import Call, Replica, Service, Traffic
from jobs.models.sweeps import Standing, Sweep
