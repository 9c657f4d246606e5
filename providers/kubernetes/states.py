"""What a pod's status means: that it waits, runs, was taken back, was lost, or was brought down by its own job."""

import re
from collections.abc import Iterable
from dataclasses import replace
from datetime import datetime

from providers.base import Failure, Machine, Resource
from providers.errors import BadRequest, NoCapacity, ProviderError
from providers.kubernetes import access
from providers.kubernetes.api import Api, Forbidden, Json
from providers.kubernetes.manifests import MAY_GROW, PLACED_BY_TASK
from skyfare.clouds.kubernetes.config import CONTAINER

# An autoscaler says within half a minute whether it will add a node, which then takes minutes to come.
SIGN_SECONDS, GROWTH_SECONDS = 60, 900
RETRY_SECONDS = 120  # for a pull or a mount that has failed, and that the kubelet tries again
PULL_SECONDS = 1800  # for one that is only slow
FULL_SECONDS = 20  # of cool-down, since the next poll says whether there is room
GROWING = ("TriggeredScaleUp", "Nominated")
STUCK = ("FailedMount", "FailedAttachVolume", "FailedCreatePodSandBox")
HOPELESS = re.compile(
    "InvalidImageName|ErrImageNeverPull|not found|manifest unknown|denied|nauthorized|non-root|as root"
)
UNFIT_IMAGE = 78  # the status with which entry.sh says so
OWN_DISK = re.compile("exceeds the (total )?limit|exceeded its local ephemeral storage limit")
DISRUPTIONS = {
    "PreemptionByScheduler": "it was preempted by a pod of higher priority",
    "EvictionByEvictionAPI": "it was evicted, as in a drain",
    "DeletionByTaintManager": "its node was tainted",
}


def resource(api: Api, pod: Json) -> Resource:
    return Resource("machine", f"{access.region(api.connection)}/{api.namespace}/{pod['metadata']['name']}")


def condition(pod: Json, kind: str) -> Json:
    return next((each for each in pod["status"].get("conditions", ()) if each["type"] == kind), {})


def seconds_since(api: Api, moment: str) -> float:
    return (api.now - datetime.fromisoformat(moment)).total_seconds()


def node_is_lost(api: Api, pod: Json) -> bool:
    """Nothing then reports on the pod, which stays Running, or Terminating for ever."""
    if not (name := pod["spec"].get("nodeName")):
        return False
    try:
        nodes = list(api.items("/api/v1/nodes", fieldSelector=f"metadata.name={name}"))
    except Forbidden:  # the cluster marks the pods of such a node as not ready, without a kubelet's reason
        ready = condition(pod, "Ready")
        return ready.get("status") == "False" and ready.get("reason") in (None, "NodeNotReady")
    return not nodes or condition(nodes[0], "Ready").get("status") != "True"


def machine(api: Api, pod: Json) -> Machine:
    status = pod["status"]
    state: Json = {each["name"]: each["state"] for each in status.get("containerStatuses", ())}.get(CONTAINER, {})
    name, address = pod["metadata"]["name"], status.get("podIP", "")
    found = Machine(name, "running", resources=[resource(api, pod)], private_address=address)
    ended = state.get("terminated") or status["phase"] in ("Failed", "Succeeded")
    if "running" not in state and "terminated" not in state and status.get("reason") != "Evicted":
        return _waiting(api, pod, replace(found, state="queued"), state.get("waiting", {}))
    disruption, deleted_at = condition(pod, "DisruptionTarget"), pod["metadata"].get("deletionTimestamp")
    found = replace(found, state="halted") if ended else found
    if status.get("reason") == "Evicted":
        return _evicted_by_kubelet(found, status.get("message", "").strip().rstrip("."))
    if not ended and node_is_lost(api, pod):
        return replace(found, state="halted", detail=f"its node {pod['spec']['nodeName']} is gone or not ready")
    if disruption.get("reason") == "DeletionByPodGC":
        return replace(found, state="halted", detail="its node is gone")
    if disruption.get("status") == "True" or deleted_at:
        why = DISRUPTIONS.get(disruption.get("reason", "")) or disruption.get("message", "its pod was deleted")
        left = max(0, -seconds_since(api, deleted_at)) if deleted_at and not ended else None
        return replace(found, reclaimed=True, detail=why.rstrip("."), notice_seconds=left)
    return _exited(found, pod, state.get("terminated", {})) if ended else found


def _evicted_by_kubelet(found: Machine, why: str) -> Machine:
    if OWN_DISK.search(why):
        return replace(found, failure=Failure(f"The job filled its disk: {why}. Raise `resources.disk_size`", 137))
    # A job that is the cause of its node's trouble would be so on the next, and a run ends after a few losses.
    return replace(found, reclaimed=f"Container {CONTAINER} was using" not in why, detail=why)


def _exited(found: Machine, pod: Json, how: Json) -> Machine:
    code, said = how.get("exitCode", 1), " ".join(how.get("message", "").split())[-400:].rstrip(".")
    container = pod["spec"]["containers"][0]
    if how.get("reason") == "OOMKilled":
        limit = container.get("resources", {}).get("limits", {}).get("memory", "its node's")
        why = f"The job was killed because memory ran out (OOMKilled, with a limit of {limit})"
        return replace(found, failure=Failure(f"{why}. Use less, or ask for more with `resources.memory`", 137))
    if code == UNFIT_IMAGE or how.get("reason") in ("StartError", "ContainerCannotRun"):
        return replace(found, failure=Failure(f"The image {container['image']} cannot run a job: {said}", 1))
    why = pod["status"].get("message", "").rstrip(".") or f"its agent exited with status {code}: {said}".rstrip(": ")
    return replace(found, detail=why)


def _waiting(api: Api, pod: Json, found: Machine, waiting: Json) -> Machine:
    status, scheduled = pod["status"], condition(pod, "PodScheduled")
    if status["phase"] == "Failed" or "deletionTimestamp" in pod["metadata"]:
        why = status.get("message", "").rstrip(".") or "It was deleted"
        return replace(found, refusal=NoCapacity(f"A pod ended before it began. {why}.", cooldown_seconds=FULL_SECONDS))
    if not pod["spec"].get("nodeName"):
        why = _shortened(scheduled.get("message", ""))
        return replace(found, detail=why, refusal=_unscheduled(api, pod, why))
    waited = seconds_since(api, scheduled.get("lastTransitionTime") or pod["metadata"]["creationTimestamp"])
    if waiting.get("message"):
        why = f"{waiting.get('reason')}: {waiting['message'].rstrip('.')}."
        if HOPELESS.search(why) or waited >= min(RETRY_SECONDS, api.connection.settings.get("wait_seconds", 10**6)):
            image, fix = pod["spec"]["containers"][0]["image"], "Check its name, and the account's `pull_secrets`."
            fix = fix if re.search("Image|Pull", waiting.get("reason", "")) else ""
            return replace(found, refusal=BadRequest(f"The image {image} did not start. {why} {fix}".strip()))
        return replace(found, detail=why)
    if waited >= RETRY_SECONDS:
        events = _events(api, pod)
        pulling = any(each.get("reason") == "Pulling" for each in events)
        if not pulling and (why := _said(events, STUCK)) and waited >= 3 * RETRY_SECONDS:
            return replace(found, refusal=BadRequest(f"A pod could not be started: {why}"))
        if waited >= PULL_SECONDS or node_is_lost(api, pod):
            why = f"A pod had not started on {pod['spec']['nodeName']} after {waited / 60:.0f} minutes."
            return replace(found, refusal=NoCapacity(why, cooldown_seconds=FULL_SECONDS))
        return replace(found, detail="the image is still being pulled." if pulling else "")
    return found


def _unscheduled(api: Api, pod: Json, why: str) -> ProviderError | None:
    notes, waited = pod["metadata"].get("annotations", {}), seconds_since(api, pod["metadata"]["creationTimestamp"])
    is_full = bool(re.search("Insufficient|Too many pods", why))
    # Others are being preempted for it, or a queue such as Kueue holds it.
    promised = pod["status"].get("nominatedNodeName") or pod["spec"].get("schedulingGates")
    if "wait_seconds" in api.connection.settings:
        patience = api.connection.settings["wait_seconds"] if why or promised else SIGN_SECONDS
    elif is_full and not promised and MAY_GROW not in notes:
        patience = 0
    elif promised or (waited >= SIGN_SECONDS and _said(_events(api, pod), GROWING)):
        patience = GROWTH_SECONDS
    else:
        patience = SIGN_SECONDS
    if patience and waited < patience:
        return None
    message = f"A pod could not be scheduled{f' in {patience} s' if patience else ''}: {why or 'no scheduler took it.'}"
    if not is_full and (PLACED_BY_TASK in notes or "persistentvolumeclaim" in why.lower()):
        return BadRequest(message)  # other tasks may well fit
    return NoCapacity(message, cooldown_seconds=max(FULL_SECONDS, min(patience, 180)))


def _shortened(message: str) -> str:
    """Without the scheduler's account of what it could not preempt."""
    return re.split(r" (?:no new claims to deallocate, )?preemption: ", message)[0].strip()


def _events(api: Api, pod: Json) -> list[Json]:
    try:
        return list(api.items(api.ours("events"), fieldSelector=f"involvedObject.uid={pod['metadata']['uid']}"))
    except Forbidden:
        return []


def _said(events: Iterable[Json], reasons: tuple[str, ...]) -> str:
    return next((str(each.get("message", each["reason"])) for each in events if each.get("reason") in reasons), "")
