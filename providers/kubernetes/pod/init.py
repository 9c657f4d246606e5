"""A pod's first process. It starts the agent, reaps orphans, and turns the kubelet's signal into a notice."""

from __future__ import annotations

import os
import signal
import sys
import time
from pathlib import Path

# An image may name any of these as its stop signal.
STOPS = (signal.SIGTERM, signal.SIGINT, signal.SIGQUIT, signal.SIGHUP)


def main() -> int:
    root, seconds = Path(os.environ["SKYFARE_NODE_ROOT"]), float(os.environ["SKYFARE_AGENT_NOTICE_SECONDS"])
    notice = root / "evicted"
    # Made now, since the disk may be full by the time that it is needed.
    with open(notice, "w") as file:
        file.write("not yet".ljust(20))
    told: list[bool] = []

    def on_stop(*_: object) -> None:
        if not (root / "agent-id").exists():  # no job has begun
            os._exit(128 + signal.SIGTERM)
        if not told:
            told.append(True)
            with open(notice, "r+") as file:
                file.write(f"{time.time() + seconds:.1f}".ljust(20))

    for number in STOPS:
        signal.signal(number, on_stop)
    boot = ["bash", str(Path(__file__).with_name("boot.sh"))]
    agent = os.posix_spawnp("bash", boot, os.environ)
    while True:
        pid, status = os.wait()
        if pid == agent:
            code = os.waitstatus_to_exitcode(status)
            return code if code >= 0 else 128 - code


if __name__ == "__main__":
    sys.exit(main())
