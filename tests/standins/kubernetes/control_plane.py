"""A real etcd, API server, scheduler and controller manager on loopback, shared by all the workers of a test run.

Run as a program, this keeps them until the last user has let go of a lock, which a killed one does too.
"""

import fcntl
import functools
import ipaddress
import json
import os
import secrets
import shutil
import subprocess
import sys
import tempfile
import time
from contextlib import suppress
from datetime import UTC, datetime, timedelta
from pathlib import Path

import requests
from cryptography import x509
from cryptography.hazmat.primitives import hashes, serialization
from cryptography.hazmat.primitives.asymmetric import ec

from bench.kit.services import free_port
from tests import needs

PROGRAMS = needs.ROOT / ".tools/kubernetes/bin"
CONTROLLERS = "serviceaccount-controller,serviceaccount-token-controller,resourcequota-controller"


class ControlPlane:
    """Its calls are an admin's."""

    def __init__(self, folder):
        self.folder, self.certificate, self.key = folder, folder / "certificate", folder / "key"
        config = json.loads((folder / "kubeconfig").read_text())
        self.url = config["clusters"][0]["cluster"]["server"]
        self.session = requests.Session()
        self.session.verify, self.session.trust_env = str(self.certificate), False
        self.session.headers["Authorization"] = f"Bearer {config['users'][0]['user']['token']}"

    def call(self, method, path, body=None, allow=(), **query):
        kind = {"Content-Type": "application/merge-patch+json"} if method == "PATCH" else {}
        reply = self.session.request(method, self.url + path, json=body, params=query, headers=kind, timeout=60)
        assert reply.ok or reply.status_code in allow, reply.text
        return reply.json()

    def kubectl(self, *words, given=""):
        command = [PROGRAMS / "kubectl", f"--kubeconfig={self.folder}/kubeconfig", f"--cache-dir={self.folder}", *words]
        done = subprocess.run(command, input=given, capture_output=True, text=True, timeout=240)
        assert done.returncode == 0, done.stderr
        return done.stdout


@functools.cache
def shared():
    if not (PROGRAMS / "kube-apiserver").exists():
        needs.missing("scripts/install-kubernetes has not been run")
    stem = Path(tempfile.gettempdir(), f"skyfare-kubernetes-{os.environ.get('PYTEST_XDIST_TESTRUNUID', os.getpid())}")
    with open(f"{stem}.start", "w") as starting:
        fcntl.flock(starting, fcntl.LOCK_EX)
        fcntl.flock(os.open(f"{stem}.users", os.O_CREAT | os.O_RDWR), fcntl.LOCK_SH)  # until this process ends
        if not (stem / "ready").exists():
            command = [sys.executable, "-m", __name__, stem]
            quiet = {"stdin": subprocess.DEVNULL, "stdout": subprocess.DEVNULL, "stderr": subprocess.DEVNULL}
            keeper = subprocess.Popen(command, cwd=needs.ROOT, start_new_session=True, **quiet)
            while not (stem / "ready").exists():
                assert keeper.poll() is None, (stem / "log").read_text()[-3000:]
                time.sleep(0.1)
    return ControlPlane(stem)


def _write_certificate(folder):
    """One that is its own authority, for everything that serves or signs."""
    key, name = ec.generate_private_key(ec.SECP256R1()), x509.Name.from_rfc4514_string("CN=test")
    now, here = datetime.now(UTC), x509.IPAddress(ipaddress.ip_address("127.0.0.1"))
    made = x509.CertificateBuilder(name, name, key.public_key(), 1, now - timedelta(days=1), now + timedelta(days=2))
    made = made.add_extension(x509.SubjectAlternativeName([here]), False)
    made = made.add_extension(x509.BasicConstraints(True, None), True)
    (folder / "certificate").write_bytes(made.sign(key, hashes.SHA256()).public_bytes(serialization.Encoding.PEM))
    form = serialization.Encoding.PEM, serialization.PrivateFormat.TraditionalOpenSSL, serialization.NoEncryption()
    (folder / "key").write_bytes(key.private_bytes(*form))


def _start(folder, started):
    _write_certificate(folder)
    etcd, peer, port, token = f"http://127.0.0.1:{free_port()}", free_port(), free_port(), secrets.token_hex()
    (folder / "tokens").write_text(f"{token},admin,admin,system:masters\n")
    config = {
        "apiVersion": "v1",
        "kind": "Config",
        "current-context": "test",
        "clusters": [
            {"name": "test", "cluster": {"server": f"https://127.0.0.1:{port}", "certificate-authority": "certificate"}}
        ],
        "users": [{"name": "test", "user": {"token": token}}],
        "contexts": [{"name": "test", "context": {"cluster": "test", "user": "test"}}],
    }
    (folder / "kubeconfig").write_text(json.dumps(config))

    def run(program, flags):
        with (folder / "log").open("ab") as log:
            command = [PROGRAMS / program, *flags.split()]
            started.append(subprocess.Popen(command, cwd=folder, env={"GOGC": "200"}, stdout=log, stderr=log))

    run(
        "etcd",
        f"""--data-dir=etcd --unsafe-no-fsync --listen-client-urls={etcd} --advertise-client-urls={etcd}
        --listen-peer-urls=http://127.0.0.1:{peer} --heartbeat-interval=1000 --election-timeout=5000""",
    )
    run(
        "kube-apiserver",
        f"""--etcd-servers={etcd} --bind-address=127.0.0.1 --advertise-address=127.0.0.1 --secure-port={port}
        --endpoint-reconciler-type=none --service-cluster-ip-range=10.0.0.0/24 --authorization-mode=RBAC
        --tls-cert-file=certificate --tls-private-key-file=key --client-ca-file=certificate --token-auth-file=tokens
        --service-account-issuer=https://test.invalid --service-account-key-file=key
        --service-account-signing-key-file=key --kubelet-preferred-address-types=InternalIP""",
    )
    plane = ControlPlane(folder)
    while True:
        assert all(each.poll() is None for each in started)
        with suppress(requests.ConnectionError):
            if plane.session.get(f"{plane.url}/readyz").ok:
                break
        time.sleep(0.3)
    alone = "--kubeconfig=kubeconfig --leader-elect=false --secure-port=0"
    run("kube-scheduler", alone)
    run("kube-controller-manager", f"{alone} --controllers={CONTROLLERS} --service-account-private-key-file=key")


def _keep(folder):
    folder.mkdir(mode=0o700)
    started = []
    try:
        _start(folder, started)
        (folder / "ready").write_text(" ".join(str(each.pid) for each in started))
        fcntl.flock(os.open(f"{folder}.users", os.O_RDWR), fcntl.LOCK_EX)
    finally:
        for each in reversed(started):
            each.kill()
            each.wait()
    shutil.rmtree(folder)
    for lock in ("start", "users"):
        os.unlink(f"{folder}.{lock}")


if __name__ == "__main__":
    _keep(Path(sys.argv[1]))
