"""How task files name a cluster, and what their `config` may say."""

import pytest

from skyfare.clouds import place_name
from skyfare.spec import Task, review
from skyfare.spec.files import TaskFile
from tests import needs

ARN = "arn:aws:eks:us-east-1:123456789012:cluster/Lab_1"
LONG = "arn:aws:eks:ap-southeast-2:123456789012:cluster/research-platform-gpu-training-{}-production-cluster-blue"


@pytest.mark.parametrize(
    ("resources", "region"),
    [
        ({"infra": "k8s"}, None),
        ({"cloud": "Kubernetes"}, None),
        ({"infra": "K8S/*"}, None),
        ({"infra": f"k8s/{ARN}"}, ARN),
        ({"infra": "kubernetes/gke_My-Project_us-central1_lab"}, "gke_My-Project_us-central1_lab"),
        ({"cloud": "k8s", "region": ARN}, ARN),
    ],
)
def test_a_context_is_a_region_whatever_it_holds(resources, region):
    task = Task(run="true", resources=resources)
    assert [(each.cloud, each.region, each.zone) for each in task.candidates] == [("kubernetes", region, None)]
    assert not [*review.blockers(task), *review.remarks(task)]


def test_long_contexts_fit_the_column_and_stay_distinct():
    regions = [Task(resources={"infra": f"k8s/{LONG.format(n)}"}).candidates[0].region for n in (1, 2)]
    assert regions == [place_name(LONG.format(n)) for n in (1, 2)] == [place_name(each) for each in regions]
    assert len({*regions}) == 2 and max(map(len, regions)) <= 64


def test_a_real_file_for_kubernetes_lacks_only_its_secret():
    [task] = TaskFile.read(str(needs.shared("tasks/verl-grpo.yaml"))).tasks
    assert [each.field for each in review.blockers(task)] == ["secrets.WANDB_API_KEY"]


def test_each_key_of_config_that_is_not_applied_is_named():
    spec = {
        "nodeSelector": {"disk": "ssd"},
        "hostNetwork": True,
        "tolerations": "all",
        "volumes": [{"name": "s", "secret": {"secretName": "skyfare-token"}}],
        "containers": [
            {
                "env": [{"name": "A", "value": 1}, {"name": "B", "valueFrom": {}}, {"name": "SKYFARE_AGENT_URL"}],
                "volumeMounts": [{"name": "s", "mountPath": "/s"}],
            },
            {"name": "sidecar"},
        ],
    }
    task = Task(config={"kubernetes": {"pod_config": {"spec": spec}, "provision_timeout": 9}, "aws": {}})
    assert [each.field.removeprefix("config.kubernetes.pod_config.spec.") for each in review.remarks(task)] == [
        *("hostNetwork", "tolerations", "volumes[0].secret", "containers[0].env[1].valueFrom", "containers[0].env[2]"),
        *("containers[1]", "config.kubernetes.provision_timeout", "containers[0].volumeMounts.s", "config"),
    ]


@pytest.mark.parametrize("config", ["text", ["list"], {"kubernetes": 3}, {"kubernetes": {"pod_config": [1]}}])
def test_a_config_of_the_wrong_shape_gets_a_remark(config):
    assert len([*review.remarks(Task(config=config))]) == 1
