"""The agent, reduced to its checkpoints. It saves once for each line on its input, and answers with a line."""

import json
import sys
import time
from pathlib import Path
from typing import Any

import skyfare.agent.node  # noqa: F401 (so that its memory is the whole agent's)
from skyfare.agent.checkpoints import Checkpointer
from skyfare.agent.link import Link
from skyfare.agent.machine import Machine
from skyfare.agent.writers import Writers


class CountingLink(Link):
    def __init__(self, url: str, token: str) -> None:
        super().__init__(url, token)
        self.sent: list[int] = []

    def upload(self, url: str, data: Any) -> Any:
        self.sent.append(len(data))
        return super().upload(url, data)


def main(url: str, token: str, root: str) -> None:
    link = CountingLink(url, token)
    checkpointer = Checkpointer(Machine(Path(root), "sandbox", link), Writers())
    checkpointer.restore(lambda _: None)
    print("{}", flush=True)
    for _ in sys.stdin:
        link.sent.clear()
        began = time.monotonic()
        if not checkpointer.save():
            raise SystemExit(f"The save failed. {checkpointer.problem}")
        seconds = time.monotonic() - began
        peak = int(Path("/proc/self/status").read_text().partition("VmHWM:")[2].split()[0]) * 1024
        print(json.dumps({"seconds": seconds, "sent": sum(link.sent), "peak": peak}), flush=True)


if __name__ == "__main__":
    main(*sys.argv[1:])
