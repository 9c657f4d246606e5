"""What is offered of a cluster, as read from a real API server."""

from decimal import Decimal

import pytest

from providers.descriptors import connect
from providers.kubernetes.labels import our_name
from tests.services import eventually
from tests.standins.kubernetes import GPU, RBAC

H100 = "NVIDIA-H100-80GB-HBM3"


def offered(cluster, **settings):
    prices = connect(cluster.connection(**settings)).catalog()
    assert not prices.problems
    return {each.instance_type: each for each in prices.listings}


def free(cluster, **settings):
    return {name: each.available for name, each in offered(cluster, **settings).items()}


@pytest.mark.parametrize(
    ("product", "memory", "name"),
    [
        ("NVIDIA-A100-SXM4-40GB", 40, "A100"),
        ("NVIDIA-A100-80GB-PCIe", 0, "A100-80GB"),
        ("a100", 80, "A100-80GB"),
        ("Tesla-V100-SXM2-32GB", 0, "V100-32GB"),
        ("nvidia-tesla-t4", 0, "T4"),
        ("nvidia-h100-mega-80gb", 0, "H100-MEGA"),
        ("NVIDIA-H100-NVL", 94, "H100-NVL"),
        ("NVIDIA-A10G", 0, "A10G"),
        ("NVIDIA-RTX-A6000", 48, "A6000"),
        ("Quadro-RTX-6000", 24, "RTX6000"),
        ("NVIDIA-RTX-PRO-6000-Blackwell-Server-Edition", 96, "RTXPRO6000"),
        ("AMD_Instinct_MI300X_OAM", 0, "MI300X"),
    ],
)
def test_a_label_gives_our_name_for_the_card(product, memory, name):
    assert our_name(product, memory * 1024) == name


def test_a_card_is_not_taken_for_one_with_a_similar_name():
    assert our_name("NVIDIA-RTX-6000-Ada-Generation") != "RTX6000" and our_name("NVIDIA-L40") not in ("L4", "L40S")


def test_every_kind_of_node_is_offered_for_what_it_is(cluster):
    gke, karpenter = "cloud.google.com/gke-accelerator", "karpenter.k8s.aws/instance-gpu-"
    cluster.add_node("gke", gpus=2, labels={gke: "nvidia-l4"})
    cluster.add_node("eks", gpus=1, labels={f"{karpenter}name": "a100", f"{karpenter}memory": "81920"})
    cluster.add_node("amd", labels={"amd.com/gpu.product-name": "AMD_Instinct_MI300X_OAM"}, **{"amd.com/gpu": "1"})
    cluster.add_node("mixed", H100, 1, **{"nvidia.com/mig-3g.40gb": "1"})
    cluster.add_node("sliced", f"{H100}-MIG-1g.10gb", 1)
    cluster.add_node("shared", f"{H100}-SHARED", 1)
    cluster.add_node("plain", gpus=1)
    cluster.add_node("windows", "Tesla-T4", 1, labels={"kubernetes.io/os": "windows"})
    listings = offered(cluster, rates={"L4": "0.35"})
    assert {name: each.available for name, each in listings.items() if each.count} == {
        "L4:1": 2,
        **dict.fromkeys(["L4:2", "A100-80GB:1", "MI300X:1", "H100:1"], 1),
        **dict.fromkeys(["MIG-3g.40gb:1", "MIG-1g.10gb:1", "H100-shared:1", "Unknown:1"], 1),
    }
    assert (listings["L4:2"].price_per_hour, listings["H100:1"].price_per_hour) == (Decimal("0.70"), 0)
    assert (listings["L4:1"].cpus, listings["L4:1"].region) == (28.8, cluster.context)
    [names] = [each for each in connect(cluster.connection()).check() if each.name == "GPU names"]
    assert names.state == "note" and "MIG-3g.40gb" in names.detail


def test_gpus_in_use_are_counted_as_the_scheduler_counts_them(cluster):
    node = cluster.add_node("n", H100, 8)

    def init(name, gpus, **more):
        return {"name": name, "image": "python:3.12", "resources": {"limits": {GPU: str(gpus)}}, **more}

    cluster.occupy(node, 1, initContainers=[init("first", 2)])  # two
    cluster.occupy(node, 1, initContainers=[init("sidecar", 1, restartPolicy="Always")])  # two
    cluster.occupy(node, 1, namespace="default")
    finished = cluster.occupy(node, 3)
    eventually(lambda: cluster.call("GET", f"pods/{finished}")["status"]["phase"] == "Running")
    assert free(cluster)["H100:1"] == 0
    cluster.kubelet.end(finished, "Completed", 0)
    assert [free(cluster)[f"H100:{count}"] for count in (1, 2, 3, 4)] == [3, 1, 1, 0]


def test_closed_nodes_are_owned_and_full_and_tainted_ones_are_not_ours(cluster):
    cluster.add_node("cordoned", H100, 1, cordoned=True)
    cluster.add_node("down", H100, 1, ready=False)
    cluster.add_node("gpu-taint", "Tesla-T4", 1, taints=[{"key": GPU, "value": "present", "effect": "NoSchedule"}])
    cluster.add_node("theirs", "NVIDIA-L4", 1, taints=[{"key": "team", "value": "vision", "effect": "NoSchedule"}])
    provider = connect(cluster.connection())
    assert free(cluster) == {"CPU": 0, "H100:1": 0, "T4:1": 1}
    assert provider.catalog().capacity == [("H100", 2), ("T4", 1)]
    assert any("team=vision:NoSchedule keeps pods off 1" in each.detail for each in provider.check())
    assert free(cluster, tolerations=["team=vision"])["L4:1"] == 1
    assert "L4:1" not in free(cluster, tolerations=["team=speech"])


def test_a_shape_whose_node_has_gone_is_full_and_then_left_to_age(cluster):
    node, provider = cluster.add_node("n", "Tesla-T4", 1), connect(cluster.connection())
    known = provider.catalog().listings
    cluster.plane.call("DELETE", f"/api/v1/nodes/{node}")
    now = provider.prices(known, []).listings
    assert {each.instance_type: each.available for each in now} == {"CPU": 0, "T4:1": 0}
    assert not provider.prices(now, []).listings


def test_a_quota_bounds_what_is_free(cluster):
    cluster.add_node("n", H100, 8)
    cluster.quota(**{f"requests.{GPU}": "3"})
    assert [free(cluster)[f"H100:{count}"] for count in (1, 2, 4)] == [3, 1, 0]


def test_a_pool_is_offered_from_zero_and_owned_once_it_exists(cluster):
    pools = {"node_pools": "gpus=L4:2 cpus=24 memory=96 nodes=3 pool=l4"}
    assert free(cluster, **pools) == {"L4:1": 6, "L4:2": 3}
    assert connect(cluster.connection(**pools)).catalog().capacity == []
    cluster.occupy(cluster.add_node("first", gpus=2, labels={"pool": "l4"}), 1)
    assert [free(cluster, **pools)[name] for name in ("L4:1", "L4:2")] == [5, 2]
    assert connect(cluster.connection(**pools)).catalog().capacity == [("L4", 2)]


def test_rights_in_the_namespace_alone_are_enough(cluster):
    cluster.add_node("n", "NVIDIA-L4", 2)
    cluster.plane.call("DELETE", f"{RBAC}/clusterrolebindings/skyfare-{cluster.namespace}")
    eventually(lambda: free(cluster) == {"CPU": None})
    assert free(cluster, node_pools="gpus=L4:2 cpus=24 memory=96 nodes=1") == {"CPU": None, "L4:1": None, "L4:2": None}
    findings = connect(cluster.connection()).check()
    assert all(each.ok or each.optional for each in findings)
    assert any("may not list nodes" in each.detail and "node_pools" in each.detail for each in findings)


def test_a_missing_right_is_named_with_its_fix(cluster):
    provider, path = connect(cluster.connection()), f"{RBAC}/namespaces/{cluster.namespace}/roles/skyfare"
    assert [each.state for each in provider.check_ssh()] == ["not tried"]
    rules = [{"apiGroups": [""], "resources": ["pods", "secrets"], "verbs": ["create", "list"]}]
    cluster.plane.call("PATCH", path, {"rules": rules})
    failed = eventually(lambda: [each for each in provider.check_ssh() if each.state == "failed"])
    failed += [each for each in provider.check() if each.state == "failed"]
    assert [each.detail.removesuffix(f" in {cluster.namespace}") for each in failed] == [
        f"the user may not {what}" for what in ("get and create pods/exec", "delete pods", "delete secrets")
    ]
    assert all("skyfare clouds policy kubernetes" in each.fix for each in failed)
