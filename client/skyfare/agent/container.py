"""`image_id: docker:…`. The agent starts itself again inside the container.

There it shares the job's processes and files, so signals, checkpoints and mounts work as they do on a bare node.
"""

from __future__ import annotations

import collections
import glob
import os
import resource
import shutil
import signal
import subprocess
import time
from subprocess import PIPE, STDOUT
from typing import Any

from skyfare.agent.machine import Machine
from skyfare.agent.sharing import Share
from skyfare.clouds import registries

NAME = "skyfare"
PULL_TRIES = 3
PLACE = ("SKYFARE_NODE_RANK", "SKYFARE_NODE_ADDRESS")
FAST_NETWORK = "/dev/infiniband/*[0-9m]"  # EFA's and InfiniBand's devices, and rdma_cm, but not the folders beside them
KILLED = [128 + number for number in (signal.SIGHUP, signal.SIGINT, signal.SIGKILL, signal.SIGTERM)]
INSTALL_DOCKER = "apt-get -o DPkg::Lock::Timeout=300 update && apt-get -o DPkg::Lock::Timeout=300 install -y docker.io"
ENTRY = """
find_python() {
  for python in python3 /usr/bin/python3 python; do
    "$python" -c 'import ssl, sys; sys.exit(sys.version_info < (3, 9))' 2>/dev/null && return
  done
}
command -v bash >/dev/null || { echo 'The image has no bash.'; exit 1; }
find_python || (export DEBIAN_FRONTEND=noninteractive; apt-get update && apt-get install -y python3 ca-certificates)
find_python || { echo 'The image has no Python 3.9 or later, and apt-get could not add one.'; exit 1; }
exec "$python" -I -S -c 'import runpy, sys; sys.path.insert(0, sys.argv[1]); runpy.run_module("skyfare.agent")' \
  "$SKYFARE_NODE_ROOT/skyfare.zip"
"""


class Failed(Exception):
    def __init__(self, reason: str, status: int = 1) -> None:
        super().__init__(reason)
        self.status = status


def is_inside() -> bool:
    return "SKYFARE_IN_CONTAINER" in os.environ


def run_agent(machine: Machine, settings: dict[str, str], metadata_url: str | None) -> str:
    """Returns when the agent inside has finished, or with the reason why there is none."""
    environment = {f"SKYFARE_AGENT_{name}": value for name, value in settings.items() if name != "CONTAINER"}
    environment.update(SKYFARE_NODE_ROOT=str(machine.root), SKYFARE_IN_CONTAINER="1")
    environment.update(machine.link.network.variables())
    if metadata_url:
        environment["SKYFARE_METADATA_URL"] = metadata_url
    if machine.share:
        environment.update({name: os.environ[name] for name in PLACE if name in os.environ})
        environment["SKYFARE_AGENT_OWN_SYSTEM"] = "1"
    while True:
        try:
            _run(machine, environment)
            return ""
        except Failed as failure:
            if failure.status not in KILLED:
                return str(failure)
        time.sleep(1)  # and start it again, as systemd does for an agent outside


def _run(machine: Machine, environment: dict[str, str]) -> None:
    share = machine.share
    docker, name = ([share.engine], f"{NAME}-{share.name}") if share else (_docker(), NAME)
    # A restart must not wait for the server, because the dead-man switch is inside.
    if _works([*docker, "container", "inspect", name]):
        _call([*docker, "start", "--attach", name], "The container stopped")
        return
    wanted = machine.link.get("container")
    _fetch(machine, docker, wanted, environment.get("SKYFARE_METADATA_URL"))
    variables = machine.root / "container.env"  # a file, so that the token is in no command line
    variables.touch(0o600)
    variables.write_text("".join(f"{name}={value}\n" for name, value in environment.items()))
    options = ["--name", name, "--init", "--user=0", "--network=host"]
    options += [f"--ulimit=memlock={resource.getrlimit(resource.RLIMIT_MEMLOCK)[1]}"]  # the service's: none, if it may
    options += ["--volume", f"{machine.root}:{machine.root}", "--env-file", str(variables), "--entrypoint=/bin/sh"]
    options += [f"--device={path}" for path in glob.glob(FAST_NETWORK)]
    if share:
        options += _part_of_host(share)
    else:
        options += ["--device=/dev/fuse", "--cap-add=SYS_ADMIN", "--security-opt=apparmor=unconfined"]  # for mounts
        options += ["--ipc=host", *["--gpus=all"] * bool(wanted["gpus"])]
    _call([*docker, "run", *options, "--", wanted["image"], "-c", ENTRY], "The container stopped")


def _part_of_host(share: Share) -> list[str]:
    """No rights over the host, and only its own GPUs, although CUDA's images ask for all."""
    options = ["--shm-size=64g", "--security-opt=label=disable"]  # SELinux would keep it from the node's folder
    if not share.devices:
        return [*options, "--env=NVIDIA_VISIBLE_DEVICES=void"]
    if share.engine == "docker":
        return [*options, f'--gpus="device={",".join(share.devices)}"']
    return [*options, *(f"--device=nvidia.com/gpu={each}" for each in share.devices)]


def _docker() -> list[str]:
    as_root = ["sudo", "-n"] if os.getuid() else []
    if not shutil.which("docker"):  # GCP's image has NVIDIA's container toolkit and no Docker
        _call([*as_root, "sh", "-c", INSTALL_DOCKER], "The node has no Docker, and installing it failed")
    return ["docker"] if _works(["docker", "info"]) else [*as_root, "docker"]


def _fetch(machine: Machine, docker: list[str], wanted: dict[str, Any], metadata_url: str | None) -> None:
    login, refusal = wanted["login"], ""
    if not login and wanted["identity"]:
        try:
            login = registries.login(machine.cloud, wanted["image"], metadata_url, machine.link.network.connect)
        except registries.Refused as error:
            refusal = f". {error}"  # the image may be public
    if login:
        server = [login["server"]] if login["server"] else []
        command = [*docker, "login", "--username", login["username"], "--password-stdin", *server]
        _call(command, "Docker could not sign in to the registry", login["password"])
    try:
        _pull(docker, wanted["image"])
    except Failed as failure:
        raise Failed(f"{failure}{refusal}", failure.status) from None


def _pull(docker: list[str], image: str) -> None:
    for tries_left in reversed(range(PULL_TRIES)):
        try:
            _call([*docker, "pull", "--quiet", "--", image], f"Docker could not pull {image}")
            return
        except Failed as failure:
            if _works([*docker, "image", "inspect", "--", image]):  # it was built on this machine
                return
            if not tries_left or any(word in str(failure) for word in ("denied", "not found", "unknown", "invalid")):
                raise
            time.sleep(10)


def _works(command: list[str]) -> bool:
    return subprocess.run(command, stdin=subprocess.DEVNULL, capture_output=True).returncode == 0


def _call(command: list[str], failure: str, given: str = "") -> None:
    try:
        with subprocess.Popen(command, stdin=PIPE, stdout=PIPE, stderr=STDOUT, text=True, errors="replace") as process:
            assert process.stdin and process.stdout
            process.stdin.write(given)
            process.stdin.close()
            last = collections.deque(process.stdout, 3)
    except OSError as error:
        raise Failed(f"{failure}: {error}") from None
    if process.returncode:
        said = " ".join("".join(last).split()).rstrip(".")
        raise Failed(f"{failure}: {said or f'status {process.returncode}'}", process.returncode)
