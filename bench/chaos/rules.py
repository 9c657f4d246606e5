"""The five rules and the product's other promises, checked against what the cloud really holds."""

from collections import Counter, defaultdict
from datetime import timedelta
from decimal import Decimal
from typing import NamedTuple

from bench.chaos.cloud import FakeVm
from bench.chaos.database import rows
from bench.chaos.market import SPOT_PRICES, Market
from jobs.models import Attempt, Kind, Run, State

ROW = "1: no machine without a row"
OUTLIVES = "2: no machine outlives its attempt"
WRITER = "3: one writer"
ABSENCE = "4: the server's absence kills nothing"
RECLAIM = "5: a reclaim is not a failure, and a failure is not a reclaim"
MONEY = "money adds up"
REFUSAL = "refusals end only a run that never started and has nowhere left to go"
KEPT = "kept files and checkpoints come back"
CLUSTER = "clusters stop when told, and keep their disks or say that they are lost"
PIPELINE = "pipelines go in order, and to their end"
SERVICE = "services have the replicas that they should"
MOVES = "a probe runs no job, and a move gives up no machine until it has the next"
BUDGET = "budgets hold"
CROSSING = "commands take effect, whatever they cross"
PROGRESS = "everything comes to rest once the faults end"

ATTEMPTS = """SELECT a.id, a.key, a.run_id, a.phase, a.power, a.end_reason, a.ended_at IS NOT NULL,
        a.due_at IS NOT NULL, (SELECT price_per_hour FROM pricing_offer WHERE id = a.offer_id) * a.num_nodes,
        a.accrued, coalesce(c.accrued, 0),
        (SELECT coalesce(sum(accrued), 0) FROM billing_dailyaccrual WHERE record_id = c.id),
        EXISTS (SELECT 1 FROM jobs_execution e JOIN jobs_node n ON n.id = e.node_id WHERE n.attempt_id = a.id),
        a.created_at >= r.queued_at
    FROM jobs_attempt a JOIN jobs_run r ON r.id = a.run_id LEFT JOIN billing_costrecord c ON c.attempt_id = a.id"""
RUNS = """SELECT id, name, kind, state, reason, after_id,
    EXISTS (SELECT 1 FROM jobs_event WHERE run_id = r.after_id AND "new" = 'succeeded') FROM jobs_run r"""
FAILED_JOBS = """SELECT c.number, CAST(c.document AS text) FROM jobs_command c JOIN jobs_run r ON r.id = c.run_id
    WHERE c.state = 'failed' AND r.kind = 'cluster' AND r.state != 'failed'"""
REPLICAS = """SELECT s.state, s.target, count(r.id),
        count(CASE WHEN p.version = s.version AND a.phase = 'live' THEN 1 END)
    FROM jobs_service s LEFT JOIN jobs_replica p ON p.service_id = s.id
        AND p.run_id IN (SELECT id FROM jobs_run WHERE ended_at IS NULL)
    LEFT JOIN jobs_run r ON r.id = p.run_id LEFT JOIN jobs_node n ON n.id = p.node_id
    LEFT JOIN jobs_attempt a ON a.id = n.attempt_id GROUP BY s.id"""
UNSETTLED = """SELECT name, state FROM jobs_run r WHERE ended_at IS NULL AND (kind = 'job' OR kind = 'cluster' AND (
        state NOT IN ('idle', 'stopped')
        OR EXISTS (SELECT 1 FROM jobs_command WHERE run_id = r.id AND ended_at IS NULL)))
    UNION ALL SELECT key, phase FROM jobs_attempt WHERE ended_at IS NULL AND phase != 'live'"""
SKEW = timedelta(seconds=2)  # the most that a host's clock is off
EXCUSES = ("in a row were lost", "The budget for", "refused")  # `check_end` looks into refusals


class AttemptRow(NamedTuple):
    id: int
    key: str
    run: int
    phase: str
    power: str
    end_reason: str
    ended: bool
    due: bool
    price: int  # now, and not at its launch. Money is in millionths
    accrued: int
    recorded: int
    by_day: int
    has_job: bool
    of_this_try: bool


class RunRow(NamedTuple):
    id: int
    name: str
    kind: str
    state: str
    reason: str
    after: int | None
    may_start: bool  # the stage before it has succeeded


class Broken(BaseException):
    """Not an Exception, so that no handler in the code under test can swallow it."""

    def __init__(self, rule: str, detail: str) -> None:
        self.rule, self.detail = rule, detail


def require(holds: object, rule: str, detail: object) -> None:
    if not holds:
        raise Broken(rule, str(detail))


def check_launch(key: str, size: int, vms: list[FakeVm]) -> int:
    """Returns the run that the machines are for."""
    require(all(vm.group.key != key for vm in vms), ROW, f"{key} was launched twice")
    nodes = rows("SELECT run_id FROM jobs_attempt a JOIN jobs_node n ON n.attempt_id = a.id WHERE key = ?", key)
    require(len(nodes) == size, ROW, f"{key} has no rows")
    return nodes[0][0]


def phase_of(key: str) -> str:
    return rows("SELECT phase FROM jobs_attempt WHERE key = ?", key)[0][0]


def is_released(key: str) -> bool:
    return phase_of(key) == "released"


def _read() -> tuple[list[AttemptRow], dict[int, RunRow]]:
    return [*map(AttemptRow._make, rows(ATTEMPTS))], {row[0]: RunRow(*row) for row in rows(RUNS)}


def check(vms: list[FakeVm], hourly_budget: Decimal | None) -> list[AttemptRow]:
    """What holds between any two transactions."""
    attempts, runs = _read()
    machines = defaultdict(list)
    for vm in vms:
        machines[vm.group.key].append(vm)
    for attempt in attempts:
        run = runs[attempt.run]
        _check_attempt(attempt, run, machines[attempt.key])
        if attempt.end_reason == "moved":
            later = (each for each in attempts if each.run == run.id and each.id > attempt.id)
            granted = any(machines[each.key] and each.end_reason != "probed" for each in later)
            require(granted, MOVES, f"{attempt.key} was left for no machine")
        if run.kind == Kind.CLUSTER:
            _check_cluster(attempt, run, machines[attempt.key], attempts)
        require(run.may_start or not run.after, PIPELINE, f"{run.name} began before the stage before it succeeded")
    writers = Counter(each.run for each in attempts if each.has_job and each.phase in ("live", "draining"))
    require(max(writers.values(), default=0) <= 1, WRITER, "two attempts of one run have the job")
    for run in runs.values():
        if run.state == State.FAILED and run.kind != Kind.JOB and not any(each in run.reason for each in EXCUSES):
            # Every replica passes its probe as soon as it can say so.
            rule = CLUSTER if run.kind == Kind.CLUSTER else ABSENCE if "probe" in run.reason else SERVICE
            raise Broken(rule, f"{run.name} failed: {run.reason}")
    for number, document in rows(FAILED_JOBS):
        require('"crash"' in document, RECLAIM, f"the cluster's job {number} is called failed")
    if hourly_budget:
        require((burn := _burn(attempts)) <= hourly_budget, BUDGET, f"{burn}/hr is in use, of {hourly_budget}")
    return attempts


def _check_attempt(attempt: AttemptRow, run: RunRow, own: list[FakeVm]) -> None:
    key, late = attempt.key, any(vm.late for vm in own)
    reclaimed, broken = any(vm.reclaimed for vm in own), any(vm.broken for vm in own)
    if attempt.ended:  # what a stalled worker launches after that is the sweeper's, and is checked at the end
        require(all(vm.state == "gone" or vm.late for vm in own), OUTLIVES, f"{key} has ended")
    elif attempt.phase == "released":
        require(attempt.due, OUTLIVES, f"{key} is released, and nobody will terminate it")
    if attempt.end_reason == "lost":
        require(broken or late, RECLAIM if reclaimed else ABSENCE, f"{key} is called lost")
    if attempt.end_reason == "reclaimed":
        require(reclaimed or late, RECLAIM, f"{key} is called reclaimed")
    if attempt.end_reason == "failed" and run.kind == Kind.JOB:
        require(any("crash" in vm.agent.ran for vm in own), RECLAIM, f"{key} is called failed")
        require(run.state == State.FAILED or not attempt.of_this_try, RECLAIM, f"{key} failed and its run goes on")
    if attempt.phase in ("probe", "standby") or attempt.end_reason == "probed":
        require(not any(vm.agent.ran for vm in own), MOVES, f"{key} ran the job")
    if attempt.end_reason == "succeeded":
        require(own and all(vm.agent.finished for vm in own), RECLAIM, f"{key} is called a success")
    require(attempt.accrued == attempt.recorded == attempt.by_day, MONEY, f"the sums of {key} differ")


def _check_cluster(attempt: AttemptRow, run: RunRow, own: list[FakeVm], attempts: list[AttemptRow]) -> None:
    if any(vm.late for vm in own) or run.state in (State.SUCCEEDED, State.FAILED, State.CANCELLED):
        return
    if run.state == State.STOPPED and attempt.power == "stopped":
        require(all(vm.state != "running" for vm in own), CLUSTER, f"{run.name} is stopped, and its machine runs")
    if attempt.end_reason and any(vm.agent.ran for vm in own):
        require(any(vm.reclaimed or vm.broken for vm in own), CLUSTER, f"the disk of {attempt.key} was given up")
        if run.state == State.STOPPED and not any(each.run == run.id and each.phase == "live" for each in attempts):
            require("disk is lost" in run.reason, CLUSTER, f"{run.name} lost its disk, and says: {run.reason}")


def _burn(attempts: list[AttemptRow]) -> Decimal:
    """A run that is moving counts once."""
    wanted = [each for each in attempts if each.phase in ("live", "standby", "probe") and each.power != "stopped"]
    return Decimal(sum({each.run: each.price for each in sorted(wanted, key=lambda each: each.price)}.values())) / 10**6


def check_budget_enforced() -> None:
    attempts, runs = _read()
    burn = _burn([each for each in attempts if runs[each.run].state != State.STOPPING])
    for hourly, monthly in rows("SELECT hourly, monthly FROM billing_budget WHERE action = 'stop'"):
        most = 0 if monthly == 0 else Decimal(hourly) / 10**6
        require(burn <= most, BUDGET, f"{burn}/hr is still in use, of {most}")


def unsettled() -> tuple[str, str] | None:
    """The rule that will be broken if things stay as they are, and how."""
    for name, state in rows(UNSETTLED):
        return PROGRESS, f"{name} is {state}"
    for state, target, alive, serving in rows(REPLICAS):
        if state != "failed" and (alive, serving) != ((0, 0) if state == "down" else (target, target)):
            return SERVICE, f"it is {state}, and wants {target} replicas, but has {alive}, of which {serving} serve"
    return None


def check_end(vms: list[FakeVm], cancelled: set[int], refused: dict[str, str]) -> None:
    """`refused` has the region of each launch that was refused for no known reason."""
    require(all(vm.state == "gone" for vm in vms), OUTLIVES, "a machine is left at the end")
    runs, attempts = {run.pk: run for run in Run.objects.all()}, list(Attempt.objects.all())
    for run in runs.values():
        require(run.ended, PROGRESS, f"{run} is {run.state}")
        own, before = [each for each in attempts if each.run_id == run.pk], runs.get(run.after_id or 0)
        if run.state == State.FAILED and "refused" in run.reason:
            asked = {refused[each.key] for each in own if each.key in refused}
            choices = 1 if run.task.candidates[0].resources.cloud else 3
            require(len(asked) == choices and not any(each.started_at for each in own), REFUSAL, run.reason)
        elif before and "the stage before it" in run.reason:
            require(before.state != State.SUCCEEDED, PIPELINE, f"{run} was left out: {run.reason}")
        elif run.kind == Kind.JOB and run.pk not in cancelled and not any(each in run.reason for each in EXCUSES):
            expected = State.FAILED if run.task.run == "crash" else State.SUCCEEDED
            require(run.state == expected, RECLAIM, f"{run} {run.state}: {run.reason}")


def check_costs(vms: list[FakeVm], market: Market, saved_by_stops: dict[str, float]) -> None:
    for attempt in Attempt.objects.all():
        own = [vm for vm in vms if vm.group.key == attempt.key]
        require(bool(attempt.started_at) == bool(own) or any(vm.late for vm in own), MONEY, f"{attempt} and its cost")
        if own and (start := attempt.started_at) and (end := attempt.accrued_until):
            region, count = own[0].group.region, attempt.num_nodes
            due = count * market.cost(region, start, end) - saved_by_stops.get(attempt.key, 0)
            # Each switch of power, and each accrual near a change of price, is timed by some host's own clock.
            leeway = float(max(SPOT_PRICES)) * 20 / 3600 if attempt.key in saved_by_stops else 0.001
            leeway += market.swing(region, start - SKEW, end + SKEW) * SKEW / timedelta(hours=1)
            detail = f"{attempt} cost {due:.4f}, and accrued {attempt.accrued:.4f}"
            require(abs(float(attempt.accrued) - due) < count * leeway, MONEY, detail)
            require(attempt.ended_at and end >= attempt.ended_at, MONEY, f"{attempt} stopped accruing")
