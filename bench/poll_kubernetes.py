"""What one poll of a large cluster costs: `python -m bench.poll_kubernetes [NODES]`.

The real provider reads synthetic nodes and pods over TLS, gzipped and in pages as an API server sends them, from a
loopback server in another process. They are padded to the size of real ones, whose bulk is fields that we never read.
"""

import gzip
import json
import multiprocessing
import resource
import ssl
import statistics
import sys
import tempfile
import time
from datetime import UTC, datetime, timedelta
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from typing import Any
from urllib.parse import parse_qs, urlsplit

import msgspec
from cryptography import x509
from cryptography.hazmat.primitives import hashes, serialization
from cryptography.hazmat.primitives.asymmetric import ec

from bench.kit import database

POLLS, PAGE = 5, 500
DAEMONS, JOBS = 9, 6  # pods on each node, of which the jobs take one of its eight GPUs each
PRODUCTS = ("NVIDIA-H100-80GB-HBM3", "NVIDIA-A100-SXM4-80GB", "NVIDIA-L4", "Tesla-T4")
MOMENT = "2026-01-01T00:00:00Z"
pages: dict[tuple[str, str], bytes] = {}
outlines: dict[str, Any] = {}


def _outline(value: Any) -> Any:
    """`managedFields` repeats an object's keys."""
    if isinstance(value, list):
        return {f'k:{{"name":"{index}"}}': _outline(each) for index, each in enumerate(value)}
    return {f"f:{key}": _outline(each) for key, each in value.items()} if isinstance(value, dict) else {}


def _object(name: str, labels: dict[str, str], spec: dict[str, Any], status: dict[str, Any]) -> dict[str, Any]:
    parts = {"metadata": {"labels": labels}, "spec": spec, "status": status | {"images": {}}}
    kind = f"{[*spec]} {bool(spec.get('initContainers'))}"
    if kind not in outlines:
        outlines[kind] = [{"manager": key, "time": MOMENT, "fieldsV1": _outline(each)} for key, each in parts.items()]
    about = {"name": name, "uid": f"{hash(name):036}", "creationTimestamp": MOMENT, "labels": labels}
    return {"metadata": about | {"managedFields": outlines[kind]}, "spec": spec, "status": status}


def _conditions(*kinds: str) -> list[dict[str, str]]:
    return [{"type": kind, "status": "True", "lastProbeTime": MOMENT, "lastTransitionTime": MOMENT} for kind in kinds]


def node(number: int) -> dict[str, Any]:
    labels = {f"feature.node.kubernetes.io/cpu-cpuid.FLAG{each}": "true" for each in range(90)}
    size = {"cpu": "95690m", "memory": "1168000000Ki", "pods": "110", "nvidia.com/gpu": "8"}
    names = [f"example/team/image-{each}" for each in range(50)]
    images = [{"names": [f"{name}@sha256:{hash(name):064}", f"{name}:v1"], "sizeBytes": 10**9} for name in names]
    conditions = _conditions("MemoryPressure", "DiskPressure", "PIDPressure", "NetworkUnavailable", "Ready")
    status = {"capacity": size, "allocatable": size, "conditions": conditions, "images": images}
    taints = [{"key": "nvidia.com/gpu", "effect": "NoSchedule"}]
    return _object(
        f"node-{number}", labels | {"nvidia.com/gpu.product": PRODUCTS[number % 4]}, {"taints": taints}, status
    )


def pod(number: int) -> dict[str, Any]:
    place, slot = divmod(number, DAEMONS + JOBS)
    asks = {"cpu": "8", "memory": "64Gi", "nvidia.com/gpu": "1"} if slot < JOBS else {"cpu": "100m", "memory": "128Mi"}
    container = {
        "name": "main",
        "image": f"example/team/image-{slot}:v1",
        "env": [{"name": f"SETTING_{each}", "value": f"value-{number}-{each}"} for each in range(12)],
        "volumeMounts": [{"name": f"volume-{each}", "mountPath": f"/var/run/volume-{each}"} for each in range(5)],
        "resources": {"requests": asks, "limits": asks},
    }
    spec = {
        "nodeName": f"node-{place}",
        "containers": [container],
        "initContainers": [container] * (slot % 3 == 0),
        "volumes": [{"name": f"volume-{each}", "hostPath": {"path": f"/var/lib/{each}"}} for each in range(5)],
        "tolerations": [{"key": f"node.kubernetes.io/taint-{each}", "operator": "Exists"} for each in range(7)],
    }
    running = {"name": "main", "state": {"running": {"startedAt": MOMENT}}, "containerID": f"{hash(str(number)):064}"}
    conditions = _conditions("PodReadyToStartContainers", "Initialized", "Ready", "ContainersReady", "PodScheduled")
    status = {"phase": "Running", "conditions": conditions, "containerStatuses": [running]}
    return _object(f"pod-{number}", {f"example.com/label-{each}": "value" for each in range(6)}, spec, status)


def write_pages(nodes: int) -> int:
    """Returns their size in bytes, unpacked."""
    size = 0
    for path, make, count in (("/api/v1/nodes", node, nodes), ("/api/v1/pods", pod, nodes * (DAEMONS + JOBS))):
        for first in range(0, count, PAGE):
            after = {"continue": str(first + PAGE)} if first + PAGE < count else {}
            page = {"metadata": after, "items": [make(each) for each in range(first, min(first + PAGE, count))]}
            size += len(data := msgspec.json.encode(page))
            pages[path, str(first)] = gzip.compress(data, 1)
    return size


class ApiServer(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"

    def do_GET(self) -> None:
        url = urlsplit(self.path)
        first = parse_qs(url.query).get("continue", ["0"])[0]
        body = pages.get((url.path, first)) or gzip.compress(b'{"metadata": {}, "items": []}')
        self.send_response(200)
        self.send_header("Content-Encoding", "gzip")
        self.send_header("Content-Length", str(len(body)))
        self.end_headers()
        self.wfile.write(body)

    def log_message(self, *_: Any) -> None:
        pass


def _tls() -> ssl.SSLContext:
    key, name, now = ec.generate_private_key(ec.SECP256R1()), x509.Name([]), datetime.now(UTC)
    made = x509.CertificateBuilder(name, name, key.public_key(), 1, now, now + timedelta(days=1))
    pem, context = serialization.Encoding.PEM, ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    with tempfile.NamedTemporaryFile(buffering=0) as file:
        file.write(made.sign(key, hashes.SHA256()).public_bytes(pem))
        file.write(key.private_bytes(pem, serialization.PrivateFormat.PKCS8, serialization.NoEncryption()))
        context.load_cert_chain(file.name)
    return context


def serve(server: ThreadingHTTPServer, nodes: int, sizes: Any) -> None:
    sizes.put(write_pages(nodes))
    server.socket = _tls().wrap_socket(server.socket, server_side=True)
    server.serve_forever()


def measure(port: int) -> dict[str, Any]:
    from core.fields import seal
    from pricing import polling
    from providers.models import CloudAccount

    reach = {"server": f"https://127.0.0.1:{port}", "insecure-skip-tls-verify": True, "token": "bench"}
    credentials = seal(reach | {"context": "bench", "namespace": "bench"})
    account = CloudAccount.objects.create(name="bench", cloud="kubernetes", credentials=credentials)
    polling.poll(account.pk)  # loads the SDK
    seconds = []
    for _ in range(POLLS):
        began = time.process_time()
        polling.poll(account.pk)
        seconds.append(time.process_time() - began)
    account.refresh_from_db()
    return {
        "free_gpus": sum(each.available or 0 for each in account.offers.filter(count=1)),
        "cpu_seconds": round(statistics.median(seconds), 2),
        "share_of_a_cores_minute": round(statistics.median(seconds) / 60, 4),
        "peak_megabytes": resource.getrusage(resource.RUSAGE_SELF).ru_maxrss // 1024,
        "problem": account.poll_problem,
    }


def main(nodes: int) -> None:
    server, forking = ThreadingHTTPServer(("127.0.0.1", 0), ApiServer), multiprocessing.get_context("fork")
    forking.Process(target=serve, args=(server, nodes, sizes := forking.Queue()), daemon=True).start()
    with database.throwaway():
        cluster = {"nodes": nodes, "pods": nodes * (DAEMONS + JOBS), "megabytes": sizes.get() // 10**6}
        print(json.dumps(cluster | measure(server.server_port)))


if __name__ == "__main__":
    main(int(sys.argv[1]) if sys.argv[1:] else 1000)
