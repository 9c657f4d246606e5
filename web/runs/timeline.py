"""A run's attempts on one time axis, each with its checkpoints and its part of the history."""

from collections import defaultdict
from dataclasses import dataclass
from datetime import datetime, timedelta
from decimal import Decimal
from typing import Any

from django.utils import timezone

from jobs.models import Attempt, Checkpoint, EndReason, Event, Run
from skyfare.display import rounded_parts, worked_on

MAX_EVENTS = 300
TROUBLE = (EndReason.RECLAIMED, EndReason.LOST, EndReason.FAILED)


@dataclass
class Step:
    """Places on the axis are percentages."""

    attempt: Attempt
    accrued: Decimal  # rounded so that the steps add up to the run
    length: timedelta
    start: float
    running: float
    end: float
    checkpoints: int
    marks: list[float]
    last_checkpoint: Checkpoint | None
    events: list[Event]
    move: dict[str, Any] | None  # the one that led here

    @property
    def booting(self) -> float:
        return round(self.running - self.start, 2)

    @property
    def working(self) -> float:
        return round(self.end - self.running, 2)

    @property
    def troubled(self) -> bool:
        return self.attempt.end_reason in TROUBLE


def history(run: Run) -> list[Event]:
    return list(run.events.order_by("-pk")[:MAX_EVENTS])[::-1]


def steps(run: Run, described: dict[str, Any], events: list[Event]) -> list[Step]:
    now, held = timezone.now(), described["attempts"]
    parts = (rounded_parts(each["cost"][key] or "0" for each in held) for key in ("accrued", "internal"))
    costs = {each["number"]: own if each["internal"] else cloud for each, cloud, own in zip(held, *parts, strict=True)}
    numbers = [each["number"] for each in worked_on(described)]
    attempts = list(run.attempts.filter(number__in=numbers).select_related("offer").order_by("number"))
    if not attempts:
        return []
    first = min(each.started_at or each.created_at for each in attempts)
    whole = max(max(each.ended_at or now for each in attempts) - first, timedelta(seconds=1))

    def place(moment: datetime) -> float:
        return round(min(100, max(0, (moment - first) / whole * 100)), 2)

    saved, saves = defaultdict(list), run.checkpoints.filter(logs_only=False)
    for checkpoint in saves.only("run", "attempt", "number", "step", "size", "committed_at").order_by("pk"):
        saved[checkpoint.attempt_id].append(checkpoint)
    made = []
    for attempt, following in zip(attempts, [*attempts[1:], None], strict=True):
        start, end, own = attempt.started_at or attempt.created_at, attempt.ended_at or now, saved[attempt.pk]
        until = following.created_at if following else now
        made.append(
            Step(
                attempt=attempt,
                accrued=costs[attempt.number],
                length=end - start,
                start=place(start),
                running=place(min(attempt.running_at or end, end)),
                end=place(end),
                checkpoints=len(own),
                marks=sorted({round(place(each.committed_at)) for each in own}),
                last_checkpoint=own[-1] if own else None,
                events=[event for event in events if attempt.created_at <= event.at < until],
                move=next((move for move in described["moves"] if move["attempt"] == attempt.number), None),
            )
        )
    return made
