"""How many processes and workers this machine gets. A worker is a thread of its pool's process."""

import math
import os
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

import psutil

from skyfare import home
from skyfare.errors import SkyfareError

CALIBRATION = "pools.json"  # in the home folder, from `skyfare bench profile --calibrate`
CONSTANTS = {
    "base_mb": 200.0,  # the supervisor and the pools' processes
    "web_mb": 120.0,
    "short_worker_mb": 8.0,
    "long_worker_mb": 16.0,
    "long_share": 0.6,  # of the memory that is left after the first two
    "short_per_cpu": 1.0,
    "long_per_cpu": 8.0,
}
MIN_WORKERS = 2  # in each pool, so that one slow task stops nothing
MAX_WEB_PROCESSES = 4
CGROUPS = Path("/sys/fs/cgroup")


@dataclass(frozen=True)
class Sizes:
    web: int
    short: int
    long: int
    resident: bool  # whether idle workers stay


def setting(name: str, default: float) -> float:
    variable = f"SKYFARE_{name.upper()}"
    if not (text := os.environ.get(variable)):
        return default
    with suppress(ValueError):
        if 0 < float(text) < math.inf:
            return float(text)
    raise SkyfareError(f"{variable} is a number above zero, not {text!r}.")


def count(name: str, default: float) -> int:
    return max(1, int(setting(name, default)))


def constants() -> dict[str, float]:
    measured = home.read(CALIBRATION)
    return {name: setting(name, measured.get(name, default)) for name, default in CONSTANTS.items()}


def sizes(*, deployed: bool, several_webs: bool) -> Sizes:
    each, cores, memory = constants(), setting("cpus", cpus()), setting("memory_mb", memory_mb())
    minimum_mb = MIN_WORKERS * (each["short_worker_mb"] + each["long_worker_mb"])
    fitting = (memory - each["base_mb"] - minimum_mb) / 2 // each["web_mb"]
    web = count("web_processes", min(cores, fitting, MAX_WEB_PROCESSES) if deployed and several_webs else 1)
    left = memory - each["base_mb"] - web * each["web_mb"]
    if deployed and left < minimum_mb:
        raise SkyfareError(
            f"A deployed server needs {memory - left + minimum_mb:.0f} MB of memory, and {memory:.0f} MB is available. "
            "Use a larger machine, or raise the container's limit.",
            code="machine_too_small",
        )
    long = min(cores * each["long_per_cpu"], left * each["long_share"] / each["long_worker_mb"])
    long = count("long_workers", max(MIN_WORKERS, long))
    short = min(cores * each["short_per_cpu"], (left - long * each["long_worker_mb"]) / each["short_worker_mb"])
    return Sizes(web, count("short_workers", max(MIN_WORKERS, short)), long, resident=deployed)


def cpus() -> float:
    quotas = [_numbers(folder / "cpu.max") for folder in _groups("")]
    quotas += [_numbers(each / "cpu.cfs_quota_us") + _numbers(each / "cpu.cfs_period_us") for each in _groups("cpu")]
    return min([len(os.sched_getaffinity(0)), *(quota[0] / quota[1] for quota in quotas if len(quota) == 2)])


def memory_mb() -> float:
    files = [folder / "memory.max" for folder in _groups("")]
    files += [folder / "memory.limit_in_bytes" for folder in _groups("memory")]
    return min([psutil.virtual_memory().available, *(limit for file in files for limit in _numbers(file))]) / 1e6


def _groups(controller: str) -> list[Path]:
    """This process's control group and those above it. Version 2 names no controller."""
    own = Path()
    with suppress(OSError):
        for line in Path("/proc/self/cgroup").read_text().splitlines():
            _, controllers, path = line.split(":", 2)
            own = Path(path.lstrip("/")) if controller in controllers.split(",") else own
    return [CGROUPS / controller / each for each in (own, *own.parents)]


def _numbers(file: Path) -> list[int]:
    """Without `max` and -1, which mean no limit."""
    try:
        return [int(word) for word in file.read_text().split() if word.isdigit()]
    except OSError:
        return []
