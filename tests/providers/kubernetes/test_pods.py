"""Pods before a real API server and scheduler: what they are made of, and what is made of each way to wait or end."""

import base64
import json
from datetime import timedelta

import pytest

from providers.base import Needs
from providers.descriptors import connect
from providers.errors import BadRequest, NoCapacity
from providers.kubernetes import states
from tests.providers.accounts import launch_of
from tests.services import eventually
from tests.standins.kubernetes import GPU, RBAC


class Started:
    def __init__(self, cluster, shape="T4:1", size=1, settings=None, **launch):
        self.cluster, self.provider = cluster, connect(cluster.connection(**settings or {}))
        [listing] = [each for each in self.provider.catalog().listings if each.instance_type == shape]
        self.group = (request := launch_of(listing, size, **launch)).group
        self.name = self.group.machine_name(0)
        self.provider.launch(request)

    @property
    def machine(self):
        return self.provider.machines(self.group)[0]

    @property
    def pod(self):
        return self.cluster.call("GET", f"pods/{self.name}")

    def running(self):
        eventually(lambda: {each.state for each in self.provider.machines(self.group)} == {"running"}, every=0.02)
        return self


@pytest.fixture
def node(cluster):
    return cluster.add_node("t4", "Tesla-T4", 2)


@pytest.fixture
def later(monkeypatch):
    """Moves the cluster's clock on, as the provider sees it."""
    since = states.seconds_since
    return lambda **ahead: monkeypatch.setattr(
        states, "seconds_since", lambda *asked: since(*asked) + timedelta(**ahead).total_seconds()
    )


def test_a_pod_holds_no_secret_and_lands_on_the_card_that_was_asked_for(cluster):
    for index in range(3):
        cluster.add_node(f"other-{index}", "NVIDIA-L4", 8)
    node = cluster.add_node("t4", "Tesla-T4", 2, taints=[{"key": GPU, "effect": "NoSchedule"}])
    login = {"username": "me", "password": "HUSH-registry"}
    given = {"boot_script": "TOKEN=HUSH-node", "image": "registry.example/private", "registry_login": login}
    started = Started(cluster, needs=Needs(cpus=5, disk_gb=100), max_run_seconds=3600, **given).running()
    spec = started.pod["spec"]
    [container] = spec["containers"]
    assert spec["nodeName"] == node and "HUSH" not in json.dumps(started.pod)
    assert not any("serviceaccount" in each["mountPath"] for each in container["volumeMounts"])
    assert container["resources"]["requests"] == {"cpu": "5", "memory": "8Gi", "ephemeral-storage": "100Gi", GPU: "1"}
    assert (spec["terminationGracePeriodSeconds"], spec["activeDeadlineSeconds"]) == (120, 3600)
    [pull] = spec["imagePullSecrets"]
    auths = json.loads(base64.b64decode(cluster.call("GET", f"secrets/{pull['name']}")["data"][".dockerconfigjson"]))
    assert base64.b64decode(auths["auths"]["registry.example"]["auth"]) == b"me:HUSH-registry"


def test_a_task_adds_to_its_pod_and_cannot_undo_the_accounts_rules_or_reach_the_host(cluster):
    cluster.add_node("slow", "Tesla-T4", 8)
    fast = cluster.add_node("fast", "Tesla-T4", 1, {"disk": "ssd"}, [{"key": "team", "effect": "NoSchedule"}])
    theirs = {
        "nodeSelector": {"disk": "ssd", "test": "somebody-elses"},
        "tolerations": [{"key": "team", "operator": "Exists"}, {"operator": "Exists"}],
        "serviceAccountName": "skyfare",
        "hostPID": True,
        "volumes": [{"name": "shm", "emptyDir": {"medium": "Memory"}}, {"name": "h", "hostPath": {"path": "/"}}],
        "containers": [
            {
                "securityContext": {"privileged": True},
                "volumeMounts": [{"name": "shm", "mountPath": "/dev/shm"}, {"name": "h", "mountPath": "/host"}],
            }
        ],
    }
    settings = {"pull_secrets": ["ours"], "pod_config": "spec: {containers: [{env: [{name: A, value: b}]}]}"}
    spec = Started(cluster, settings=settings, config={"pod_config": {"spec": theirs}}).running().pod["spec"]
    assert spec["nodeName"] == fast and spec["imagePullSecrets"] == [{"name": "ours"}]
    assert {"name": "A", "value": "b"} in spec["containers"][0]["env"]
    assert spec["serviceAccountName"] == "default" and all("key" in each for each in spec["tolerations"])
    assert not any(word in json.dumps(spec) for word in ("hostP", "/host", "privileged"))


def test_a_task_mounts_only_the_claims_that_an_admin_lists_and_as_they_are_listed(cluster, node):
    def mounting(claim):
        volume = {"name": "mine", "persistentVolumeClaim": {"claimName": claim, "readOnly": False}}
        settings = {"volumes": {"/data": "datasets:ro"}, "task_volumes": ["scratch", "models:ro"]}
        started = Started(cluster, settings=settings, config={"pod_config": {"spec": {"volumes": [volume]}}})
        return next(each for each in started.pod["spec"]["volumes"] if each["name"] == "skyfare-task-mine")

    for claim in ("another-teams", "datasets"):
        with pytest.raises(BadRequest, match=f"{claim}.*task_volumes"):
            mounting(claim)
    assert not cluster.leftovers()
    assert mounting("models")["persistentVolumeClaim"] == {"claimName": "models", "readOnly": True}
    assert mounting("scratch")["persistentVolumeClaim"] == {"claimName": "scratch"}


def test_torchrun_is_told_the_address_of_each_pod_of_a_group(cluster, node):
    variables = {each["name"]: each for each in Started(cluster, size=2).pod["spec"]["containers"][0]["env"]}
    assert variables["PET_LOCAL_ADDR"]["valueFrom"]["fieldRef"]["fieldPath"] == "status.podIP"


def test_the_sweepers_one_call_takes_the_secret_of_a_pod_that_is_slow_to_go(cluster, node):
    started = Started(cluster).running()
    cluster.kubelet.silent.add(node)
    assert not started.provider.terminate(started.group)
    assert cluster.leftovers() == [started.name]


def test_pods_fit_a_namespace_with_pod_security_a_limit_range_and_a_quota(cluster, node):
    cluster.enforce("restricted")
    limits = {"type": "Container", "max": {"cpu": "12", "memory": "40Gi"}, "maxLimitRequestRatio": {"memory": "2"}}
    cluster.call("POST", "limitranges", {"metadata": {"name": "range"}, "spec": {"limits": [limits]}})
    cluster.quota(**{"limits.cpu": "10", "requests.memory": "100Gi"})
    provider = connect(cluster.connection())
    note = next(each for each in provider.check() if each.name == "admission")
    assert note.optional and "restricted" in note.detail and not cluster.leftovers()
    spec = Started(cluster).running().pod["spec"]
    assert spec["securityContext"]["runAsNonRoot"]
    assert spec["containers"][0]["resources"]["limits"] == {"cpu": "10", "memory": "40Gi", GPU: "1"}


def test_a_mistake_in_the_accounts_pod_config_fails_the_check(cluster):
    findings = connect(cluster.connection(pod_config="spec: {runtimeClasName: nvidia}")).check()
    assert [each.name for each in findings if each.state == "failed" and "runtimeClasName" in each.detail] == [
        "admission"
    ]


def test_a_pod_waits_for_an_autoscaler_that_says_that_it_is_coming(cluster, later):
    started = Started(cluster, "L4:1", settings={"node_pools": "gpus=L4:1 cpus=8 memory=32 nodes=1 pool=l4"})
    assert (started.machine.state, started.machine.refusal) == ("queued", None)
    later(minutes=2)
    assert "could not be scheduled in 60 s" in str(started.machine.refusal)
    about = {"kind": "Pod", "namespace": cluster.namespace, "uid": started.pod["metadata"]["uid"]}
    cluster.call("POST", "events", {"metadata": {"name": "e"}, "involvedObject": about, "reason": "TriggeredScaleUp"})
    assert started.machine.refusal is None
    later(minutes=16)
    assert isinstance(started.machine.refusal, NoCapacity)
    cluster.add_node("new", gpus=1, labels={"pool": "l4"})
    started.running()


def test_a_group_that_starts_in_part_is_queued_and_then_refused_with_the_reason(cluster, node, later):
    started = Started(cluster, size=3, settings={"wait_seconds": 600})
    eventually(lambda: sorted(each.state for each in started.provider.machines(started.group)).count("running") == 2)
    later(minutes=11)
    [refusal] = [each.refusal for each in started.provider.machines(started.group) if each.state == "queued"]
    assert isinstance(refusal, NoCapacity) and f"Insufficient {GPU}" in str(refusal)


def test_a_tasks_own_selector_or_a_missing_claim_closes_the_offer_to_nobody_else(cluster, node, later):
    nowhere = Started(cluster, config={"pod_config": {"spec": {"nodeSelector": {"disk": "tape"}}}})
    no_claim = Started(cluster, settings={"volumes": {"/data": "datasets"}})
    later(minutes=2)
    assert isinstance(nowhere.machine.refusal, BadRequest) and isinstance(no_claim.machine.refusal, BadRequest)
    assert '"datasets" not found' in str(no_claim.machine.refusal)


def test_a_slow_pull_is_waited_for_but_not_for_ever(cluster, node, later):
    cluster.kubelet.slow.add("python:3.12")
    started = Started(cluster)
    later(minutes=20)
    assert (started.machine.state, started.machine.refusal) == ("queued", None)
    later(minutes=31)
    assert "had not started" in str(started.machine.refusal)
    # Until it starts, it is the router that counts its GPU.
    assert [each.available for each in started.provider.catalog().listings if each.count] == [2, 1]


def test_preemption_by_the_scheduler_is_a_reclaim_with_the_grace_period_as_its_notice(cluster, node):
    started = Started(cluster, "T4:2").running()
    cluster.kubelet.silent.add(node)  # so that the pod is still there to be seen
    container = {"name": "job", "image": "python:3.12", "resources": {"limits": {GPU: "1"}}}
    cluster.plane.call("POST", "/apis/scheduling.k8s.io/v1/priorityclasses", {"metadata": {"name": node}, "value": 9})
    spec = {"priorityClassName": node, "nodeSelector": {"test": cluster.namespace}, "containers": [container]}
    eventually(lambda: "spec" in cluster.call("POST", "pods", {"metadata": {"name": "vip"}, "spec": spec}, allow=[403]))
    eventually(lambda: started.machine.notice_seconds)
    taken = started.machine
    assert (taken.state, taken.reclaimed) == ("running", True) and "preempted" in taken.detail
    assert 0 < taken.notice_seconds <= 120


@pytest.mark.parametrize(
    ("reason", "status", "expected"),
    [
        ("OOMKilled", {}, "failure"),
        ("StartError", {}, "failure"),
        ("Error", {}, "lost"),
        ("Error", {"reason": "Evicted", "message": "The node was low on resource: memory."}, "reclaimed"),
        (
            "Error",
            {"reason": "Evicted", "message": "Low on memory. Container job was using 60Gi, request is 8Gi"},
            "lost",
        ),
        (
            "Error",
            {"reason": "Evicted", "message": "Pod ephemeral local storage usage exceeds the total limit"},
            "failure",
        ),
    ],
)
def test_only_what_was_taken_is_a_reclaim(cluster, node, reason, status, expected):
    started = Started(cluster).running()
    cluster.kubelet.end(started.name, reason, status=status)
    ended = started.machine
    assert ended.state == "halted"
    assert (ended.reclaimed, bool(ended.failure)) == (expected == "reclaimed", expected == "failure")


@pytest.mark.parametrize("may_list_nodes", [True, False])
def test_a_pod_on_a_node_that_vanished_is_lost_and_removed_by_force(cluster, node, later, may_list_nodes):
    started = Started(cluster).running()
    cluster.kubelet.silent.add(node)
    assert not started.provider.terminate(started.group)
    later(minutes=1)
    assert not started.provider.terminate(started.group), "a node that is ready must confirm it"
    # What the controller manager does when a node's heartbeats stop.
    cluster.change_node(node, status={"conditions": [{"type": "Ready", "status": "Unknown"}]})
    unready = {"conditions": [{"type": "Ready", "status": "False"}]}
    cluster.call("PATCH", f"pods/{started.name}/status", {"status": unready})
    if not may_list_nodes:
        cluster.plane.call("DELETE", f"{RBAC}/clusterrolebindings/skyfare-{cluster.namespace}")
        eventually(lambda: started.provider.catalog().listings[0].available is None)
    assert (started.machine.state, started.machine.reclaimed) == ("halted", False)
    assert started.provider.terminate(started.group) and not cluster.leftovers()
