"""Makes, finds and removes a group: one Secret, and a pod for each node."""

import time
from collections.abc import Callable
from contextlib import suppress
from functools import partial

from providers import calls
from providers.base import ATTEMPT_TAG, Connection, Group, Launch, Machine, Tagged
from providers.errors import BadRequest, NoCapacity, NoQuota
from providers.kubernetes import access, manifests, offers, states
from providers.kubernetes.api import Api, Exists, Json, Missing
from providers.kubernetes.namespace import Rules

SURVEY_SECONDS = 30
VERDICT_SECONDS = 2  # the scheduler usually answers in a few hundredths
LAST_SECONDS = 2  # a released pod has nothing left to save. With 0, it would be forgotten before it had stopped
ABANDON_SECONDS = 30


def launch(connection: Connection, launch: Launch) -> list[Machine]:
    api, group = Api(connection), launch.group
    template = partial(manifests.pod, connection, launch, **_placement(api, launch), rules=Rules.read(api))
    with calls.all_or_none(partial(terminate, connection, group)):
        try:
            owner = api.call("POST", api.ours("secrets"), manifests.secret(connection, launch))["metadata"]
        except Exists:
            return find(connection, group)
        except Missing:
            message = f"There is no namespace {api.namespace}. Create it, or name another with --namespace."
            raise NoQuota(message, scope="account", cooldown_seconds=60) from None
        restricted = False
        for rank in range(group.size):
            restricted = create(api, template, group.machine_name(rank), rank, owner, restricted=restricted)
        return _once_judged(api, group)


def _placement(api: Api, launch: Launch) -> Json:
    gpu, count = launch.listing.accelerator, launch.listing.count
    found = calls.cached(api.connection, "nodes", SURVEY_SECONDS, partial(offers.survey, api)).with_gpu(gpu)
    found = found or offers.survey(api).with_gpu(gpu)
    if not found:
        raise NoCapacity(f"No node has {gpu or 'room'} now.", cooldown_seconds=states.FULL_SECONDS)
    kinds = [cards for _, cards in found if cards and count]
    kinds = [each for each in kinds if each.resource == launch.listing.family] or kinds
    return {"kinds": kinds, "may_grow": any(node.autoscaled for node, _ in found)}


def create(
    api: Api, template: Callable[..., Json], name: str, rank: int, owner: Json, *, restricted: bool, **query: str
) -> bool:
    """Returns whether the namespace takes only restricted pods. Those cannot install anything, so they come second."""
    body = manifests.numbered(template(restricted=restricted), name, rank, owner)
    try:
        with suppress(Exists):
            api.call("POST", api.ours("pods"), body, fieldValidation="Strict", **query)
    except BadRequest as error:
        if restricted or 'violates PodSecurity "restricted' not in str(error):
            raise
        return create(api, template, name, rank, owner, restricted=True, **query)
    return restricted


def _once_judged(api: Api, group: Group) -> list[Machine]:
    """A cluster that is full and cannot grow is given up at once. Any longer wait is the reconciler's."""
    until, pause = time.monotonic() + VERDICT_SECONDS, 0.05
    while True:
        pods = _pods(api, group)
        if all(states.condition(pod, "PodScheduled") for pod in pods) or time.monotonic() > until:
            break
        time.sleep(pause := pause * 1.5)
    machines = [states.machine(api, pod) for pod in pods]
    if len(machines) < group.size:
        raise NoCapacity("A pod was deleted as soon as it was made.", cooldown_seconds=states.FULL_SECONDS)
    for refusal in filter(None, (each.refusal for each in machines)):
        raise refusal
    return machines


def _pods(api: Api, group: Group) -> list[Json]:
    selector = ",".join(f"{key}={value}" for key, value in api.connection.tags(group.key).items())
    return list(api.items(api.ours("pods"), labelSelector=selector))


def find(connection: Connection, group: Group) -> list[Machine]:
    api = Api(connection)
    return [states.machine(api, pod) for pod in _pods(api, group)]


def terminate(connection: Connection, group: Group) -> bool:
    api = Api(connection)
    pods = _pods(api, group)
    for pod in pods:
        about, grace = pod["metadata"], LAST_SECONDS
        overdue = (
            "deletionTimestamp" in about and states.seconds_since(api, about["deletionTimestamp"]) > ABANDON_SECONDS
        )
        if overdue and states.node_is_lost(api, pod):
            grace = 0  # no kubelet will confirm it. One that comes back ends the pods that the cluster has forgotten
        if about.get("deletionGracePeriodSeconds", grace + 1) > grace:
            api.delete(api.ours("pods", about["name"]), gracePeriodSeconds=grace)
    api.delete(api.ours("secrets", group.key))  # now, because the sweeper finds a group only while it has a pod
    return not (pods and _pods(api, group))


def inventory(connection: Connection) -> list[Tagged]:
    """Secrets are left out: the right to list them is the right to read them all."""
    api, region = Api(connection), access.region(connection)
    pods = api.items(api.ours("pods"), labelSelector=ATTEMPT_TAG)
    return [Tagged.of(pod["metadata"]["labels"], region, region, states.resource(api, pod)) for pod in pods]
