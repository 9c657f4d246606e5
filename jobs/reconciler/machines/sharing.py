"""What a task takes for granted on a machine of its own, and has to ask for on one that it shares."""

import re

from skyfare.spec import Candidate, Task
from skyfare.spec.resources import port_range

# How torchrun, DeepSpeed, Accelerate and Ray are told where their first node listens.
NAMED_PORT = re.compile(
    r"(?:(?:master|main_process)[_-]port|ray start [^\n]*--port|rdzv[_-]endpoint[= ]\S*(?=:))[= :]+[\"']?(\d{1,5})\b",
    re.IGNORECASE,
)
MOST_PORTS = 32


def fixed_ports(task: Task, candidate: Candidate) -> list[int]:
    """A task that reads $SKYFARE_PORT can listen on any, in place of the first that it declares."""
    scripts = f"{task.setup or ''}\n{task.run or ''}"
    declared = [port for each in candidate.resources.ports or () for port in port_range(each)[:MOST_PORTS]]
    text = "\n".join([scripts, *(f"{name}={value}" for name, value in task.envs.items())])
    ports = [*declared["SKYFARE_PORT" in scripts :], *map(int, NAMED_PORT.findall(text))]
    return [port for port in dict.fromkeys(ports) if 0 < port < 2**16][:MOST_PORTS]


def system_paths(task: Task) -> list[str]:
    """Where it puts files outside its home."""
    return [path for path in task.file_mounts if path.startswith("/")]
