"""Each GPU's utilisation and memory, from nvidia-smi."""

from __future__ import annotations

import shutil
import subprocess
import threading
from typing import Any

QUERY = ["--query-gpu=utilization.gpu,memory.used,memory.total", "--format=csv,noheader,nounits"]
SAMPLE_SECONDS = 2


def sample(program: str) -> list[list[int | None]]:
    """A row for each GPU. A figure that the driver withholds, as under MIG, is None."""
    try:
        lines = subprocess.run([program, *QUERY], capture_output=True, text=True, timeout=20, check=True).stdout
    except (OSError, subprocess.SubprocessError):
        return []
    rows = [[cell.strip() for cell in line.split(",")] for line in lines.splitlines()]
    return [[int(cell) if cell.isdigit() else None for cell in row] for row in rows if len(row) == 3]


class GpuWatch:
    """Samples in a thread of its own, since a sick driver can hang nvidia-smi and heartbeats must go on."""

    def __init__(self) -> None:
        self._samples: list[list[list[int | None]]] = []
        self._stopped = threading.Event()
        if program := shutil.which("nvidia-smi"):
            threading.Thread(target=self._watch, args=[program], daemon=True).start()

    def take(self) -> list[dict[str, Any]]:
        """What each GPU did since the last call: nothing, without a sample."""
        samples, self._samples = self._samples, []
        gpus = []
        for rows in zip(*samples):
            busy = [row[0] for row in rows if row[0] is not None]
            gpus.append(
                {
                    "utilization": round(sum(busy) / len(busy)) if busy else None,
                    "peak": max(busy, default=None),
                    "memory_used_mib": rows[-1][1],
                    "memory_total_mib": rows[-1][2],
                }
            )
        return gpus

    def stop(self) -> None:
        self._stopped.set()

    def _watch(self, program: str) -> None:
        while True:
            if rows := sample(program):
                self._samples = [*self._samples[-299:], rows]
            if self._stopped.wait(SAMPLE_SECONDS):
                return
