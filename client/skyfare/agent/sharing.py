"""A node that is part of a host which other jobs and people use: some of its GPUs, and a home of its own."""

from __future__ import annotations

import os
import re
import sys
import sysconfig
from pathlib import Path
from typing import NamedTuple

from skyfare.errors import BadInput

DEVICES = "CUDA_VISIBLE_DEVICES"
SETS_DEVICES = re.compile(rf"(?:^|\s)#.*|\b({DEVICES}=[\"']?)(\d+(?:,\d+)*)", re.MULTILINE)  # or a comment
SUDO = """#!/bin/sh
echo "skyfare: sudo is not run on a machine that others share. Have its owner install what the task needs, or give \\
the task a container with image_id: docker:IMAGE." >&2
exit 1
"""
PIP = """#!/bin/sh
python=${0%/*}/python
run() {
  "$python" -c 'import pip' 2>/dev/null || "$python" -m ensurepip --default-pip >/dev/null 2>&1 || {
    echo "skyfare: This machine's Python has no pip. Have its owner install python3-pip or python3-venv." >&2
    exit 127
  }
  exec "$python" -m pip "$@"
}
run "$@"
"""


class Share(NamedTuple):
    name: str
    devices: list[str]  # its GPUs, as this process numbers them
    service_port: int  # free on this host
    rendezvous_port: int  # free on the first node's
    engine: str
    contained: bool


def share_of(settings: dict[str, str], *, contained: bool) -> Share | None:
    if "SHARED" not in settings:
        return None
    devices = [each for each in settings["DEVICES"].split(",") if each]
    if contained:  # it sees these alone
        devices = [str(number) for number in range(len(devices))]
    ports = int(settings["SERVICE_PORT"]), int(settings["RENDEZVOUS_PORT"])
    return Share(settings["SHARED"], devices, *ports, settings.get("ENGINE", ""), contained)


def variables(share: Share) -> dict[str, str]:
    """CUDA numbers GPUs by speed unless it is told to number them as nvidia-smi does. torchrun reads the PET_ one."""
    ports = dict.fromkeys(("MASTER_PORT", "PET_MASTER_PORT"), str(share.rendezvous_port))
    return {DEVICES: ",".join(share.devices), "CUDA_DEVICE_ORDER": "PCI_BUS_ID", **ports}


def devices_for(share: Share, asked: dict[str, str]) -> dict[str, str]:
    """A task, like a cluster's queue, counts the node's GPUs from 0. Here those numbers may be someone else's."""
    numbers = [each.strip() for each in asked[DEVICES].split(",")] if DEVICES in asked else None
    ours = dict(zip(map(str, range(len(share.devices))), share.devices))
    devices = share.devices if numbers is None else [ours[each] for each in numbers if each in ours]
    return {DEVICES: ",".join(devices), "CUDA_DEVICE_ORDER": "PCI_BUS_ID"}


def with_own_devices(share: Share, script: str) -> str:
    """The script, with the GPUs that it names by number counted among the node's own."""

    def renumbered(found: re.Match[str]) -> str:
        if not found[1]:
            return found[0]
        numbers = [int(each) for each in found[2].split(",")]
        if max(numbers) >= len(share.devices):
            raise BadInput(
                f"Its script sets {DEVICES}={found[2]}, but on this shared machine it has {len(share.devices)} of the "
                "GPUs, counted from 0, and the others are not its own. Remove that, or ask for more GPUs"
            )
        return found[1] + ",".join(share.devices[each] for each in numbers)

    return script if share.contained else SETS_DEVICES.sub(renumbered, script)


def provide(tools: Path) -> None:
    """A virtual environment that sees the host's packages, so that `pip install` changes none of them. And no sudo."""
    python, programs = Path(sys.executable), tools / "python/bin"
    packages = Path(sysconfig.get_path("purelib", "posix_prefix", {"base": str(programs.parent)}))
    for folder in (programs, packages):
        folder.mkdir(parents=True, exist_ok=True)
    (programs.parent / "pyvenv.cfg").write_text(
        f"home = {python.resolve().parent}\ninclude-system-site-packages = true\n"
    )
    if (python.parent.parent / "pyvenv.cfg").exists():  # the account has named an environment's Python
        theirs = sysconfig.get_path("purelib", "posix_prefix", {"base": str(python.parent.parent)})
        (packages / "host.pth").write_text(f"import site; site.addsitedir({theirs!r})\n")
        os.environ["PATH"] = f"{python.parent}:{os.environ['PATH']}"
    for name in ("python", "python3"):
        (programs / name).symlink_to(python.resolve())
    for name, text in {"pip": PIP, "pip3": PIP, "sudo": SUDO}.items():
        (programs / name).write_text(text)
        (programs / name).chmod(0o755)
    os.environ["PATH"] = f"{programs}:{os.environ['PATH']}"
