"""What a new machine is told: the launch request, the boot script, and the agent that the script fetches."""

import functools
import io
import shlex
import zipfile
from pathlib import Path

from django.conf import settings
from django.utils import timezone

import skyfare
from accounts.tokens import local_url
from jobs.models import Attempt
from jobs.reconciler import limits
from providers.base import Launch

DEAD_MAN_MARGIN = 900  # seconds past max_duration, for booting and a last save


def server_url(attempt: Attempt) -> str:
    """Where the attempt's nodes reach us."""
    return (not attempt.offer.account.simulated and settings.PUBLIC_URL) or local_url()


def boot_script(attempt: Attempt, token: str) -> str:
    values = {"URL": server_url(attempt), "TOKEN": token, "CLOUD": attempt.offer.account.cloud}
    exports = "\n".join(f"export SKYFARE_AGENT_{name}={shlex.quote(value)}" for name, value in values.items())
    return Path(__file__).with_name("boot.sh").read_text().replace("# (settings)", exports)


def launch_request(attempt: Attempt, token: str) -> Launch:
    run = attempt.run
    candidate = run.task.candidates[attempt.candidate]
    left = limits.time_left(run, list(run.attempts.all()), timezone.now())
    return Launch(
        group=attempt.group,
        listing=attempt.offer.listing(),
        boot_script=boot_script(attempt, token),
        disk_gb=candidate.disk_gb,
        disk_tier=candidate.resources.disk_tier,
        image=candidate.image_in(attempt.offer.region),
        labels=candidate.resources.labels or {},
        max_run_seconds=None if left is None else max(0, int(left.total_seconds())) + DEAD_MAN_MARGIN,
    )


@functools.cache
def agent_zip() -> bytes:
    """The client package, which also gives the job its hooks."""
    package, packed = Path(skyfare.__file__).parent, io.BytesIO()
    with zipfile.ZipFile(packed, "w", zipfile.ZIP_DEFLATED, strict_timestamps=False) as archive:
        for path in sorted(package.rglob("*.py")):
            archive.write(path, path.relative_to(package.parent))
    return packed.getvalue()
