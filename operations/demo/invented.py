"""Invents past runs: who ran what, where, for how long, and which attempts were reclaimed. Nothing here is stored."""

import random
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from datetime import datetime, timedelta
from typing import NamedTuple

from jobs.models import EndReason
from pricing.models import SPOT, Offer

HOUR = timedelta(hours=1)
RECLAIMS_PER_HOUR = 0.05


class Experiment(NamedTuple):
    team: str
    name: str
    family: str
    gpus: tuple[str, int]
    hours: float
    weight: int
    begins: float = 0  # as shares of the whole history
    ends: float = 1
    busy: int = 88  # its GPUs' use, in percent
    spare: float = 0  # the share of its GPUs that it leaves idle


EXPERIMENTS = [
    Experiment("language", "llama-8b-pretrain", "llama", ("H100", 8), 20, 3, begins=0.35),
    Experiment("language", "llama-sft", "llama", ("A100-80GB", 8), 6, 6),
    Experiment("language", "mixtral-routing", "mixtral", ("H100", 8), 9, 3, ends=0.8),
    Experiment("language", "tokenizer-ablation", "llama", ("A100", 1), 4, 4, ends=0.5),
    Experiment("vision", "vit-scaling", "vit", ("A100", 8), 14, 5, begins=0.15),
    Experiment("vision", "resnet-sweep", "resnet", ("A100", 1), 3, 10, busy=41),
    Experiment("vision", "diffusion-distill", "diffusion", ("A100-80GB", 8), 10, 4, begins=0.55),
    Experiment("speech", "whisper-finetune", "whisper", ("A100", 8), 7, 5, busy=34),
    Experiment("speech", "streaming-asr", "conformer", ("L4", 1), 9, 5, begins=0.25),
    Experiment("robotics", "grasp-policy", "diffusion", ("A100", 8), 5, 4, begins=0.45, spare=0.5),
    Experiment("robotics", "sim-to-real", "vit", ("H100", 1), 8, 4),
]


@dataclass
class PastAttempt:
    offer: Offer
    started_at: datetime
    running_at: datetime
    ended_at: datetime
    end_reason: str


@dataclass
class PastRun:
    experiment: Experiment
    attempts: list[PastAttempt]
    envs: dict[str, str] = field(default_factory=dict)
    losses: dict[int, float] = field(default_factory=dict)  # by step, for a run that has curves
    reason: str = ""  # for its end, where that is not the usual one


def invent(count: int, start: datetime, end: datetime, offers: Sequence[Offer]) -> Iterator[PastRun]:
    """In the order of their submission, and all over by `end`. The same offers give the same runs."""
    chance, sized = random.Random(7), defaultdict(list)
    for offer in sorted(offers, key=lambda offer: (offer.price_per_hour, offer.pk)):
        sized[offer.accelerator, offer.count].append(offer)
    for share in sorted(chance.random() ** 0.85 for _ in range(count)):
        open_now = [each for each in EXPERIMENTS if each.begins <= share <= each.ends]
        experiment = chance.choices(open_now, [each.weight for each in open_now])[0]
        at = start + (end - HOUR - start) * share
        work = min(HOUR * experiment.hours * chance.uniform(0.4, 1.6), (end - at) * 0.6)
        yield PastRun(experiment, list(_attempts(chance, at, work, sized.get(experiment.gpus) or offers)))


def _attempts(chance: random.Random, at: datetime, work: timedelta, offers: Sequence[Offer]) -> Iterator[PastAttempt]:
    ending = chance.choices([EndReason.SUCCEEDED, EndReason.FAILED, EndReason.CANCELLED], [88, 8, 4])[0]
    spot = [offer for offer in offers if offer.market == SPOT][:6]
    on_demand = [offer for offer in offers if offer.market != SPOT][:2]
    for number in range(1, 5):
        offer = chance.choice((on_demand if chance.random() < 0.12 else spot) or offers)
        running_at = at + timedelta(seconds=chance.uniform(120, 330))
        lasts = HOUR * chance.expovariate(RECLAIMS_PER_HOUR)
        if offer.market != SPOT or lasts >= work or number == 4:
            yield PastAttempt(offer, at, running_at, running_at + work, ending)
            return
        yield PastAttempt(offer, at, running_at, running_at + lasts, EndReason.RECLAIMED)
        at, work = running_at + lasts + timedelta(seconds=20), work - lasts
