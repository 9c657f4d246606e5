"""Readies the machine each time that the agent starts, before it takes any job."""

from __future__ import annotations

import contextlib
import os
from collections.abc import Iterator
from pathlib import Path

from skyfare.agent import container, gpus, scratch, sharing, system, tools
from skyfare.agent.machine import Machine
from skyfare.agent.network import Network
from skyfare.clouds.machines import facts


def network_of(root: Path, settings: dict[str, str]) -> Network:
    direct = [*facts(settings["CLOUD"]).direct_hosts, *settings.get("NO_PROXY", "").split(",")]
    return Network(settings.get("PROXY", ""), direct, root / "authorities.pem" if "AUTHORITIES" in settings else None)


def ready(machine: Machine, settings: dict[str, str]) -> None:
    """With a container, the agent outside readies the machine, and the one inside the place where the job runs."""
    network, outside = machine.link.network, not container.is_inside()
    os.environ.update(network.variables())
    machine.scratch.mkdir(exist_ok=True)
    machine.share = sharing.share_of(settings, contained=not outside)
    if outside:
        network.write_bundle()
        if "GPUS" in settings and not machine.share:  # whose provider has just seen them
            _check_gpus(machine, settings)
    if machine.share and "CONTAINER" not in settings:
        os.environ.update(sharing.variables(machine.share))
        if outside:
            sharing.provide(machine.tools)
            tools.provide(machine)
    if machine.borrowed:
        return
    if outside:
        with _remarking(machine, "The proxy and certificates could not be set up for apt and Docker"):
            network.tell_system()
        if "DISKS" in settings:
            with _remarking(machine, "The machine's local disks are not used"):
                scratch.mount(machine)
    if "CONTAINER" not in settings:
        scratch.bring_back_dataset(machine)
        tools.provide(machine)
    elif settings.get("GPU_MAKER") == "nvidia" and not machine.trouble:
        with _remarking(machine, "The image has no NVIDIA container toolkit, and none could be installed"):
            gpus.offer_to_containers()


def _check_gpus(machine: Machine, settings: dict[str, str]) -> None:
    patience = float(settings.get("GPU_SECONDS", gpus.PATIENCE_SECONDS))
    if fault := gpus.fault(settings["GPU_MAKER"], int(settings["GPUS"]), patience):
        machine.gpu_fault = fault
        machine.trouble = f"The machine's GPUs do not work: {fault}"  # for a cluster, which the server may keep


@contextlib.contextmanager
def _remarking(machine: Machine, what: str) -> Iterator[None]:
    """The job may well do without, so it goes ahead."""
    try:
        yield
    except (system.Failed, OSError, ValueError) as failure:
        print(f"{what}: {failure}.", flush=True)
        machine.link.remark(f"{what}: {failure}.")
