"""Each hook, with its real framework, is interrupted at every step and must end on the same bits."""

import subprocess
from pathlib import Path

import pytest

from tests.hooks import frameworks
from tests.services import free_port

SCRIPTS = Path(__file__).parent / "scripts"


def start(script, *args, home, **env):
    command = [frameworks.python(), SCRIPTS / script, *args]
    env = frameworks.environment(HOME=str(home), **env)
    return subprocess.Popen(command, env=env, cwd=home, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True)


def check(*processes):
    try:
        outputs = [process.communicate(timeout=500)[0] for process in processes]
    finally:
        for process in processes:
            process.kill()
    for process, output in zip(processes, outputs, strict=True):
        assert process.returncode == 0 and "exact: " in output, output


@pytest.mark.parametrize("cases", ["torch keras", "jax keras", "keras"])
def test_one_process(cases, tmp_path):
    """Keras runs on each framework in turn, in the process that has already imported it."""
    backend = cases.split()[0].replace("keras", "tensorflow")
    check(start("sweep.py", *cases.split(), home=tmp_path, KERAS_BACKEND=backend))


@pytest.mark.parametrize("kind", ["torch", "jax", "tensorflow"])
def test_a_notice_to_one_rank_stops_all_on_the_same_step(kind, tmp_path):
    env = {"MASTER_ADDR": "127.0.0.1", "MASTER_PORT": str(free_port()), "SECOND_PORT": str(free_port())}
    env |= {"WORLD_SIZE": "2", "LOCAL_WORLD_SIZE": "2", "GROUP_RANK": "0", "TORCHELASTIC_RUN_ID": "test"}
    check(*[start("ranks.py", kind, tmp_path, home=tmp_path, RANK=rank, LOCAL_RANK=rank, **env) for rank in "01"])
