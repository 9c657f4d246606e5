"""A run's history, as the router needs to know it: how far it is, how long it takes to restart and what it carries."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import replace
from datetime import datetime, timedelta
from decimal import Decimal
from itertools import pairwise
from typing import Any

from django.conf import settings

from core import sql
from jobs.models import Attempt, Checkpoint, EndReason, Execution, Folder, Kind, Phase, Run
from jobs.runs import limits, step_times
from jobs.runs.routing import bursting, queue, refusals
from pricing import router
from pricing.offers import same_pool
from pricing.quotes import Situation
from pricing.speeds import Speeds
from pricing.transfers import JobData, Place, bucket_place
from providers import stores
from skyfare.spec import units

RESTART, SIMULATED_RESTART = timedelta(minutes=6), timedelta(seconds=8)  # unless the run's own have taken longer
SAVE_EVERY = timedelta(minutes=10)  # until the run's own pace is known
JUST_RECLAIMED = timedelta(minutes=10)
JUST_SAVED = timedelta(seconds=90)
REFUSED_MOVES_COUNT_FOR = timedelta(minutes=10)
LEAST_BILLED = router.Job().probe
NOTHING = timedelta(0)
# Not the workdir's: nothing tells us that a script reads those back, and a deadline must not rest on a guess.
SAVES: dict[str, Any] = {"folder": Folder.CHECKPOINT, "damaged": False, "logs_only": False}
LAST_SAVES = f"""SELECT attempt_id, taken_at FROM jobs_checkpoint WHERE id IN (SELECT max(id) FROM jobs_checkpoint
    WHERE run_id = %s AND folder = '{Folder.CHECKPOINT}' AND NOT damaged AND NOT logs_only GROUP BY attempt_id)"""
# Counted offer by offer, which reads only the new attempts. A join would read every open one.
LAUNCHED = f"""SELECT * FROM (SELECT offer.id, (
        SELECT sum(num_nodes) FROM jobs_attempt WHERE offer_id = offer.id AND ended_at IS NULL
        AND created_at > seen.seen_at AND end_reason != '{EndReason.REFUSED}') AS nodes
    FROM pricing_offer offer JOIN pricing_sighting seen ON seen.id = offer.sighting_id WHERE offer.available > 0
) counted WHERE nodes > 0"""


def wants_spot(run: Run) -> bool:
    return run.policy is not None and any(each.resources.use_spot is not False for each in run.task.candidates)


def deadline_of(run: Run) -> datetime | None:
    return units.moment(run.task.deadline, run.queued_at) if run.task.deadline else None


def usual_restart(run: Run) -> timedelta:
    return SIMULATED_RESTART if run.simulated else RESTART


def situation_of(run: Run, attempts: Sequence[Attempt], now: datetime) -> Situation:
    """Works on a run that is not stored yet, too."""
    task = run.task
    held = [each for each in attempts if each.number and not each.is_probe and each.phase != Phase.STANDBY]
    live = next((each for each in held if each.phase == Phase.LIVE), None)
    saves = sql.find(Checkpoint, run=run.pk, **SAVES, order="-number", limit=5) if held else []
    reported = _reported(held)
    speeds = step_times.speeds_of(run, has_run=bool(held))
    done, lost_work = _work(run, held, live, speeds, now)
    duration = _duration(run, done, _share_done(reported, saves, live))
    between_saves = _between_saves(saves)
    restarts = [each.running_at - each.created_at for each in held[-3:] if each.running_at]
    probes = [each for each in attempts if each.is_probe]
    job = router.Job(
        spot=wants_spot(run),
        duration=duration,
        deadline=deadline_of(run),
        restart=max([usual_restart(run), *restarts]),
        refusal=usual_restart(run) / 6,
        handover=usual_restart(run) / 6,
        probe=_billed_time(probes[-1], now) if probes else LEAST_BILLED,
        at_risk=max(lost_work, between_saves or min(SAVE_EVERY, duration / 10 if duration else SAVE_EVERY)),
        time_limit=limits.time_left(run, attempts, now),
        max_price_per_hour=task.limits.max_price_per_hour,
        max_cost=task.limits.max_cost if task.expected_duration else None,  # a guessed duration must block no run
    )

    this_try = [each for each in held if each.created_at >= run.queued_at]
    reclaimed = [each for each in this_try if each.end_reason == EndReason.RECLAIMED]
    lost = reclaimed[-1] if reclaimed and now - (reclaimed[-1].released_at or now) < JUST_RECLAIMED else None
    recovery = lost and not live and task.candidates[lost.candidate].resources.job_recovery
    home = _place(lost) if lost and recovery and recovery.strategy == "FAILOVER" else None
    progress = router.Progress(
        done=done,
        spent=limits.spent(attempts),
        spent_on_probes=sum((_probe_cost(each, now) for each in probes), Decimal(0)),
        waiting_since=run.seeking_since,
        reclaims=sum(not each.offer.owned for each in reclaimed),
        reclaimed_from=same_pool(lost.offer) if lost and not home else frozenset(),
        running_on=live.offer_id if live else None,
        reserved=bool(live and live.reserved),
        movable=bool(live and can_move(run, live, now)),
        moved_at=live.running_at if live and len(held) > 1 and held[-2].end_reason == EndReason.MOVED else None,
        refused_moves=_refused_moves(attempts, live, now) if live else 0,
    )
    policy = run.policy.for_router(named=bool(task.fallback)) if run.policy else router.Policy()
    if (cap := queue.cap_of(run)) is not None:  # teammates could fill it while this run waits, until after its deadline
        policy = replace(policy, use_slack=False)
    data = _job_data(run, held, saves, between_saves)
    taken, is_replica = launched_since_poll(), run.kind == Kind.REPLICA and run.pk
    crowding = replicas_by_zone(run.replica.service_id, run.replica.version) if is_replica else {}
    resting = refusals.resting(run, attempts, now)
    leaving = refusals.leaving if refusals.waits_for_room(run, now) else None
    situation = Situation(job, policy, progress, data, home, taken, cap, crowding, resting, leaving, speeds)
    return bursting.with_owned_machines(situation, run, held, now)


def _billed_time(probe: Attempt, now: datetime) -> timedelta:
    return max((probe.ended_at or now) - (probe.started_at or now), LEAST_BILLED)


def _probe_cost(probe: Attempt, now: datetime) -> Decimal:
    """As its cloud will bill it, which may be more than has accrued."""
    return (probe.price_per_hour + probe.extras_per_hour) * Decimal(_billed_time(probe, now) / timedelta(hours=1))


def _refused_moves(attempts: Sequence[Attempt], live: Attempt, now: datetime) -> int:
    """A refused probe is not one, and is told apart by having no quote."""
    since = max(live.created_at, now - REFUSED_MOVES_COUNT_FOR)
    return sum(each.end_reason == EndReason.REFUSED and each.created_at > since for each in attempts if each.quote_id)


def can_move(run: Run, live: Attempt, now: datetime) -> bool:
    """A job with hooks saves on request, unless its last save failed. Any other moves only just after a save."""
    if run.kind != Kind.JOB:
        return False
    if reported := _reported([live]):
        return not reported.get("save_error")
    return sql.exists(Checkpoint, attempt=live.pk, **SAVES, committed_at__gt=now - JUST_SAVED)


def _reported(held: Sequence[Attempt]) -> dict[str, Any]:
    """The latest progress that the job's hooks reported."""
    reports = [each.progress for each in sql.find(Execution, node__attempt__in=[a.pk for a in held[-3:]], order="-pk")]
    return next((each for each in reports if each.get("step") is not None and not each.get("logged")), {})


def _work(
    run: Run, held: Sequence[Attempt], live: Attempt | None, speeds: Speeds, now: datetime
) -> tuple[timedelta, timedelta]:
    """The work kept, which is each attempt's time from its first step to its last save, times its speed; and the most
    time that a reclaim has undone."""
    if not held:
        return NOTHING, NOTHING
    kept = (now - live.running_at) * speeds.of(live.offer) if live and live.running_at else NOTHING
    lost_work = NOTHING
    last_save = {} if held == [live] else dict(sql.execute(LAST_SAVES, run.pk))
    for attempt in held:
        if attempt.running_at and attempt is not live:
            saved_at = max(last_save.get(attempt.pk, attempt.running_at), attempt.running_at)
            kept += (saved_at - attempt.running_at) * speeds.of(attempt.offer)
            if attempt.end_reason == EndReason.RECLAIMED and attempt.released_at:
                lost_work = max(lost_work, attempt.released_at - saved_at)
    return kept, lost_work


def _share_done(reported: dict[str, Any], saves: Sequence[Checkpoint], live: Attempt | None) -> float:
    step = reported.get("step") if live else saves and (saves[0].step or reported.get("saved_step"))
    total = reported.get("total_steps")
    return min(step / total, 1) if step and total and step > 0 and total > 0 else 0


def _duration(run: Run, done: timedelta, share: float) -> timedelta | None:
    """Blends from the user's estimate to the measured pace over the job's first tenth, whose steps are often slow."""
    expected = units.duration(run.task.expected_duration) if run.task.expected_duration else None
    if share < 0.01 or not done:
        return expected and max(expected, done * 1.1)
    trust = min(share * 10, 1)
    whole = done / share if expected is None else done / share * trust + expected * (1 - trust)
    return done + whole * (1 - share)


def _between_saves(saves: Sequence[Checkpoint]) -> timedelta | None:
    pairs = [(newer, older) for newer, older in pairwise(saves) if newer.attempt_id == older.attempt_id]
    return max((newer.committed_at - older.taken_at for newer, older in pairs), default=None)


def _job_data(
    run: Run, held: Sequence[Attempt], saves: Sequence[Checkpoint], between_saves: timedelta | None
) -> JobData:
    dataset, nodes = run.task.dataset, run.task.num_nodes
    source = bucket_place(dataset.uri, dataset.region) if dataset else None
    dataset_gb = (dataset and dataset.size_gb) or 0
    saver = next((each for each in held if saves and each.pk == saves[0].attempt_id), None)
    if saver is None:
        return JobData(source, dataset_gb * nodes)
    # Saves stay in their own region, with no egress charge, unless no bucket could be made there.
    cross_region = not run.simulated and saves[0].store in (stores.DISK, settings.STORE)
    return JobData(
        source,
        dataset_gb * nodes,
        checkpoint=bucket_place(saves[0].store.rpartition("@")[2]) if cross_region else _place(saver),
        checkpoint_gb=saves[0].size / 1e9,
        saves_per_hour=timedelta(hours=1) / (between_saves or SAVE_EVERY),
        remote_saves_from=saver.offer.provider if cross_region else "",
    )


def _place(attempt: Attempt) -> Place:
    return Place(attempt.offer.provider, attempt.offer.region)


def launched_since_poll() -> dict[int, int]:
    return dict(sql.execute(LAUNCHED))


def replicas_by_zone(service_id: int, version: int) -> dict[str, int]:
    """How many spot replicas each zone has. Those in one zone are often reclaimed together."""
    live = Attempt.objects.filter(run__replica__service=service_id, phase=Phase.LIVE, offer__market="spot")
    zones = live.filter(run__replica__version=version).values_list("offer__zone_id", "offer__zone")
    return Counter(zone_id or name for zone_id, name in zones)
