import shlex
import subprocess
from types import SimpleNamespace

import pytest

from skyfare.agent import idleness
from skyfare.agent.idleness import Usage
from tests.services import eventually


@pytest.mark.parametrize(
    ("before", "after", "worked"),
    [
        ({1: Usage(900, False)}, {1: Usage(905, True)}, False),
        ({1: Usage(900, False), 2: Usage(0, False)}, {1: Usage(903, False), 2: Usage(3.5, False)}, True),
        ({1: Usage(900, False)}, {2: Usage(7, False)}, True),
        ({1: Usage(900, True)}, {1: Usage(901, True)}, True),
    ],
    ids=["ticking over", "together", "a new one", "held up by a disk"],
)
def test_what_counts_as_work_in_a_minute(before, after, worked):
    assert idleness._worked(before, after, 60) == worked


def test_a_real_node_counts_every_process_and_a_sandbox_node_only_its_own(tmp_path):
    def seen(is_sandbox, home):
        found = idleness._processes(SimpleNamespace(shares_host=is_sandbox, home=home))
        return [usage.cpu_seconds for (pid, _), usage in found.items() if int(pid) == child.pid]

    command = ["bash", "-c", "while :; do :; done"]
    with subprocess.Popen(command, env={"HOME": str(tmp_path)}, start_new_session=True) as child:
        try:
            eventually(lambda: seen(False, tmp_path / "other")[0] > 0)
            assert (len(seen(True, tmp_path)), seen(True, tmp_path / "other")) == (1, [])
        finally:
            child.kill()
    assert idleness._network_bytes(SimpleNamespace(shares_host=True)) == 0


@pytest.mark.parametrize(
    ("printed", "percent"), [("1, 0, 9\n40, 0, 9", 40), ("[N/A], 0, 9", None), ("No devices", None)]
)
def test_a_gpu_that_cannot_be_read_is_not_called_idle(tmp_path, printed, percent):
    (program := tmp_path / "nvidia-smi").write_text(f"#!/bin/sh\necho {shlex.quote(printed)}\n")
    program.chmod(0o755)
    assert idleness._highest_gpu_use(str(program), 0.01) == percent
