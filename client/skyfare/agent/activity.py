"""Tells the server whether the job is getting anywhere: each GPU's use, and how long its step has stood still."""

from __future__ import annotations

import contextlib
import shutil
import subprocess
import threading
import time
from typing import Any

from skyfare.agent.checkpoints import read_progress
from skyfare.agent.link import Superseded
from skyfare.agent.machine import Machine
from skyfare.agent.pace import Pace
from skyfare.agent.sharing import Share
from skyfare.errors import SkyfareError

QUERY = ["--query-gpu=utilization.gpu,memory.used,memory.total", "--format=csv,noheader,nounits"]
FIELDS = ("utilization", "memory_used_mib", "memory_total_mib")
SAMPLE_SECONDS = 2
BUSY_PERCENT = 3


def program_for(machine: Machine) -> str | None:
    return None if machine.share and not machine.share.devices else shutil.which("nvidia-smi")


def sample(program: str, share: Share | None = None) -> list[dict[str, Any]]:
    """Of the node's own GPUs. A figure that the driver withholds, as under MIG, is None."""
    try:
        lines = subprocess.run([program, *QUERY], capture_output=True, text=True, timeout=20, check=True).stdout
    except (OSError, subprocess.SubprocessError):
        return []
    rows = [[cell.strip() for cell in line.split(",")] for line in lines.splitlines()]
    rows = [row for index, row in enumerate(rows) if not share or str(index) in share.devices]
    return [dict(zip(FIELDS, (int(cell) if cell.isdigit() else None for cell in row))) for row in rows if len(row) == 3]


def watch(machine: Machine, route: str, until: threading.Event) -> None:
    """Needs a thread of its own, since a sick driver can hang nvidia-smi."""
    program, step, pace = program_for(machine), None, Pace(machine.link)
    busy_at = stepped_at = time.monotonic()
    with contextlib.suppress(Superseded):
        while not until.wait(SAMPLE_SECONDS):
            gpus = sample(program, machine.share) if program else []
            progress, now = read_progress(machine), time.monotonic()
            known = bool(gpus) and all(gpu["utilization"] is not None for gpu in gpus)
            if not known or any(gpu["utilization"] >= BUSY_PERCENT for gpu in gpus):
                busy_at = now
            training = "step" in progress and not progress.get("complete")
            if not training or progress["step"] != step:
                step, stepped_at = progress.get("step"), now
            if (program or progress) and pace.is_due():
                said = {
                    "gpus": gpus,
                    "idle_seconds": now - busy_at if known else None,
                    "stalled_seconds": now - stepped_at if training else None,
                }
                with contextlib.suppress(SkyfareError):
                    pace.called(machine.link.ask("POST", f"{route}/activity", said)["again_in"])
