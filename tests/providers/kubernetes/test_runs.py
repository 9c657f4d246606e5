"""A server on default settings, and pods that run its agent with no network: only the tunnel leads out of them.

These are few and long, because each worker that takes one starts a server.
"""

import os
import urllib.request

import pytest

from tests import needs
from tests.end_to_end.test_services import REPLICA
from tests.services import eventually
from tests.standins.kubernetes import Cluster

T4 = {"infra": "k8s", "accelerators": "T4"}
TRAIN = """echo "on $SKYFARE_NODE_RANK of $SKYFARE_NUM_NODES, with $(stat -f -c %T /dev/shm) and $(cat /data/words)"
echo "attempt $SKYFARE_ATTEMPT" >> kept.txt
[ "$SKYFARE_NODE_RANK" = 0 ] || exit 0
exec python3 - <<'END'
import os, pathlib, signal, sys, time
saved = pathlib.Path(os.environ["SKYFARE_CHECKPOINT_DIR"], "weights")
if saved.exists():
    sys.exit(print("resumed with", len(saved.read_bytes()), "bytes"))
def save(*_):
    saved.write_bytes(os.urandom(3_000_000))
    sys.exit(0)
signal.signal(signal.SIGTERM, save)
print("training", flush=True)
time.sleep(600)
END"""


@pytest.fixture(scope="module")
def site(module_server, tmp_path_factory):
    if os.geteuid():
        needs.missing("a pod's namespaces need root")
    server, folder = module_server().start(), tmp_path_factory.mktemp("pods")

    def apply(cluster):
        policy = server.cli("clouds", "policy", "k8s", "--namespace", cluster.namespace)
        assert policy.returncode == 0, policy.stderr
        cluster.plane.kubectl("apply", "-f", "-", given=policy.stdout)

    with Cluster(folder, apply) as cluster:
        cluster.nodes = [cluster.add_node(f"t4-{index}", "Tesla-T4", 2) for index in range(2)]
        cluster.plane.call("POST", "/api/v1/persistentvolumes", volume(cluster.namespace))
        cluster.call("POST", "persistentvolumeclaims", claim(cluster.namespace))
        cluster.kubelet.claims["datasets"] = data = tmp_path_factory.mktemp("claim")
        (data / "words").write_text("a claim")
        data.chmod(0o755)
        (folder / "token").write_text(cluster.token)
        flags = ["--kubeconfig", cluster.plane.folder / "kubeconfig", "--token-file", folder / "token"]
        flags += ["--namespace", cluster.namespace, "--rate", "T4=36", "--set", "volumes=/data=datasets:ro"]
        report = server.json(
            "clouds", "connect", "kubernetes", *flags, "--set", f"node_selector=test={cluster.namespace}"
        )
        assert {each["name"] for each in report["findings"] if each["state"] not in ("ok", "not tried")} == set()
        yield server, cluster


@pytest.fixture(autouse=True)
def _tidy(site):
    yield
    server, cluster = site
    cluster.enforce(None)
    for node in cluster.nodes:
        cluster.change_node(node, spec={"unschedulable": False})
    for service in server.get("services/")["results"]:
        server.cli("serve", "down", "-y", service["name"], check=True)
    for (name,) in server.sql("SELECT name FROM jobs_run WHERE ended_at IS NULL AND kind != 'replica'"):
        server.post(f"runs/{name}/cancel/")
    eventually(lambda: not server.sql("SELECT id FROM jobs_attempt WHERE ended_at IS NULL"))
    assert not cluster.leftovers()
    server.post("clouds/kubernetes/settings/", {"settings": {}})  # which counts the GPUs again


def volume(name):
    spec = {"capacity": {"storage": "1Gi"}, "accessModes": ["ReadWriteMany"], "hostPath": {"path": "/unused"}}
    return {"metadata": {"name": name}, "spec": spec}


def claim(name):
    spec = {"resources": {"requests": {"storage": "1Gi"}}, "accessModes": ["ReadWriteMany"], "volumeName": name}
    return {"metadata": {"name": "datasets", "annotations": {"pv.kubernetes.io/bind-completed": "yes"}}, "spec": spec}


def submit(server, run, **task):
    return server.post("runs/", {"task": {"resources": T4, "run": run, **task}})["name"]


def test_a_job_on_two_nodes_outlives_a_dropped_tunnel_and_a_drain(site, tmp_path):
    server, cluster = site
    name = submit(server, TRAIN, num_nodes=2, resources={"infra": "k8s/test", "accelerators": "T4"})
    server.until_log(name, "training")
    dropped = [*cluster.kubelet.execs]
    for stream in dropped:
        stream.close()
    eventually(lambda: len(cluster.kubelet.execs) >= len(dropped) + 2)

    drained = cluster.pods()[0]["spec"]["nodeName"]
    cluster.plane.kubectl("drain", drained, "--delete-emptydir-data")
    run = server.until_ended(name)
    log = server.log(name)
    assert "on 1 of 2, with tmpfs and a claim" in log and "resumed with 3000000 bytes" in log
    assert [each["end_reason"] for each in run["attempts"]] == ["reclaimed", "succeeded"]
    assert not cluster.leftovers()
    server.cli("download", name, tmp_path, check=True)
    assert (tmp_path / "workdir/kept.txt").read_text() == "attempt 1\nattempt 2\n"


def test_a_job_gives_way_fails_or_is_stopped_with_the_reason(site):
    server, cluster = site
    unknown = submit(server, "true", resources=T4 | {"image_id": "docker:no-such-image"})
    script = "sudo -E N=7 bash -c 'python3 -c \"print(6 * $N)\"'; sleep 600"
    bare = submit(server, script, resources=T4 | {"image_id": "docker:bare"})
    capped = submit(server, "sleep 600", limits={"max_duration": "3s"})
    run = server.until_ended(unknown, "failed")
    assert "no-such-image did not start" in run["reason"] and not run["attempts"]

    server.until_log(bare, "42")
    cluster.kubelet.end(f"{server.attempts(bare, 'key')[0][0]}-0", "OOMKilled")
    run = server.until_ended(bare, "failed")
    assert "memory ran out" in run["reason"] and (len(run["attempts"]), run["exit_code"]) == (1, 137)
    eventually(lambda: server.run(capped)["ended_at"] and not cluster.leftovers())
    assert "max_duration" in server.run(capped)["reason"]


def test_a_job_that_fills_its_disk_has_failed_although_the_kubelet_signals_it_first(site):
    server, cluster = site
    name = submit(server, TRAIN)
    server.until_log(name, "training")
    why = "Pod ephemeral local storage usage exceeds the total limit of containers 1Gi."
    cluster.kubelet.evict(f"{server.attempts(name, 'key')[0][0]}-0", why)
    eventually(lambda: server.run(name)["attempts"][0]["end_reason"])
    run = server.run(name)
    assert [each["end_reason"] for each in run["attempts"]] == ["failed"] and "filled its disk" in run["reason"]


def test_a_check_launches_the_smallest_pod(site):
    server, _ = site
    checked = server.cli("clouds", "check", "kubernetes", "--launch", "-y")
    assert checked.returncode == 0 and "nothing is left" in checked.stdout, checked.stdout + checked.stderr
    assert "CPU on" in checked.stdout


def test_a_sweep_larger_than_the_cluster_takes_turns(site):
    server, _ = site
    file = server.task_file(resources=T4 | {"accelerators": "T4:2"}, envs={"N": "0"}, run='echo "got $N"')
    runs = server.json("sweep", file, "--grid", "N=1,2,3", "--experiment", "turns", "-y", "--detach")["runs"]
    assert len(runs) == 3
    for run in runs:
        assert len(server.until_ended(run["name"])["attempts"]) == 1
        assert f"got {run['params']['N']}" in server.log(run["name"])


def test_a_cluster_takes_ssh_and_a_service_answers_from_a_restricted_pod(site, tmp_path):
    needs.program("sshd", "/usr/sbin")
    server, cluster = site
    (tmp_path / "words").write_text("hello\n")
    file = server.task_file(file_mounts={"/inputs": str(tmp_path)}, run="cp /inputs/words ~/mark")
    launched = server.cli("launch", "-y", "-c", "dev", "--infra", "k8s", "--gpus", "T4", file)
    assert launched.returncode == 0, launched.stdout + launched.stderr
    assert server.cli("ssh", "dev", "cat mark; tr '\\0' ' ' < /proc/1/cmdline").stdout.split()[::4] == [
        "hello",
        "/etc/skyfare/init.py",
    ]

    cluster.enforce("restricted")
    bare = submit(server, "true", resources=T4 | {"image_id": "docker:bare"})
    served = {"service": {"readiness_probe": "/"}, "resources": T4 | {"ports": 8080}, "envs": {"WORD": "pod"}}
    file = server.task_file(run=f'test "$(id -u)" = 1000 && {REPLICA}', **served)
    endpoint = server.json("serve", "up", "-y", "-n", "svc", file)["endpoint"]
    assert "has no Python 3.9 or later, and its user is not root" in server.until_ended(bare, "failed")["reason"]
    eventually(lambda: any(each["ready"] for each in server.get("services/svc/")["replicas"]))
    asked = urllib.request.Request(endpoint, headers={"Authorization": f"Bearer {server.token}"})
    with urllib.request.urlopen(asked) as reply:
        assert b'"word": "pod"' in reply.read()
