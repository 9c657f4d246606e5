"""A small network learns a spiral, with no framework. Wherever it is interrupted, it ends with the same weights."""

import hashlib
import json
import math
import os
import random
import signal
import sys
import time
from pathlib import Path

STEPS = int(os.environ.get("STEPS", 120))
HIDDEN, BATCH, RATE, MOMENTUM = 24, 64, 0.5, 0.9
SAVE_EVERY = 20
STEP_SECONDS = 0.05  # slow enough to watch
CHECKPOINT = Path(os.environ.get("SKYFARE_CHECKPOINT_DIR", ".")) / "checkpoint.json"

Matrix = list[list[float]]


def batch(step: int) -> list[tuple[float, float, int]]:
    """Drawn from the step's number, so that a resumed run sees the same data."""
    draw, points = random.Random(step), []
    for _ in range(BATCH):
        label, radius = draw.randrange(2), draw.random()
        angle = 4 * radius + math.pi * label + draw.gauss(0, 0.2)
        points.append((radius * math.cos(angle), radius * math.sin(angle), label))
    return points


def train_step(weights: Matrix, velocity: Matrix, step: int) -> float:
    """Each row is a hidden unit: its two input weights, its bias and its output weight."""
    gradient, loss = [[0.0] * 4 for _ in weights], 0.0
    for x, y, label in batch(step):
        hidden = [math.tanh(a * x + b * y + bias) for a, b, bias, _ in weights]
        guess = 1 / (1 + math.exp(-math.fsum(h * unit[3] for h, unit in zip(hidden, weights))))
        loss -= math.log(max(guess if label else 1 - guess, 1e-12)) / BATCH
        for h, unit, row in zip(hidden, weights, gradient):
            back = (guess - label) * unit[3] * (1 - h * h)
            for index, part in enumerate((back * x, back * y, back, (guess - label) * h)):
                row[index] += part / BATCH
    for unit, speed, row in zip(weights, velocity, gradient):
        for index in range(4):
            speed[index] = MOMENTUM * speed[index] - RATE * row[index]
            unit[index] += speed[index]
    return loss


def save(state: dict) -> None:
    draft = CHECKPOINT.with_suffix(".tmp")
    draft.write_text(json.dumps(state))
    draft.replace(CHECKPOINT)


def main() -> None:
    notices = []
    signal.signal(signal.SIGTERM, lambda *_: notices.append(True))  # Skyfare's word that the machine is going
    if CHECKPOINT.exists():
        state = json.loads(CHECKPOINT.read_text())
        print(f"resumed from step {state['step']}")
    else:
        draw = random.Random(0)
        weights = [[draw.gauss(0, 2), draw.gauss(0, 2), draw.gauss(0, 1), 0.0] for _ in range(HIDDEN)]
        state = {"step": 0, "weights": weights, "velocity": [[0.0] * 4 for _ in weights]}
    while state["step"] < STEPS:
        state["step"] += 1
        loss = train_step(state["weights"], state["velocity"], state["step"])
        if state["step"] % 10 == 0:
            print(f"step {state['step']} loss {loss:.4f}")
        time.sleep(STEP_SECONDS)
        if notices:
            save(state)
            print(f"saved at step {state['step']}")
            sys.exit()
        if state["step"] % SAVE_EVERY == 0:
            save(state)
    save(state)
    print("weights", hashlib.sha256(json.dumps(state["weights"]).encode()).hexdigest())


if __name__ == "__main__":
    main()
