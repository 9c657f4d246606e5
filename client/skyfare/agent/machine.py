"""What the commands on one node share."""

from __future__ import annotations

import contextlib
import os
import threading
import time
from collections.abc import Callable
from pathlib import Path

from skyfare.agent.link import Link
from skyfare.agent.sharing import Share
from skyfare.errors import BadInput

DATASET = "~/skyfare_dataset"
OUTPUTS = "~/skyfare_outputs"


class Machine:
    def __init__(self, root: Path, cloud: str, link: Link, *, borrowed: bool = True) -> None:
        self.root = root
        self.cloud = cloud
        self.link = link
        self.borrowed = borrowed  # then nothing of its system may be changed
        self.share: Share | None = None  # where it is only part of a host
        self.rank = 0
        self.trouble = ""  # why no command can run here
        self.gpu_fault = ""
        self.home = Path.home()
        self.workdir = self.home / "sky_workdir"
        self.package = root / "skyfare.zip"  # the job imports the hooks from it
        self.checkpoint_dir = root / "checkpoint"
        self.scratch = root / "scratch"
        self.tools = root / "tools"
        self.notice_file = root / "notice"
        self.progress_file = root / "progress.json"
        self.save_request_file = root / "save-request"
        self.uploading_file = root / "uploading"  # while it is there, a hook puts off its next periodic save
        self.alone = True
        self.uploaded: dict[str, int | None] = {}  # each path that an upload has placed, with its time
        self.port: int | None = None  # that a replica listens on
        self.requests: set[object] = set()  # that it is answering
        self.save_rounds: dict[str, int] = {}  # a folder's goes up when the server wants every node's part of it
        self.before_save: dict[int, Callable[[Callable[[], bool]], None]] = {}  # each command's
        self.deadline: float | None = None  # on the monotonic clock, once there is a notice
        self.reporting_notice = threading.Lock()  # held until the server has heard of the cloud's notice
        self.notice_file.unlink(missing_ok=True)

    @property
    def is_sandbox(self) -> bool:
        return self.cloud == "sandbox"

    @property
    def shares_host(self) -> bool:
        """Other nodes' and people's processes are among its own."""
        return self.is_sandbox or self.share is not None

    @property
    def has_tools(self) -> bool:
        return not self.borrowed or self.share is not None

    def give_notice(self, seconds: float) -> None:
        if self.deadline is None:
            self.deadline = self.link.deadline = time.monotonic() + seconds
            with contextlib.suppress(OSError):  # on a full disk, the job has only its signal
                self.notice_file.write_text(f"{time.time() + seconds:.0f}\n")

    def place(self, destination: str) -> Path:
        """Where a task's path is on this node. Sandbox nodes share a host, so there it is beneath the home."""
        if destination.startswith("~"):
            return self.home / destination[2:].lstrip("/")
        if self.share and not self.share.contained:
            raise BadInput(f"{destination} is outside its home, on a machine that others share. Begin the path with ~/")
        return self.home / destination.lstrip("/") if self.is_sandbox else Path(destination)

    def places(self) -> dict[str, str]:
        """The folders that a link may lead into on any node, the innermost first."""
        places = {"checkpoint": self.checkpoint_dir, "workdir": self.workdir, "outputs": self.place(OUTPUTS)}
        return {name: str(folder) for name, folder in {**places, "home": self.home}.items()}

    def environment(self) -> dict[str, str]:
        python_path = [str(self.package), os.environ.get("PYTHONPATH", "")]
        return {
            "PYTHONPATH": os.pathsep.join(filter(None, python_path)),
            "SKYFARE_CHECKPOINT_DIR": str(self.checkpoint_dir),
            "SKYFARE_NOTICE_FILE": str(self.notice_file),
            "SKYFARE_PROGRESS_FILE": str(self.progress_file),
            "SKYFARE_SAVE_REQUEST_FILE": str(self.save_request_file),
            "SKYFARE_SCRATCH_DIR": str(self.scratch),
            "SKYFARE_UPLOADING_FILE": str(self.uploading_file),
        }
