"""What a run's JSON says of its results so far, and of when it should end and at what cost."""

from collections import defaultdict
from collections.abc import Sequence
from datetime import UTC, datetime, timedelta
from decimal import Decimal
from typing import Any

from django.utils import timezone

from core import sql
from core.money import money_text
from core.times import iso
from jobs.models import Attempt, Execution, Kind, Phase, SaveState, Stage, State, TrackerLink
from jobs.runs import accrual
from jobs.storage import metrics
from pricing.speeds import Speeds
from skyfare.spec import units

LONGEST_SECONDS = 10 * 365 * 86400


def describe(runs: Sequence[Any], described: Sequence[dict[str, Any]]) -> None:
    """Adds `metrics`, `trackers` and `forecast`."""
    ids = sql.ids(runs)
    summaries, links = metrics.summaries(ids), defaultdict(list)
    for run_id, tracker, url in TrackerLink.objects.filter(run__in=ids).values_list("run", "tracker", "url"):
        links[run_id].append({"name": tracker, "url": url})
    forecasts = _forecasts([run for run in runs if run.state == State.RUNNING and run.kind == Kind.JOB])
    for run, json in zip(runs, described, strict=True):
        json["metrics"] = {name: summary.as_json() for name, summary in summaries[run.pk].items()}
        json["trackers"], json["forecast"] = links[run.pk], forecasts.get(run.pk)


def _forecasts(runs: Sequence[Any]) -> dict[int, dict[str, Any]]:
    """At the present pace and price, with no further reclaim. Each run has its attempts in `held`."""
    if not runs:
        return {}
    now, attempts = timezone.now(), {each.pk: each for run in runs for each in run.held}
    running = Execution.objects.filter(
        node__attempt__run__in=sql.ids(runs), node__attempt__phase=Phase.LIVE, stage=Stage.RUNNING
    )
    fields = "node__attempt", "progress", "command__document__expected_duration", "command__document__speeds"
    by_id, found = {run.pk: run for run in runs}, dict[int, dict[str, Any]]()
    saves = SaveState.objects.filter(attempt__run__in=sql.ids(runs), attempt__phase=Phase.RELEASED).exclude(
        saved_at=None
    )
    saved_at = dict(saves.values_list("attempt", "saved_at")) if len(attempts) > len(runs) else {}
    for attempt_id, progress, expected, speeds in running.order_by("-node__rank").values_list(*fields):
        if not (live := attempts.get(attempt_id)) or not live.running_at:
            continue
        held, basis, end = by_id[live.run_id].held, "steps", _by_steps(progress)
        if end is None and expected and live.run_id not in found:
            known = Speeds("speeds", {(name, None): speed for name, speed in speeds.items()}) if speeds else Speeds()
            basis, end = "expected_duration", _by_duration(units.duration(str(expected)), known, live, held, saved_at)
        if end and (end > now or basis == "steps"):  # a run that has outlasted its estimate has none
            end = max(end, now)
            hours = Decimal((end - (live.accrued_until or now)) / timedelta(hours=1))
            cost = sum(each.accrued for each in held) + accrual.hourly_cost(live) * hours
            found[live.run_id] = {"ends_at": iso(end), "cost": money_text(cost), "basis": basis}
    return found


def _by_steps(progress: dict[str, Any]) -> datetime | None:
    total, seconds = progress.get("total_steps"), progress.get("step_seconds")
    if not (total and seconds and progress["step"] is not None and progress["step"] <= total):
        return None
    step, at = progress["timed_from"]
    return datetime.fromtimestamp(at + min((total - step) * seconds, LONGEST_SECONDS), UTC)


def _by_duration(
    work: timedelta, speeds: Speeds, live: Attempt, held: list[Attempt], saved_at: dict[int, Any]
) -> datetime | None:
    for each in held:
        if each.running_at and each.pk in saved_at:
            work -= max(saved_at[each.pk] - each.running_at, timedelta(0)) * speeds.of(each.offer)
    seconds = work.total_seconds() / speeds.of(live.offer)
    return live.running_at and live.running_at + timedelta(seconds=min(seconds, LONGEST_SECONDS))
