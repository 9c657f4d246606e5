"""Sorts what accrues by whether it bought work. The parts never overlap, so a report of savings can add them up."""

from collections import defaultdict
from collections.abc import Sequence
from datetime import date, datetime, timedelta
from decimal import Decimal
from typing import Any, NamedTuple

from django.db.models import BigIntegerField, Case, F, FloatField, Q, Sum, When
from django.db.models.functions import Cast, Greatest, Least, Round
from django.utils import timezone

from billing.days import DAY, midnight
from billing.models import USD, CostRecord, DailyAccrual
from billing.money import ZERO
from core import sql
from core.fields import MoneyField
from jobs.models import Activity, Attempt, Checkpoint, Cluster, EndReason, Event, Kind, Stage, State
from pricing.models import ON_DEMAND

INTERRUPTED = (EndReason.RECLAIMED, EndReason.LOST)
IDLE_BELOW, UNDERUSED_BELOW = 3, 50  # a GPU's use, in percent
BELIEVED_FOR = timedelta(minutes=20)  # a reading says nothing of an hour in which the server was down
NODE_REPORTS_WITHIN = timedelta(minutes=2)
PARTS = ("stopped", "idle_cluster", "lost", "startup", "idle_running", "underused")
FIELDS = (*PARTS, "idle", "unused")
READINGS = (
    "execution_id IN (SELECT e.id FROM jobs_execution e JOIN jobs_node n ON n.id = e.node_id WHERE n.attempt_id = %s"
    " AND (e.stage = %s OR e.exited_at > %s) AND (n.silent_at IS NULL OR n.silent_at > %s))"
)


class Times(NamedTuple):
    """Seconds of a stretch."""

    working: float  # a command ran
    waiting: float  # a cluster had no job


def sort(
    record: CostRecord, day: DailyAccrual, attempt: Attempt, start: datetime, end: datetime, amount: Decimal
) -> None:
    """Adds a stretch's cost to the day's parts, and its GPU use to the record. The caller saves both."""
    if attempt.is_off:
        day.stopped += amount
        return
    seconds = (end - start).total_seconds()

    def cost(part: float) -> Decimal:
        return amount * Decimal(max(0, part) / seconds)

    working, waiting = _times(attempt, start, end) if attempt.gpus or attempt.run.kind == Kind.CLUSTER else (0, 0)
    restarting = min((min(attempt.running_at or end, end) - start).total_seconds(), seconds - working - waiting)
    restarting = restarting if restarting > 0 and _follows_interruption(attempt) else 0
    day.lost += cost(restarting)
    if waiting and not _busy_without_a_job(attempt, start):
        day.idle_cluster += cost(waiting)
    if attempt.gpus:
        day.idle += cost(seconds - working)
        day.startup += cost(seconds - working - waiting - restarting)
        if (measured := min(working, (end - timezone.now() + BELIEVED_FOR).total_seconds())) > 0:
            add_use(record, day, _readings(attempt, start), attempt.gpus * measured, cost(measured))


def add_use(
    record: CostRecord, day: DailyAccrual, readings: Sequence[tuple[float, float]], gpu_seconds: float, amount: Decimal
) -> None:
    """Each reading is a GPU's use in percent, and its share of the machines."""
    for percent, share in readings:
        record.measured_seconds += gpu_seconds * share
        record.busy_seconds += gpu_seconds * share * percent / 100
        cost = amount * Decimal(share)
        if percent < IDLE_BELOW:
            day.idle += cost
            day.idle_running += cost
        elif percent < UNDERUSED_BELOW:
            day.underused += cost
            day.unused += cost * Decimal(1 - percent / 100)


def _readings(attempt: Attempt, start: datetime) -> list[tuple[float, float]]:
    """The latest of each node that ran a command. Every job on a cluster's node reports all of the node's GPUs."""
    found = sql.select(Activity, READINGS, attempt.pk, int(Stage.RUNNING), start, start)
    if attempt.run.kind == Kind.CLUSTER and len(found) > 1:
        by_node = defaultdict(list)
        for each in Activity.objects.filter(pk__in=[each.pk for each in found]).select_related("execution"):
            by_node[each.execution.node_id].append(each)
        found = [min(jobs, key=lambda each: each.execution.stage) for jobs in by_node.values()]
    uses = ((gpu["utilization"], len(node.gpus)) for node in found for gpu in node.gpus)
    return [(min(max(use, 0), 100), 1 / count / attempt.num_nodes) for use, count in uses if use is not None]


def _times(attempt: Attempt, start: datetime, end: datetime) -> Times:
    """By the run's changes of state."""
    running, end = attempt.running_at or end, min(end, attempt.released_at or end)
    if start >= end or (running >= end and attempt.run.kind != Kind.CLUSTER):
        return Times(0, 0)
    changes: dict[str, Any] = {"run": attempt.run_id, "new__gt": ""}
    before = sql.find(Event, **changes, at__lte=start, order="-pk", limit=1)
    states = [(start, before[0].new if before else State.RUNNING)]
    states += [(each.at, each.new) for each in sql.find(Event, **changes, at__gt=start, at__lt=end)]
    working = waiting = 0.0
    for (at, state), until in zip(states, [*(at for at, _ in states[1:]), end], strict=True):
        if state in (State.RUNNING, State.MIGRATING):
            working += max(0, (until - max(at, running)).total_seconds())
        elif state == State.IDLE:
            waiting += (until - at).total_seconds()
    return Times(working, waiting)


def _busy_without_a_job(attempt: Attempt, start: datetime) -> bool:
    """As when someone trains in an SSH session. A report made just after a job may still be of that job."""
    last_job = Cluster.objects.filter(run=attempt.run_id).values_list("busy_at", flat=True).first()
    since = max(start - NODE_REPORTS_WITHIN, (last_job or start) + NODE_REPORTS_WITHIN)
    return attempt.nodes.filter(idle_since__gt=since).exists()


def _follows_interruption(attempt: Attempt) -> bool:
    earlier = sql.find(Attempt, run=attempt.run_id, number__lt=attempt.number or 0, order="-number")
    return next((each.end_reason for each in earlier if each.end_reason != EndReason.PROBED), None) in INTERRUPTED


def add_unsaved_work(record: CostRecord, attempt: Attempt) -> list[date]:
    """All that an interrupted attempt cost since its last checkpoint is lost, and so leaves the other parts.

    Returns the days that may have changed.
    """
    assert attempt.started_at and attempt.running_at and attempt.ended_at
    saved = sql.find(Checkpoint, attempt=attempt.pk, damaged=False, logs_only=False, order="-taken_at", limit=1)
    since = max(saved[0].taken_at, attempt.running_at) if saved else attempt.running_at
    days = sql.find(DailyAccrual, record=record.pk, day__gte=since.date())
    for day in days:
        start, end = max(midnight(day.day), attempt.started_at), min(midnight(day.day + DAY), attempt.ended_at)
        if end > max(start, since):
            unsaved, removal = end - max(start, since), end - max(start, attempt.released_at or end)
            of_work = Decimal(unsaved / (end - max(start, attempt.running_at)))
            for name in ("idle_running", "underused", "unused"):
                setattr(day, name, getattr(day, name) * (1 - of_work))
            day.startup -= min(day.startup, day.accrued * Decimal(max(0, removal / (end - start))))
            lost = day.accrued * Decimal(unsaved / (end - start)) - (day.stopped + day.idle_cluster) * of_work
            day.lost += max(ZERO, min(lost, day.accrued - sum(getattr(day, name) for name in PARTS)))
            sql.save(day, *FIELDS)
    return [day.day for day in days]


def savings() -> dict[str, Any]:
    """Expressions over daily accruals, by their names on DailySpend. On-demand gets what no other part has taken.

    Where a bill came to less than accrued, as under a commitment, spot is compared with what was really paid.
    """
    rest = Greatest(_float(F("accrued") - sum(map(F, PARTS[1:]), F(PARTS[0]))), 0.0)
    share = _float(F("record__billed") - F("record__spread")) / _float(F("record__covered"))
    billed = Q(record__currency=USD, record__billed__isnull=False, record__covered__gt=0)
    paid = Case(When(billed, then=Least(Greatest(share, 0.0), 1.0)), default=1.0)
    on_demand = Q(record__attempt__offer__market=ON_DEMAND, record__attempt__reserved=False, gpu_seconds__gt=0)
    cheaper = Q(record__spot_share__lt=paid)
    parts = {
        "on_demand": When(on_demand & cheaper, then=rest * paid),
        "spot_saving": When(on_demand & cheaper, then=rest * (paid - F("record__spot_share"))),
        "unpriced": When(on_demand & Q(record__spot_share=None), then=rest * paid),
    }
    whole = {name: Cast(Round(Case(when, default=0.0)), BigIntegerField()) for name, when in parts.items()}
    return {name: F(name) for name in (*PARTS, "unused")} | whole


def savings_sums() -> dict[str, Sum]:
    return {f"{name}_sum": Sum(each, output_field=MoneyField()) for name, each in savings().items()}


def could_save() -> Sum:
    """Of all kinds together, in millionths."""
    parts = savings()
    saved = [_float(parts[name]) for name in (*PARTS, "unused", "spot_saving") if name != "underused"]
    return Sum(sum(saved[1:], saved[0]))


def _float(expression: Any) -> Cast:
    return Cast(expression, FloatField())
