"""An invented run as the rows that a real one would have left."""

import math
from collections import defaultdict
from collections.abc import Iterator
from datetime import UTC, datetime, timedelta
from decimal import Decimal
from typing import Any

from django.db.models import Model

from accounts.models import Team, User
from billing.accrual import waste
from billing.days import DAY, midnight
from billing.models import CostRecord, CostStatus, DailyAccrual
from core.money import to_millionths
from jobs.models import (
    Attempt,
    Checkpoint,
    Command,
    EndReason,
    Event,
    FallbackPolicy,
    LaunchState,
    LogChunk,
    Phase,
    Run,
    State,
)
from operations.demo.invented import HOUR, Experiment, PastAttempt, PastRun
from pricing.models import ON_DEMAND, SPOT, Offer

SAVE_EVERY = timedelta(minutes=45)
STEPS_AN_HOUR = 1200
ENDINGS: dict[str, tuple[str, int | None]] = {
    State.SUCCEEDED: ("The job finished.", 0),
    State.FAILED: ("The job exited with status 1.", 1),
    State.CANCELLED: ("Cancelled by its owner.", None),
}


class Rows:
    """Gathers rows by model, in an order in which they can be stored."""

    def __init__(self, user: User, teams: dict[str, Team], offers: list[Offer]) -> None:
        self.user, self.teams = user, teams
        self.policy = FallbackPolicy.objects.filter(name=FallbackPolicy.Mode.AUTO_UPGRADE).first()
        self.on_demand = {(o.zone, o.instance_type): o.price_per_hour for o in offers if o.market == ON_DEMAND}
        self.spot = {
            (o.accelerator, o.count): o.price_per_hour
            for o in sorted(offers, key=lambda o: -o.price_per_hour)
            if o.market == SPOT
        }
        self.pending: dict[type[Model], list[Any]] = defaultdict(list)
        self.resumed: list[tuple[Attempt, Checkpoint]] = []  # they name each other, so this is stored last

    def _add(self, row: Any) -> Any:
        self.pending[type(row)].append(row)
        return row

    def store(self) -> list[DailyAccrual]:
        for model in (Run, Command, LogChunk, Event, Attempt, Checkpoint, CostRecord, DailyAccrual):
            model._default_manager.bulk_create(self.pending[model], 500)
        for attempt, checkpoint in self.resumed:
            attempt.restored = checkpoint
        Attempt.objects.bulk_update([attempt for attempt, _ in self.resumed], ["restored"], 500)
        return self.pending[DailyAccrual]

    def add_run(self, invented: PastRun, serial: int) -> Run:
        experiment, first, last = invented.experiment, invented.attempts[0], invented.attempts[-1]
        reason, exit_code = ENDINGS[last.end_reason]
        labels = {"experiment": experiment.name, "model_family": experiment.family}
        gpus = {"accelerators": f"{first.offer.accelerator}:{first.offer.count}"}
        document = {"name": experiment.name, "resources": gpus, "run": "echo This run is part of the demo.", **labels}
        document |= {"envs": invented.envs} if invented.envs else {}
        reason = invented.reason or reason
        ended = {"state": last.end_reason, "exit_code": exit_code, "ended_at": last.ended_at, "document": document}
        run = Run(
            name=f"{experiment.name}-{first.started_at:%Y%m%d}-{serial}", team=self.teams[experiment.team],
            user=self.user, policy=self.policy, simulated=True, reason=reason, created_at=first.started_at,
            queued_at=first.started_at, **labels, **ended,
        )  # fmt: skip
        self._add(run)
        command = self._add(Command(run=run, created_at=first.started_at, **ended))
        attempts = [
            self._attempt(run, experiment, past, serial, number) for number, past in enumerate(invented.attempts, 1)
        ]
        text = "".join(f"{line}\n" for line in self._history(run, invented, attempts)).encode()
        command.log_size = len(text)
        self._add(LogChunk(command=command, end=len(text), size=len(text), data=text))
        return run

    def _attempt(self, run: Run, experiment: Experiment, past: PastAttempt, serial: int, number: int) -> Attempt:
        offer = past.offer
        price = round(offer.price_per_hour * drift(offer, past.started_at), 4)
        attempt = Attempt(
            run=run, number=number, key=f"demo-{serial}-{number}", offer=offer, price_per_hour=price,
            launch=LaunchState.GRANTED, phase=Phase.RELEASED, end_reason=past.end_reason, running_at=past.running_at,
            **dict.fromkeys(("price_seen_at", "created_at", "started_at"), past.started_at),
            **dict.fromkeys(("released_at", "ended_at", "accrued_until"), past.ended_at),
        )  # fmt: skip
        full = self.on_demand.get((offer.zone, offer.instance_type)) if offer.market == SPOT else None
        record = CostRecord(attempt=self._add(attempt), status=CostStatus.AWAITING_BILL, on_demand_per_hour=full)
        if offer.market == ON_DEMAND and price and (spot := self.spot.get((offer.accelerator, offer.count))):
            record.spot_share = float(spot / price)
        self._add(record)
        readings = [(experiment.busy, 1 - experiment.spare), (0, experiment.spare)]
        unsaved_since = past.ended_at - (past.ended_at - past.running_at) % SAVE_EVERY
        at = past.started_at
        while at < past.ended_at:
            until = min(past.ended_at, midnight(at.date() + DAY))
            day = DailyAccrual(record=record, day=at.date(), gpu_seconds=offer.count * (until - at).total_seconds())
            day.accrued, day.idle = _cost(price, at, until), _cost(price, at, min(until, past.running_at))
            day.saving = _cost(full - price, at, until) if full else Decimal(0)
            day.lost, day.startup = (day.idle, Decimal(0)) if number > 1 else (Decimal(0), day.idle)
            began, kept = max(at, past.running_at), until
            if past.end_reason == EndReason.RECLAIMED:
                day.lost, kept = day.lost + _cost(price, max(at, unsaved_since), until), min(until, unsaved_since)
            worked = offer.count * max(0, (until - began).total_seconds())
            waste.add_use(record, day, readings, worked, _cost(price, began, kept))
            record.accrued = attempt.accrued = record.accrued + day.accrued
            record.gpu_seconds += day.gpu_seconds
            self._add(day)
            at = until
        return attempt

    def _history(self, run: Run, invented: PastRun, attempts: list[Attempt]) -> Iterator[str]:
        """Adds the events and checkpoints, and yields the log."""

        def note(at: datetime, new: str, reason: str) -> str:
            self._add(Event(run=run, at=at, new=new, reason=reason))
            return f"[skyfare] {reason}"

        yield note(run.created_at, State.QUEUED, "Invented by `skyfare sandbox demo`: this run never took place.")
        saved: Checkpoint | None = None
        for past, attempt in zip(invented.attempts, attempts, strict=True):
            self.resumed += [(attempt, saved)] if saved else []
            resumed = f", from checkpoint {saved.number}" if saved else ""
            yield note(past.running_at, State.RUNNING, f"Running on {attempt.place}{resumed}.")
            for n in range(1, (past.ended_at - past.running_at) // SAVE_EVERY + 1):
                number, at = saved.number + 1 if saved else 1, past.running_at + n * SAVE_EVERY
                step = round(number * STEPS_AN_HOUR * (SAVE_EVERY / HOUR))
                size = past.offer.count * 2_100_000_000
                saved = Checkpoint(run=run, attempt=attempt, number=number, step=step, size=size, pruned=True)
                saved.taken_at = saved.committed_at = at
                self._add(saved)
                loss = invented.losses.get(step, 0.4 + 3 / math.sqrt(number + 1))
                yield f"step {step:>6}  loss {loss:.4f}  checkpoint {number} saved"
            if past.end_reason == EndReason.RECLAIMED:
                yield note(past.ended_at, State.MIGRATING, f"{attempt.place} reclaimed the machine.")
        yield note(invented.attempts[-1].ended_at, run.state, run.reason)


def drift(offer: Offer, at: datetime) -> Decimal:
    """How a spot price stood to today's."""
    days = (datetime.now(UTC) - at) / DAY
    wave = 0.06 * math.sin(days / (2 + offer.pk % 5)) + 0.025 * math.sin(days * (1 + offer.pk % 3))
    return Decimal(f"{1 + wave * (-1) ** (offer.pk // 2):.3f}") if offer.market == SPOT else Decimal(1)


def _cost(hourly: Decimal, start: datetime, end: datetime) -> Decimal:
    return to_millionths(hourly * Decimal(max(0, (end - start) / HOUR)))
