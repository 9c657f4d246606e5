"""What a job's processes are writing, so that nothing is saved half-written."""

from __future__ import annotations

from pathlib import Path

from skyfare.agent import processes
from skyfare.agent.snapshots import Moving


class Writers:
    def __init__(self) -> None:
        self.leader: int | None = None  # of the job's processes
        self.lasting = False  # it is the agent's own session, which takes in every job
        self.doomed = False  # we are about to kill it

    def open_paths(self, folder: Path) -> set[str]:
        return processes.being_written(processes.of_job(self.leader), folder) if self.leader else set()

    def require_alive(self) -> None:
        """A kill closes a file without finishing it. So once the job is gone, only how it ended says what to trust."""
        if self.lasting:
            return
        if self.doomed or (self.leader and all(each.pid != self.leader for each in processes.of_job(self.leader))):
            raise Moving
