"""Successive halving: stops a sweep's runs that have diverged, or that trail the others at the same step.

The rungs are at the steps `halve_from` × factor^0, ^1, and so on. Of the runs that have begun, one in `factor` passes
the first, one in `factor`² the second. No run waits at a rung: it is stopped once enough others have done better there.
"""

import bisect
import math
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from datetime import datetime

from jobs.models import ENDED, Attempt, Event, Execution, Phase, Run, Standing, State, Sweep
from jobs.runs.ending import finish
from jobs.storage import metrics
from jobs.storage.history import tell_owner
from skyfare.points import Point

SAVE_SECONDS = 120  # its machines go as soon as it has saved
UNREPORTED = "Its sweep can stop no run early"


@dataclass
class Entry:
    """A run that has reported the metric. In `last` and `rungs`, less is better."""

    run: int
    last: float
    rungs: Sequence[float | None]
    diverged: bool = False
    stoppable: bool = True  # under way, and nobody has overruled a stop
    in_race: bool = True  # under way or finished, so it may be the sweep's result
    counts: bool = True  # in the race or stopped by halving. A failed or cancelled run sets no bar


def losers(entries: Sequence[Entry], begun: int, factor: int) -> Iterator[tuple[Entry, int | None]]:
    """Each run to stop, with the rung at which it trails, or None if it has diverged."""
    yield from ((each, None) for each in entries if each.diverged and each.stoppable)
    rivals = [each for each in entries if each.counts and not each.diverged]
    racing = {each.run for each in rivals if each.in_race}
    best = min((each.last for each in rivals if each.in_race), default=math.inf)
    ranked: dict[int, list[float]] = defaultdict(list)
    for each in rivals:
        for rung, value in _known(each):
            bisect.insort(ranked[rung], value)
    for each in sorted(rivals, key=lambda each: -each.last):
        for rung, value in _known(each) if each.stoppable and each.last > best else ():
            places = -(-begun // factor ** (rung + 1))
            if bisect.bisect_left(ranked[rung], value) < places:
                continue
            ahead = {other.run for other in rivals if _stays_ahead(other, each, rung)}
            if len(ahead) >= places and ahead & racing:
                racing.discard(each.run)
                yield each, rung
                break


def _known(entry: Entry) -> Iterator[tuple[int, float]]:
    return ((rung, value) for rung, value in enumerate(entry.rungs) if value is not None)


def _stays_ahead(one: Entry, other: Entry, rung: int) -> bool:
    """At this rung, and at the last that both have reached: a run that has caught up is not stopped for its start."""
    pairs = enumerate(zip(one.rungs, other.rungs, strict=False))
    ahead = {at: ours < theirs for at, (ours, theirs) in pairs if ours is not None and theirs is not None}
    return ahead.get(rung, False) and ahead[max(ahead)]


def value_at(points: Sequence[Point], step: int) -> float | None:
    """On the line between the nearest reports, since runs report at different steps. None if they are too far apart."""
    index = bisect.bisect_left(points, step, key=lambda point: point[0])
    if index == len(points) or (index == 0 and points[0][0] > step):
        return None
    after, _, value = points[index]
    if after > step:
        before, _, earlier = points[index - 1]
        if after - before > step:
            return None
        value = earlier + (value - earlier) * (step - before) / (after - before)
    return value if math.isfinite(value) else None


def rung_step(sweep: Sweep, rung: int) -> int:
    return (sweep.halve_from or 1) * int(sweep.halving_factor**rung)


def stop_losers(sweep: Sweep, most: int) -> int:
    """Needs the sweep's lock. Returns how many it stopped."""
    found = metrics.summaries(sweep.runs.values("pk"), [sweep.metric])
    latest = {run: named[sweep.metric] for run, named in found.items()}
    if not latest:
        _warn_if_unreported(sweep)
        return 0
    standings = _standings(sweep, latest)
    with_turn = sweep.runs.filter(ended_at=None, held_back=False).exclude(state=State.WAITING)
    begun = len(latest.keys() | set(with_turn.values_list("pk", flat=True)))
    sign, entries, finishing = -1 if sweep.maximize else 1, [], _at_their_end(sweep, latest)
    rows = Run.objects.filter(pk__in=latest).values_list("pk", "state", "held_back", "stopped_at_step", "queued_at")
    for pk, state, held_back, stopped_at, queued_at in rows:
        summary, standing = latest[pk], standings[pk]
        # A script may start its best value so far at infinity.
        diverged = math.isnan(summary.last) or (math.isinf(summary.last) and bool(standing.rungs))
        stoppable = state not in ENDED and not (held_back or standing.continued or pk in finishing)
        stoppable = stoppable and (not diverged or _reported_since(sweep, pk, queued_at))
        in_race = state not in (State.FAILED, State.CANCELLED)
        rungs = [None if value is None else sign * value for value in standing.rungs]
        last = sign * summary.last if math.isfinite(summary.last) else math.inf
        entries.append(Entry(pk, last, rungs, diverged, stoppable, in_race, in_race or stopped_at is not None))
    verdicts = dict([(each.run, rung) for each, rung in losers(entries, begun, sweep.halving_factor)][:most])
    for run in list(Run.objects.filter(pk__in=verdicts, ended_at=None).select_for_update(no_key=True).order_by("pk")):
        summary, rung = latest[run.pk], verdicts[run.pk]
        if rung is None:
            why = f"it has diverged. Its {sweep.metric} was {summary.last} at step {summary.step:,}"
        else:
            value = f"{sweep.metric} of {standings[run.pk].rungs[rung]:.4g} at step {rung_step(sweep, rung):,}"
            places = -(-begun // sweep.halving_factor ** (rung + 1))
            why = f"its {value} is not {f'among the best {places}' if places > 1 else 'the best'} of {begun} runs"
        run.stopped_at_step = summary.step
        run.save(update_fields=["stopped_at_step"])
        reason = f"Stopped early: {why}. `skyfare continue {run}` takes it on from its last checkpoint."
        finish(run, State.CANCELLED, reason, grace=SAVE_SECONDS)
    return len(verdicts)


def _at_their_end(sweep: Sweep, latest: dict[int, metrics.Summary]) -> set[int]:
    """A rung may fall on the last step. Stopping there would save nothing, and lose what the job writes at its end."""
    finished = sweep.runs.filter(state=State.SUCCEEDED).values_list("pk", flat=True)
    last_steps = {latest[pk].step for pk in finished if pk in latest}
    found = {pk for pk, summary in latest.items() if summary.step in last_steps}
    live = Attempt.objects.filter(ended_at=None, phase=Phase.LIVE, run__sweep=sweep)
    for pk, progress in Execution.objects.filter(node__attempt__in=live).values_list("node__attempt__run", "progress"):
        if (total := progress.get("total_steps")) and (progress.get("step") or 0) >= total:
            found.add(pk)
    return found


def _standings(sweep: Sweep, latest: dict[int, metrics.Summary]) -> dict[int, Standing]:
    """A curve is read only when its run has passed a rung, or a reclaim has taken it back below one."""
    standings = {pk: Standing(run_id=pk) for pk in latest} | Standing.objects.filter(run__sweep=sweep).in_bulk()
    reached = {pk: _rungs_reached(sweep, summary.step) for pk, summary in latest.items()}
    stale = [pk for pk, count in reached.items() if count != len(standings[pk].rungs)]
    for pk, points in metrics.curves(stale, sweep.metric).items() if stale else ():
        kept = standings[pk].rungs[: reached[pk]]  # the curve may have been thinned there since
        new = range(len(kept), reached[pk])
        standings[pk].rungs = kept + [value_at(points, rung_step(sweep, rung)) for rung in new]
        standings[pk].save()
    return standings


def _rungs_reached(sweep: Sweep, step: int) -> int:
    return next(rung for rung in range(65) if rung_step(sweep, rung) > step)


def _reported_since(sweep: Sweep, run_id: int, moment: datetime) -> bool:
    """A retried run's curve still ends as its last try did."""
    points = metrics.curves([run_id], sweep.metric).get(run_id)
    return bool(points and points[-1][1] >= moment.timestamp())


def _warn_if_unreported(sweep: Sweep) -> None:
    """Once, when a run has finished without the metric. It is probably misspelt, and the rest will run to their end."""
    finished = sweep.runs.filter(state=State.SUCCEEDED)
    if finished.exists() and not Event.objects.filter(run__in=finished, reason__startswith=UNREPORTED).exists():
        for run in finished.select_for_update(no_key=True).order_by("pk")[:1]:
            names = ", ".join(list(metrics.summaries([run])[run.pk])[:20]) or "no metric"
            tell_owner(run, f"{UNREPORTED}, because none has reported {sweep.metric}. This run reported {names}.")
