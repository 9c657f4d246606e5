"""What a node needs to know to carry out a command."""

import json
from typing import Any

from django.utils import timezone

from accounts.fields import unseal
from jobs import uploads
from jobs.data import mounts
from jobs.models import Execution
from jobs.reconciler import limits
from pricing.evidence import reclaims_per_hour
from skyfare.spec import GitWorkdir
from skyfare.spec.mounts import DATASET, OUTPUTS
from skyfare.spec.resources import port_range


def brief(execution: Execution) -> dict[str, Any]:
    command, node = execution.command, execution.node
    attempt = node.attempt
    secrets = unseal(command.secrets)
    task = command.task.overridden(secrets=secrets).expanded()
    ports = attempt.run.task.candidates[attempt.candidate].resources.ports
    left = limits.time_left(attempt.run, list(attempt.run.attempts.all()), timezone.now())
    return {
        "setup": task.setup,
        "run": task.run,
        "env": {**task.envs, **_environment(execution)},
        "secrets": secrets,
        "port": port_range(ports[0])[0] if ports else None,
        "git": task.workdir.to_document() if isinstance(task.workdir, GitWorkdir) else None,
        "upload": command.upload and uploads.for_restore(command.upload),
        "mounts": mounts.orders(command),
        "folders": {"SKYFARE_OUTPUT_DIR": OUTPUTS, **({"SKYFARE_DATASET_DIR": DATASET} if task.dataset else {})},
        "log_prefix": f"(node {node.rank}) " if attempt.num_nodes > 1 else "",
        "log_offset": execution.log_offset,
        "stage": execution.stage,
        "alone": attempt.num_nodes == 1,
        "seconds_left": None if left is None else left.total_seconds(),
    }


def _environment(execution: Execution) -> dict[str, str]:
    attempt = execution.node.attempt
    run, offer = attempt.run, attempt.offer
    shared = {
        "NODE_RANK": execution.node.rank,
        "NODE_IPS": "\n".join(attempt.nodes.values_list("address", flat=True)),
        "NUM_NODES": attempt.num_nodes,
        "NUM_GPUS_PER_NODE": run.task.candidates[attempt.candidate].gpus_per_node or offer.count,
    }
    place = {"cluster_name": run.name, "cloud": offer.provider, "region": offer.region, "zone": offer.zone}
    values = {
        **{f"{prefix}_{name}": value for prefix in ("SKYFARE", "SKYPILOT") for name, value in shared.items()},
        **{f"SKYPILOT_SETUP_{name}": value for name, value in shared.items() if name != "NUM_NODES"},
        "SKYFARE_RUN": run.name,
        "SKYFARE_ATTEMPT": attempt.number,
        "SKYFARE_RECLAIMS_PER_HOUR": reclaims_per_hour(offer),
        "SKYPILOT_TASK_ID": run.name,
        "SKYPILOT_MANAGED_JOB_ID": run.pk,
        "SKYPILOT_USER": run.user.username,
        "SKYPILOT_CLUSTER_INFO": json.dumps(place),
    }
    return {name: str(value) for name, value in values.items()}
