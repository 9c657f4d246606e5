"""What a new machine is told: the launch request, the boot script, and the agent that the script fetches."""

import re
import shlex
from pathlib import Path
from urllib.parse import urlsplit

from django.conf import settings
from django.utils import timezone

from accounts.tokens import digest, local_url
from core import sql
from core.fields import unseal
from jobs.models import Attempt, Kind, TeamIdentity
from jobs.reconciler.machines import sharing, tunnels
from jobs.runs import limits
from providers.base import Launch, Needs
from providers.registry import why_unstoppable
from skyfare.agent.network import Network
from skyfare.gpus import GPUS
from skyfare.spec import Candidate, units

HERE = Path(__file__).parent
DOCKER = "docker:"
DEAD_MAN_MARGIN = 900  # seconds past max_duration, for booting and a last save
USES_RAW_DISKS = re.compile(r"/dev/nvme|local-nvme-ssd|\b(mkfs|mdadm|pvcreate)\b")


def server_url(attempt: Attempt) -> str:
    """Where the attempt's nodes reach us."""
    if tunnels.needed(attempt):
        return f"http://127.0.0.1:{tunnels.node_port(attempt)}"
    return local_url() if attempt.offer.account.simulated else settings.PUBLIC_URL


def boot_script(attempt: Attempt, token: str, *, container: bool = False, disks: bool = True) -> str:
    offer = attempt.offer
    values = {"URL": server_url(attempt), "TOKEN": token, "CLOUD": offer.account.cloud} | _network_settings(attempt)
    values |= {name: "1" for name, wanted in {"CONTAINER": container, "DISKS": disks}.items() if wanted}
    if offer.count and offer.accelerator in GPUS and not offer.account.simulated:
        values |= {"GPUS": str(offer.count), "GPU_MAKER": GPUS[offer.accelerator].maker}
    exports = "\n".join(f"export SKYFARE_AGENT_{name}={shlex.quote(value)}" for name, value in values.items())
    # Only the service arms the dead-man switch, so a borrowed machine is never changed or powered off.
    service = (HERE / "service.sh").read_text() if offer.account.descriptor.powers_off else ""
    return (HERE / "boot.sh").read_text().replace("# (service)\n", service).replace("# (settings)", exports)


def _network_settings(attempt: Attempt) -> dict[str, str]:
    """Certificates can outgrow user data, so a machine fetches them, and knows them by their hash."""
    given, values = attempt.offer.account.settings, dict[str, str]()
    if proxy := given.get("proxy"):
        direct = given.get("no_proxy") or []
        values |= {"PROXY": proxy, "NO_PROXY": ",".join(direct)}
        if Network(proxy, direct).is_proxied(urlsplit(server_url(attempt))):
            values["SERVER_IS_PROXIED"] = "1"
    if certificates := given.get("ca_certificates"):
        values["AUTHORITIES"] = digest(certificates)
    return values


def container_of(attempt: Attempt) -> tuple[str, dict[str, str] | None]:
    """The task's image, and how to sign in to its registry."""
    command = attempt.run.commands.earliest("number")
    given = {**command.task.envs, **unseal(command.secrets)}
    login = {
        part.lower(): given.get(f"SKYFARE_DOCKER_{part}") or given.get(f"SKYPILOT_DOCKER_{part}") or ""
        for part in ("USERNAME", "PASSWORD", "SERVER")
    }
    image = (attempt.run.task.candidates[attempt.candidate].image_in(attempt.offer.region) or "").removeprefix(DOCKER)
    if login["server"] and not image.startswith(f"{login['server']}/") and "docker.io" not in login["server"]:
        image = f"{login['server']}/{image}"  # as SkyPilot does
    return image, login if login["password"] else None


def _needs(candidate: Candidate) -> Needs:
    asked = candidate.resources
    return Needs(
        cpus=units.count(asked.cpus).value if asked.cpus else 0,
        memory_gb=units.gigabytes(asked.memory).value if asked.memory else 0,
        disk_gb=candidate.disk_gb if asked.disk_size else 0,
    )


def launch_request(attempt: Attempt, token: str) -> Launch:
    run = attempt.run
    candidate = run.task.candidates[attempt.candidate]
    left = limits.time_left(run, run.attempts.all(), timezone.now())
    account, image = attempt.offer.account, candidate.image_in(attempt.offer.region) or ""
    container = image.startswith(DOCKER) and not account.simulated
    login, config = None, run.task.config if isinstance(run.task.config, dict) else {}
    if container and account.descriptor.runs_images:
        container, (image, login) = False, container_of(attempt)
    disks = not USES_RAW_DISKS.search(f"{run.task.setup}\n{run.task.run}")
    return Launch(
        group=attempt.group,
        listing=attempt.offer.listing(),
        boot_script=boot_script(attempt, token, container=container, disks=disks),
        disk_gb=candidate.disk_gb,
        disk_tier=candidate.resources.disk_tier,
        image=None if container or image.startswith("skypilot:") else image or None,  # SkyPilot's own GPU images
        labels=candidate.resources.labels or {},
        max_run_seconds=None if left is None else max(0, int(left.total_seconds())) + DEAD_MAN_MARGIN,
        identity=next((each.identity for each in sql.find(TeamIdentity, team=run.team_id, account=account.pk)), None),
        ssh_public_key=tunnels.public_key(),
        stoppable=run.kind == Kind.CLUSTER and not why_unstoppable(attempt.offer.provider, attempt.offer.market),
        reserved=attempt.reserved,
        needs_ssh=tunnels.needed(attempt),
        needs=_needs(candidate),
        container=container,
        fixed_ports=sharing.fixed_ports(run.task, candidate),
        system_paths=sharing.system_paths(run.task),
        config=config.get(account.cloud),
        registry_login=login,
    )
