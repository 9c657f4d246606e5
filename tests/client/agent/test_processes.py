import subprocess
import sys

import pytest

from skyfare.agent import processes, stopping
from tests.services import eventually

PROGRAM = """
import signal, subprocess, sys, time
if sys.argv[1] == "catches":
    signal.signal(signal.SIGTERM, print)
if sys.argv[2:]:
    subprocess.Popen([sys.executable, __file__, *sys.argv[2:]], start_new_session=True)
else:
    open("ready", "w")
time.sleep(600)
"""


@pytest.mark.parametrize(
    ("script", "told"),
    [
        ("$RUN catches | tee log", ["catches"]),
        ("trap true TERM; bash -c '$RUN catches; true'", ["catches"]),
        ("$RUN catches catches", ["catches catches"]),
        ("$RUN ignores catches", ["catches"]),
        ("$RUN ignores | tee log", []),
    ],
)
def test_the_notice_goes_to_the_topmost_program_that_catches_it(script, told, tmp_path):
    (tmp_path / "program.py").write_text(PROGRAM)
    job = subprocess.Popen(
        ["bash", "-c", f"export RUN='{sys.executable} program.py'; {script}; true"],
        cwd=tmp_path,
        start_new_session=True,
    )
    try:
        eventually((tmp_path / "ready").exists)
        listeners = processes.listeners(processes.of_job(job.pid))
        lines = [open(f"/proc/{each.pid}/cmdline").read().split("\0")[2:-1] for each in listeners]  # noqa: SIM115
        assert [" ".join(line) for line in lines] == told
    finally:
        stopping.kill(job)
    eventually(lambda: not processes.of_job(job.pid))
