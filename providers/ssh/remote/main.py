"""Carries out one request, and prints the answer on a marked line, since a login script may print things too."""

from __future__ import annotations

import contextlib
import json
import os
import signal
from typing import Any

from providers.ssh.remote import claims, ending, folders, starting, survey

MARK = "skyfare-answer:"


def main(request: dict[str, Any]) -> None:
    signal.signal(signal.SIGCHLD, signal.SIG_DFL)
    try:
        answer = _answer(request)
    except Exception as error:
        answer = {"error": f"{type(error).__name__}: {error}"}
    print(f"\n{MARK}{json.dumps(answer)}", flush=True)


def _answer(request: dict[str, Any]) -> dict[str, Any]:
    base, installation = request["folder"], request["installation"]
    if tunnel := request.get("tunnel"):
        _hand_over_tunnel(base, tunnel["name"], tunnel["is_open"])
        return {}
    answer: dict[str, Any] = {"failures": {}}
    for key in request.get("end", ()):
        try:
            for node in folders.nodes(base, key):
                ending.end(node)
        except survey.Failed as failure:
            answer["failures"][key] = str(failure)
    if order := request.get("start"):
        try:
            answer["ports"] = starting.start(base, installation, order)
        except claims.Refused as refusal:
            answer["refused"] = str(refusal)
    return {**answer, "survey": survey.survey(base, installation)}


def _hand_over_tunnel(base: str, name: str, is_open: bool) -> None:
    """After the server has slept, sshd still holds the port for the dead session. So each session leaves its pid."""
    for node in (each for each in folders.nodes(base, name.rpartition("-")[0]) if each.name == name):
        file = node.folder / "tunnel.json"
        if is_open:
            pid = os.getppid()
            while pid > 1 and not folders.text_of(f"/proc/{pid}/comm").startswith("sshd"):
                pid = int(folders.stat_of(pid)[1])
            file.write_text(json.dumps(folders.identity(pid) if pid > 1 else None))
        elif folders.is_alive(old := json.loads(folders.text_of(file) or "null")):
            with contextlib.suppress(ProcessLookupError):
                os.kill(old[0], signal.SIGTERM)
