"""The bodies that the API's browser offers to send. Each works as it stands, and the tests send them all, in order."""

from hashlib import sha256
from typing import Any

BRIEF = {"max_duration": "10m"}  # with a cloud connected, these buy real machines
TASK = {"name": "example", "resources": {"accelerators": "A100:8"}, "run": "echo hello", "limits": BRIEF}
RUN = {"task": TASK, "cloud": "cheapest"}
PIPELINE = {"name": "example", "stages": [RUN, RUN]}
SWEEP = {**RUN, "task": {**TASK, "envs": {"LR": "0.1"}}, "experiment": "example", "grid": {"LR": ["0.1", "1e-3"]}}
SERVER = {
    "resources": {"accelerators": "A100:8", "ports": ["8080"]},
    "run": "python3 -m http.server --bind 127.0.0.1 $SKYFARE_PORT",
    "service": {"readiness_probe": "/", "replicas": 1},
    "limits": BRIEF,
}
CODE = b"print('hello')\n"
FILE = {"path": "train.py", "size": len(CODE), "chunks": [sha256(CODE).hexdigest()]}
MARKET = "provider,zone,instance_type,accelerator,count,market,price_per_hour,available\n"

# By route. Those that need a cloud account, a bill or a running machine can have none.
BODIES: dict[str, Any] = {
    "quotes/": RUN,
    "runs/": RUN,
    "uploads/": {"trees": [{"destination": "~/sky_workdir", "files": [FILE]}]},
    "pipelines/quotes/": PIPELINE,
    "pipelines/": PIPELINE,
    "sweeps/quotes/": SWEEP,
    "sweeps/": SWEEP,
    "experiments/{name}/retry/": {"max_parallel": 1},
    "clusters/": {**RUN, "name": "example"},
    "clusters/{name}/jobs/": {"task": {"run": "echo again"}},
    "clusters/{name}/jobs/cancel/": {"all": True},
    "clusters/{name}/autostop/": {"idle_minutes": 30, "down": True},
    "runs/{name}/labels/": {"experiment": "example"},
    "runs/cancel/": {"runs": ["example"]},
    "runs/{name}/retry/": {"max_duration": "48h"},
    "services/": {"task": SERVER, "name": "example"},
    "services/{name}/update/": {"task": SERVER},
    "teams/": {"name": "example"},
    "users/{id}/": {"is_active": True},
    "invitations/": {"email": "someone@example.invalid", "role": "member"},
    "tokens/": {"name": "example", "days": 1},
    "secrets/": {"name": "EXAMPLE", "value": "not much of a secret"},
    "notifications/": {"url": "https://hooks.invalid/skyfare", "events": ["run.ended"]},
    "budgets/": {"experiment": "example", "monthly": "1000", "action": "warn"},
    "sandbox/faults/": {"kind": "launch-slow", "count": 0},
    "sandbox/quotas/": {"cloud": "gcp", "gpus": None},
    "sandbox/market/": {"csv": MARKET + "gcp,us-central1-a,a2-highgpu-8g,A100,8,spot,7.41,50\n"},
}
