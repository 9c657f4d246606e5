"""A sandbox machine on this host: a folder, a loopback address and the processes that carry its marker variable."""

import contextlib
import json
import os
import shutil
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import psutil

from skyfare.local_server import birth

MARK = "SKYFARE_SANDBOX_MACHINE"
INDEX_SETTINGS = ("PIP_", "UV_", "CONDA_CHANNEL", "NPM_CONFIG_", "SSL_CERT_", "REQUESTS_CA_BUNDLE", "CURL_CA_BUNDLE")


def boot(folder: Path, rank: int, address: str, delay: float) -> tuple[int, int]:
    """Run the folder's boot script in a process group that outlives us. Returns its leader's pid and birth time."""
    home = folder / "home"
    home.mkdir(exist_ok=True)
    temporary = folder / "tmp"
    if not temporary.exists():
        # A short path elsewhere: data loaders put sockets in it, and a socket's path has 107 bytes at most.
        temporary.unlink(missing_ok=True)
        temporary.symlink_to(tempfile.mkdtemp(prefix="skyfare-", dir="/tmp"))
    environment = {name: value for name, value in os.environ.items() if name.upper().startswith(INDEX_SETTINGS)}
    for pip_config in (Path.home() / ".pip/pip.conf", Path.home() / ".config/pip/pip.conf"):
        if pip_config.is_file():
            environment.setdefault("PIP_CONFIG_FILE", str(pip_config))
    environment |= {
        MARK: str(folder),
        "HOME": str(home),
        "TMPDIR": os.readlink(temporary),
        "LANG": "C.UTF-8",
        "PATH": os.pathsep.join([os.environ.get("PATH", os.defpath), str(Path(sys.executable).parent)]),
        "SKYFARE_NODE_ROOT": str(folder / "agent"),
        "SKYFARE_AGENT_PYTHON": sys.executable,
        "SKYFARE_METADATA_URL": str(folder / "notice.json"),
        "SKYFARE_NODE_RANK": str(rank),
        "SKYFARE_NODE_ADDRESS": address,
    }
    # A machine stays up after its agent has finished, until it is terminated.
    script = f"set -m; (sleep {delay}; bash ../boot.sh && exec sleep 3600) </dev/null >>../console.log 2>&1 & echo $!"
    started = subprocess.run(
        ["bash", "-c", script], cwd=home, env=environment, umask=0o022, start_new_session=True, capture_output=True
    )
    pid = int(started.stdout)
    return pid, int(birth(pid) or 0)


def is_alive(pid: int, born: float) -> bool:
    return birth(pid) == str(int(born))


def announce(folder: Path, at: float, deadline: float) -> None:
    """The sandbox's metadata service: a file that the agent watches."""
    (folder / "notice.draft").write_text(json.dumps({"at": at, "deadline": deadline}))
    (folder / "notice.draft").replace(folder / "notice.json")


def power_off(folder: Path) -> None:
    """Kill all of the machine's processes, including those that left its group."""
    while found := _processes(folder) or _processes(folder):  # in the middle of an exec, a process shows no mark
        # Freezing them first keeps one from seeing another die, as none does on a real machine.
        for act in (psutil.Process.suspend, psutil.Process.kill):
            for process in found:
                with contextlib.suppress(psutil.NoSuchProcess):
                    act(process)
        time.sleep(0.01)


def _processes(folder: Path) -> list[psutil.Process]:
    marked, children, real = [], dict[int, list[psutil.Process]](), folder.resolve()  # a home may be reached by a link
    for pid in psutil.pids():
        with contextlib.suppress(psutil.Error, OSError):
            process = psutil.Process(pid)
            with process.oneshot():
                if process.status() != psutil.STATUS_ZOMBIE:
                    children.setdefault(process.ppid(), []).append(process)
                    if (mark := process.environ().get(MARK)) and Path(mark).resolve() == real:
                        marked.append(process)
    for process in marked:  # grows as it goes, to take in descendants that cleared their environment
        marked += [child for child in children.pop(process.pid, []) if child not in marked]
    return marked


def destroy(folder: Path) -> None:
    power_off(folder)
    shutil.rmtree((folder / "tmp").resolve(), ignore_errors=True)
    shutil.rmtree(folder, ignore_errors=True)
    if folder.exists():  # a job may have left read-only folders
        subprocess.run(["chmod", "-R", "u+rwX", folder], check=False)
        shutil.rmtree(folder, ignore_errors=True)
