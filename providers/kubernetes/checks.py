"""`clouds check`: asks the cluster about each right, and has it judge a pod without making one."""

import json
import uuid
from collections import Counter
from collections.abc import Iterator
from decimal import Decimal
from functools import partial
from pathlib import Path

from providers import checking
from providers.base import Connection, Finding, Group, Launch, Listing
from providers.errors import NoQuota, ProviderError
from providers.kubernetes import access, manifests, offers, pods
from providers.kubernetes.api import POLICY, Api, Missing
from providers.kubernetes.namespace import Rules
from skyfare.gpus import GPUS

REVIEWS = "/apis/authorization.k8s.io/v1/selfsubjectaccessreviews"
EXEC = "pods/exec"
# What is lost without each right that launches can do without, by the kind of role and the resource.
OPTIONAL = {
    ("ClusterRole", "nodes"): "so only the `node_pools` setting can say which GPUs there are",
    ("ClusterRole", "pods"): "so GPUs that other namespaces use look free until a pod is refused",
    ("Role", "events"): "so an autoscaler's answer is not seen. Set `wait_seconds` to allow for one",
    ("Role", "resourcequotas"): "so a quota is learnt of only when it refuses a pod",
    ("Role", "limitranges"): "so pods are not sized to fit one",
}


def check(connection: Connection) -> list[Finding]:
    try:
        api = Api(connection)
        rights = list(_rights(api))
    except ProviderError as error:
        return [Finding("credentials", False, str(error))]
    found = [Finding("credentials", True, f"{api.access.server}, in the namespace {api.namespace}"), *rights]
    if "insecure-skip-tls-verify" in connection.credentials:
        detail = "the kubeconfig turns off the check of the cluster's certificate"
        found.append(Finding("TLS", False, detail, "Give its certificate-authority-data.", optional=True))
    if any(each.state == "failed" for each in rights):
        return found
    return [*found, *checking.trying("nodes", _nodes(api)), _admission(api)]


def check_tunnel(connection: Connection) -> list[Finding]:
    api = Api(connection)
    if all(_may(api, verb, EXEC, api.namespace) for verb in ("get", "create")):
        return [Finding.untried("tunnel", "the user may exec in pods, and only a pod can show that the way is clear")]
    fix = f"{POLICY} Or set SKYFARE_PUBLIC_URL to an address at which pods reach the server."
    return [Finding("tunnel", False, f"the user may not get and create {EXEC} in {api.namespace}", fix)]


def _may(api: Api, verb: str, resource: str, namespace: str) -> bool:
    kind, _, part = resource.partition("/")
    asked = {"verb": verb, "resource": kind, "subresource": part, "namespace": namespace}
    return bool(api.call("POST", REVIEWS, {"spec": {"resourceAttributes": asked}}).get("status", {}).get("allowed"))


def _rights(api: Api) -> Iterator[Finding]:
    """Those of the policy itself, so that the two cannot differ."""
    lacking = []
    for role in json.loads(Path(__file__).with_name("policy.json").read_text())["items"]:
        namespace = api.namespace if role["kind"] == "Role" else ""
        where = f"in {namespace}" if namespace else "across the cluster"
        for rule in role.get("rules", ()):
            for resource in (each for each in rule["resources"] if each != EXEC):
                if verbs := [verb for verb in rule["verbs"] if not _may(api, verb, resource, namespace)]:
                    loss = OPTIONAL.get((role["kind"], resource), "")
                    detail = f"the user may not {' or '.join(verbs)} {resource} {where}, {loss}".rstrip(", ")
                    lacking.append(Finding("rights", False, detail, POLICY, optional=bool(loss)))
    yield from lacking or [Finding("rights", True, "the user has all that the policy lists")]


def _nodes(api: Api) -> Iterator[Finding]:
    found = offers.survey(api)
    real = [node for node in found.nodes if node.name]
    totals: Counter[str] = Counter()
    for node in real:
        totals.update({each.name: int(node.size[each.resource]) for each in node.cards})
    if found.listed:
        closed = sum(not node.is_open for node in real)
        detail = (
            f"{len(real)} usable, with {', '.join(f'{n} {name}' for name, n in sorted(totals.items())) or 'no GPU'}"
        )
        detail += f"; {closed} cordoned or not ready" if closed else ""
        fix = "Check the GPUs' device plugin and the `node_selector` setting. For an autoscaler, set `node_pools`."
        has_gpus = any(node.cards for node in found.nodes)
        yield Finding("nodes", has_gpus, detail, "" if has_gpus else fix, optional=True)
    for taint, count in found.barred.items():
        fix = "To use them, add the taint to the `tolerations` setting."
        yield Finding("taints", False, f"{taint} keeps pods off {count} of the nodes with GPUs", fix, optional=True)
    if unknown := [name for name in totals if name not in GPUS]:
        detail = f"{', '.join(unknown)} cannot be asked for with `accelerators`"
        fix = f"Ask with `instance_type: {unknown[0]}:1`. `node_pools` names the GPUs of nodes that have no label."
        yield Finding("GPU names", False, detail, fix, optional=True)


def _admission(api: Api) -> Finding:
    """A dry run goes through quotas, Pod Security and the cluster's webhooks."""
    connection, region, rules = api.connection, access.region(api.connection), Rules.read(api)
    sizes = {"cpus": rules.capped("cpu", 1), "memory_gb": rules.capped("memory", 2**31) / 2**30}
    listing = Listing(connection.cloud, region, region, "", "on-demand", Decimal(0), **sizes)  # type: ignore[arg-type]
    launch = Launch(Group(f"skyfare-check-{uuid.uuid4().hex[:8]}", region, region), listing, "")
    template = partial(manifests.pod, connection, launch, [], rules, may_grow=False)
    owner = {"name": launch.group.key, "uid": str(uuid.uuid4())}
    try:
        restricted = pods.create(api, template, launch.group.key, 0, owner, restricted=False, dryRun="All")
    except Missing:
        return Finding("admission", False, f"there is no namespace {api.namespace}", "Create it, or name another.")
    except ProviderError as error:
        return Finding("admission", False, str(error), optional=isinstance(error, NoQuota))
    if restricted:
        detail = "the namespace takes only restricted pods, so jobs run as user 1000 and cannot install system packages"
        return Finding("admission", False, detail, "Use images that have Python, bash and the rest.", optional=True)
    return Finding("admission", True, "the cluster would accept a pod")
