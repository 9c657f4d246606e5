"""What a node needs to know to carry out a command."""

import json
from typing import Any

from django.utils import timezone

from core import sql
from core.fields import unseal
from jobs.models import Command, Execution, Kind, Node, Run, Stage
from jobs.runs import limits
from jobs.storage import uploads, workdirs
from jobs.storage.data import mounts
from pricing.evidence import reclaims_per_hour
from skyfare.spec import GitWorkdir
from skyfare.spec.mounts import DATASET, INPUTS, OUTPUTS
from skyfare.spec.resources import port_range

PEERS = "attempt_id = %s AND id IN (SELECT node_id FROM jobs_execution WHERE command_id = %s) ORDER BY rank"


def brief(execution: Execution, file_route: str = "") -> dict[str, Any]:
    node, attempt = execution.node, execution.node.attempt
    execution.command = command = sql.get(Command, execution.command_id)
    command.run = attempt.run
    secrets = unseal(command.secrets)
    task = command.task.overridden(secrets=secrets).expanded()
    ports = attempt.run.task.candidates[attempt.candidate].resources.ports
    probe = task.service.readiness_probe if task.service and attempt.run.kind == Kind.REPLICA else None
    left = limits.time_left(attempt.run, attempt.run.attempts.all(), timezone.now())
    on_cluster = attempt.run.kind == Kind.CLUSTER
    folders = {"OUTPUT": OUTPUTS, "DATASET": task.dataset and DATASET, "INPUT": attempt.run.pipeline and INPUTS}
    return {
        "setup": task.setup,
        "run": task.run,
        "env": {"SKYPILOT_JOB_RANK": "0", "SKYPILOT_NUM_JOBS": "1", **task.envs, **_environment(execution)},
        "secrets": secrets,
        "port": port_range(ports[0])[0] if ports else None,
        "git": task.workdir.to_document() if isinstance(task.workdir, GitWorkdir) else None,
        "upload": command.upload and uploads.for_restore(command.upload, file_route),
        "mounts": mounts.orders(command),
        "folders": {f"SKYFARE_{name}_DIR": path for name, path in folders.items() if path},
        "keep": workdirs.orders(attempt.run, task),
        "sets_keep": command.prepares or task.keep is not None,  # on a cluster, from this command on
        "rerun": on_cluster and (command.replay or command.executions.filter(stage__gte=Stage.READY).exists()),
        "metrics": task.metrics,
        "log_prefix": f"(node {node.rank}) " if task.num_nodes > 1 else "",
        "log_offset": execution.log_offset,
        "stage": execution.stage,
        "alone": attempt.num_nodes == 1,
        "on_cluster": on_cluster,
        "stays": on_cluster or bool(task.keep_failed),  # the machine outlasts the command
        "probe": probe.model_dump() if probe and node.rank == 0 else None,
        "seconds_left": None if left is None else left.total_seconds(),
    }


def _environment(execution: Execution) -> dict[str, str]:
    attempt = execution.node.attempt
    run, offer = attempt.run, attempt.offer
    nodes = sql.select(Node, PEERS, attempt.pk, execution.command_id)
    gpus = run.task.candidates[attempt.candidate].gpus_per_node or offer.count
    stages = Run.objects.filter(pipeline=run.pipeline).order_by("pk") if run.pipeline else [run]
    shared = {
        "NODE_RANK": nodes.index(execution.node),
        "NODE_IPS": "\n".join(node.address for node in nodes),
        "NUM_NODES": len(nodes),
        "NUM_GPUS_PER_NODE": len(execution.devices) if run.kind == Kind.CLUSTER else gpus,
    }
    place = {"cluster_name": run.name, "cloud": offer.provider, "region": offer.region, "zone": offer.zone}
    values = {
        **{f"{prefix}_{name}": value for prefix in ("SKYFARE", "SKYPILOT") for name, value in shared.items()},
        **{f"SKYPILOT_SETUP_{name}": value for name, value in shared.items() if name != "NUM_NODES"},
        "SKYFARE_RUN": run.name,
        "SKYFARE_ATTEMPT": attempt.number,
        "SKYFARE_RECLAIMS_PER_HOUR": reclaims_per_hour(offer),
        "SKYPILOT_TASK_ID": f"{run}-{execution.command.number}" if run.kind == Kind.CLUSTER else run.name,
        "SKYPILOT_TASK_IDS": "\n".join(stage.name for stage in stages),
        "SKYPILOT_MANAGED_JOB_ID": run.pk,
        "SKYPILOT_USER": run.user.username,
        "SKYPILOT_CLUSTER_INFO": json.dumps(place),
    }
    if execution.devices:
        values["CUDA_VISIBLE_DEVICES"] = ",".join(map(str, execution.devices))
    if run.kind == Kind.REPLICA:
        values["SKYPILOT_SERVE_REPLICA_ID"] = run.replica.number
    return {name: str(value) for name, value in values.items()}
