"""What becomes of an idle cluster: what its owner asked for, or else what its team's idle policy says.

The policy is a default that nobody chose, so it is cautious. It stops only a cluster whose nodes all report that they
are idle, it never takes one down, and it plays no part in choosing an offer.
"""

from collections.abc import Sequence
from datetime import datetime, timedelta
from typing import Any

from jobs.clusters import power
from jobs.clusters.actions import take_down
from jobs.models import Attempt, Cluster, IdlePolicy, Kind, Node, Phase, Run, State
from jobs.models.clusters import SSH_SEEN_EVERY
from jobs.runs import limits
from jobs.runs.activity import idle_policy
from jobs.runs.states import set_state
from jobs.storage.history import tell_owner
from providers.registry import why_unstoppable
from skyfare.display import duration_text, money

FRESH = timedelta(minutes=3)  # nodes report every minute; an older report says nothing of the present
REMIND_EVERY = timedelta(days=1)
UNREPORTED = "Its nodes do not report whether their GPUs and CPUs are in use."


def enforce(run: Run, attempt: Attempt, nodes: Sequence[Node], now: datetime) -> None:
    """Needs the run's lock."""
    cluster = run.cluster
    if cluster.idle_minutes is not None:
        _as_asked(run, attempt, cluster, cluster.idle_minutes, now)
    elif not cluster.autostop_off and run.state == State.IDLE:
        _by_policy(run, attempt, cluster, nodes, now)


def _unattended_since(cluster: Cluster, now: datetime) -> datetime:
    since = cluster.busy_at or now
    if cluster.ssh_at and cluster.wait_for == "jobs_and_ssh":
        since = max(since, cluster.ssh_at + 1.5 * SSH_SEEN_EVERY)
    return since


def _as_asked(run: Run, attempt: Attempt, cluster: Cluster, minutes: float, now: datetime) -> None:
    if run.state == State.RUNNING and cluster.wait_for != "none":
        return
    if now < _unattended_since(cluster, now) + timedelta(minutes=minutes):
        return
    idle = f"after {duration_text(minutes * 60)} idle"
    if cluster.autodown:
        take_down(run, f"Taken down {idle}.")
    elif not _obstacle(cluster, attempt):
        power.begin_stop(run, f"Stopping {idle}.")
    else:  # it has moved to machines that cannot stop; going down would lose their disks
        cluster.idle_minutes, cluster.wait_for = None, "jobs_and_ssh"
        cluster.save(update_fields=["idle_minutes", "wait_for"])
        set_state(run, State(run.state), f"Autostop is off, because machines on {attempt.place} cannot be stopped.")


def _by_policy(run: Run, attempt: Attempt, cluster: Cluster, nodes: Sequence[Node], now: datetime) -> None:
    minutes = idle_policy(run.team_id).cluster_minutes
    if minutes is None or now < _unattended_since(cluster, now) + (limit := timedelta(minutes=minutes)):
        return
    reports = [(node.idle_since, node.idle_seen_at) for node in nodes if node.idle_since and node.idle_seen_at]
    if any(seen_at - since < limit or now - seen_at > FRESH for since, seen_at in reports):
        return
    idle = f"no job or SSH session for {duration_text(minutes * 60)}"
    obstacle = _obstacle(cluster, attempt) or (UNREPORTED if len(reports) < len(nodes) else "")
    if not obstacle:
        power.begin_stop(run, f"Stopping after {idle}, with idle GPUs and CPUs. `skyfare start {run}` starts it again.")
    elif not cluster.reminded_at or now >= cluster.reminded_at + REMIND_EVERY:
        cluster.reminded_at = now
        cluster.save(update_fields=["reminded_at"])
        cost, price = limits.spent(list(run.attempts.all())), attempt.price_per_hour * attempt.num_nodes
        unattended = duration_text((now - _unattended_since(cluster, now)).total_seconds())
        so_far = "holds your own machines" if attempt.offer.owned else f"has cost {money(cost)} so far"
        tell_owner(
            run,
            f"It has had no job or SSH session for {unattended}, and {so_far}, "
            f"at {money(price)}/hr{' (internal)' * attempt.offer.owned}{' (simulated)' * run.simulated}. "
            f"It was not stopped. {obstacle} `skyfare down {run}` ends it and deletes its disk.",
        )


def _obstacle(cluster: Cluster, attempt: Attempt) -> str:
    refused = cluster.idle_minutes is None and cluster.stop_refused
    return why_unstoppable(attempt.offer.provider, attempt.offer.market) or "Its cloud refused to stop it." * refused


def describe(runs: Sequence[Run], described: Sequence[dict[str, Any]]) -> None:
    """Adds `autostop`: for a cluster that is not down, what happens once it is idle."""
    found: dict[int, dict[str, Any]] = {}
    if wanted := {run.pk: run for run in runs if run.kind == Kind.CLUSTER and not run.ended}:
        attempts = Attempt.objects.filter(run__in=wanted, phase=Phase.LIVE).select_related("offer")
        live = {attempt.run_id: attempt for attempt in attempts}
        unreported = Node.objects.filter(attempt__in=live.values(), idle_since=None, attempt__run__state=State.IDLE)
        silent = set(unreported.values_list("attempt__run", flat=True))
        policies = {policy.team_id: policy for policy in IdlePolicy.objects.order_by("-pk")}
        for cluster in Cluster.objects.filter(run__in=wanted):
            run, attempt = wanted[cluster.run_id], live.get(cluster.run_id)
            policy = policies.get(run.team_id) or policies.get(None) or IdlePolicy()
            obstacle = (_obstacle(cluster, attempt) or UNREPORTED * (run.pk in silent)) if attempt else None
            found[run.pk] = _plan(cluster, policy.cluster_minutes, obstacle)
    for run, json in zip(runs, described, strict=True):
        json["autostop"] = found.get(run.pk)


def _plan(cluster: Cluster, policy_minutes: float | None, obstacle: str | None) -> dict[str, Any]:
    """`obstacle` is None until there is an offer."""
    asked = cluster.idle_minutes is not None
    minutes = cluster.idle_minutes if asked else None if cluster.autostop_off else policy_minutes
    after = f"After {duration_text((minutes or 0) * 60)}"
    if minutes is None:
        action, summary = "none", "It never stops by itself."
    elif asked:
        action = "down" if cluster.autodown else "stop"
        outcome = "is taken down, disk and all" if cluster.autodown else "stops, with its disk kept"
        summary = f"{after} idle, it {outcome}."
    elif obstacle:
        action = "remind"
        summary = f"It will not stop by itself. {obstacle} {after} idle, its owner is told daily what it has cost."
    else:
        action = "stop"
        summary = f"{after} with no job, no SSH session and idle GPUs and CPUs, it stops, with its disk kept."
        summary += " If its machines cannot stop, its owner is told daily what it has cost." * (obstacle is None)
    return {"action": action, "idle_minutes": minutes, "summary": summary}
