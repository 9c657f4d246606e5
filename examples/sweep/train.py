"""A small network fits a noisy curve, with no framework. Wherever it is interrupted, it ends with the same loss."""

import json
import math
import os
import random
import signal
import time
from pathlib import Path

LR, HIDDEN = float(os.environ.get("LR", 0.02)), int(os.environ.get("HIDDEN", 16))
STEPS = int(os.environ.get("STEPS", 600))
PAUSE = float(os.environ.get("PAUSE", 0.15))  # seconds for each step, as if the model were large
BATCH, MOMENTUM, REPORT_EVERY = 16, 0.8, 10
CHECKPOINT = Path(os.environ.get("SKYFARE_CHECKPOINT_DIR", ".")) / "checkpoint.json"

Matrix = list[list[float]]  # a row for each hidden unit: its input weight, its bias and its output weight


def examples(seed: int, count: int) -> list[tuple[float, float]]:
    draw = random.Random(seed)
    return [(x := draw.uniform(-2, 2), math.sin(2 * x) + draw.gauss(0, 0.05)) for _ in range(count)]


def forward(weights: Matrix, x: float) -> tuple[list[float], float]:
    hidden = [math.tanh(weight * x + bias) for weight, bias, _ in weights]
    return hidden, sum(h * unit[2] for h, unit in zip(hidden, weights))


def train_step(weights: Matrix, velocity: Matrix, step: int) -> None:
    gradient = [[0.0] * 3 for _ in weights]
    for x, y in examples(step, BATCH):  # drawn from the step's number, so that a resumed run sees the same data
        hidden, guess = forward(weights, x)
        for h, unit, row in zip(hidden, weights, gradient):
            back = (guess - y) * unit[2] * (1 - h * h)
            row[:] = row[0] + back * x, row[1] + back, row[2] + (guess - y) * h
    for unit, speed, row in zip(weights, velocity, gradient):
        for index in range(3):
            speed[index] = MOMENTUM * speed[index] - LR * row[index] / BATCH
            unit[index] += speed[index]


def validation_loss(weights: Matrix) -> float:
    errors = [forward(weights, x)[1] - y for x, y in examples(0, 64)]
    return sum(error * error for error in errors) / len(errors)


def save(state: dict) -> None:
    draft = CHECKPOINT.with_suffix(".tmp")
    draft.write_text(json.dumps(state))
    draft.replace(CHECKPOINT)


def main() -> None:
    notices = []
    signal.signal(signal.SIGTERM, lambda *_: notices.append(True))  # the machine is going, or the sweep stops this run
    if CHECKPOINT.exists():
        state = json.loads(CHECKPOINT.read_text())
        print(f"resumed after {state['step']} steps")
    else:
        draw = random.Random(1)
        weights = [[draw.gauss(0, 1.5), draw.gauss(0, 1.5), 0.0] for _ in range(HIDDEN)]
        state = {"step": 0, "weights": weights, "velocity": [[0.0] * 3 for _ in weights]}
    while state["step"] < STEPS and not notices:
        state["step"] += 1
        train_step(state["weights"], state["velocity"], state["step"])
        if state["step"] % REPORT_EVERY == 0:
            print(f"step={state['step']} val_loss={validation_loss(state['weights']):.6g}", flush=True)
        if state["step"] % 100 == 0:
            save(state)
        time.sleep(PAUSE)
    save(state)


if __name__ == "__main__":
    main()
