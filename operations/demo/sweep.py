"""The demo's sweep: twelve settings with invented curves, of which halving has stopped nine."""

import itertools
import math
import random
from collections.abc import Iterator, Sequence
from datetime import datetime, timedelta
from decimal import Decimal

from jobs.models import EndReason, Run, Series, Sweep
from jobs.storage import metrics
from operations.demo.invented import HOUR, Experiment, PastAttempt, PastRun
from operations.demo.rows import SAVE_EVERY, STEPS_AN_HOUR
from pricing.models import SPOT, Offer

EXPERIMENT = Experiment("vision", "vit-learning-rates", "vit", ("A100", 8), hours=4, weight=0)
SETTINGS = list(itertools.product(("1e-4", "3e-4", "1e-3", "3e-3"), ("256", "512", "1024")))
STEPS, LOGGED_EVERY, RUNGS = 4800, 20, (1200, 2400)
BOOT = timedelta(minutes=4)
RECLAIMED_AFTER = 2 * SAVE_EVERY + timedelta(minutes=10)


def _losses(rate: float, batch: int) -> dict[int, float]:
    """By step. A higher rate starts faster and ends no better, and the highest diverges on the smallest batch."""
    noise, off = random.Random(batch + round(rate * 10**4)), math.log10(rate / 1.5e-3 * 1024 / batch)
    floor, pace = 0.92 + 0.42 * off**2 + 0.05 * math.log2(1024 / batch), 620 * 10 ** (-0.3 * off)
    losses = {}
    for step in range(LOGGED_EVERY, STEPS + 1, LOGGED_EVERY):
        loss = (floor + (5.2 - floor) / (1 + step / pace) ** 1.6) * noise.gauss(1, 0.008)
        blown = off > 0.8 and step > 500
        losses[step] = loss if not blown else loss * math.exp((step - 500) / 190) if step < 760 else math.nan
    return losses


def _last_steps(curves: list[dict[int, float]]) -> list[int]:
    """Where each run ends: at its first NaN, at the rung where it is in the worse half, or at the last step."""
    ends = [next((step for step, loss in curve.items() if math.isnan(loss)), STEPS) for curve in curves]
    places = len(curves)
    for rung in RUNGS:
        places //= 2
        going = sorted((n for n, end in enumerate(ends) if end > rung), key=lambda n: curves[n][rung])
        for n in going[places:]:
            ends[n] = rung
    return ends


def invent(now: datetime, listed: Sequence[Offer]) -> Iterator[PastRun]:
    fitting = [each for each in listed if (each.accelerator, each.count) == EXPERIMENT.gpus and each.market == SPOT]
    offers = sorted(fitting or listed, key=lambda offer: (offer.price_per_hour, offer.pk))[:5]
    curves = [_losses(float(rate), int(batch)) for rate, batch in SETTINGS]
    for n, ((rate, batch), curve, last) in enumerate(zip(SETTINGS, curves, _last_steps(curves), strict=True)):
        at, work, attempts = now - 6 * HOUR + timedelta(seconds=n), HOUR * last / STEPS_AN_HOUR, []
        if n % 2 and work > RECLAIMED_AFTER:
            lost_at = at + BOOT + RECLAIMED_AFTER
            attempts.append(PastAttempt(offers[(n + 1) % len(offers)], at, at + BOOT, lost_at, EndReason.RECLAIMED))
            at, work = lost_at + timedelta(seconds=20), work - 2 * SAVE_EVERY
        ending = EndReason.SUCCEEDED if last == STEPS else EndReason.CANCELLED
        attempts.append(PastAttempt(offers[n % len(offers)], at, at + BOOT, at + BOOT + work, ending))
        why = "it had diverged" if math.isnan(curve[last]) else "its val_loss was in the worse half"
        reason = "" if last == STEPS else f"Stopped early at step {last:,}: {why}."
        losses = {step: loss for step, loss in curve.items() if step <= last}
        yield PastRun(EXPERIMENT, attempts, {"LR": rate, "BATCH": batch, "EPOCHS": "30"}, losses, reason)


def store(runs: Sequence[tuple[Run, PastRun]]) -> None:
    """Once the runs themselves are stored."""
    first = runs[0][0]
    most = sum(each.offer.price_per_hour for _, past in runs for each in past.attempts[-1:]) * Decimal(EXPERIMENT.hours)
    sweep = Sweep.objects.create(
        team=first.team, user=first.user, experiment=first.experiment, simulated=True, created_at=first.created_at,
        max_cost=round(most + 10, -1), metric="val_loss", halve_from=RUNGS[0],
    )  # fmt: skip
    series = []
    for run, past in runs:
        run.sweep, run.stopped_at_step = sweep, max(past.losses) if past.reason else None
        points = [(step, _time_of(step, past), loss) for step, loss in past.losses.items()]
        series.append(metrics.build(run, "val_loss", points))
        accuracies = [(step, at, round(math.exp(-((loss / 2.9) ** 1.5)), 4)) for step, at, loss in points]
        series.append(metrics.build(run, "val_accuracy", accuracies))
    Run.objects.bulk_update([run for run, _ in runs], ["sweep", "stopped_at_step"])
    Series.objects.bulk_create(series)


def _time_of(step: int, past: PastRun) -> float:
    worked, saved = HOUR * step / STEPS_AN_HOUR, 2 * SAVE_EVERY
    if len(past.attempts) > 1 and worked > saved:
        return (past.attempts[1].running_at + worked - saved).timestamp()
    return (past.attempts[0].running_at + worked).timestamp()
