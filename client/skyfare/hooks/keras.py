"""Checkpoints for Keras 3's `fit`, on any backend, exact to the batch."""

from __future__ import annotations

import itertools
import os
import pickle
import sys
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import keras
import numpy as np
from keras.src.trainers.epoch_iterator import EpochIterator

from skyfare.hooks._session import Session, host_random, set_host_random

__all__ = ["Checkpointer"]

if keras.backend.backend() == "torch":
    from skyfare.hooks._torch import random_state, set_random_state
else:
    random_state, set_random_state = host_random, set_host_random  # type: ignore[assignment]

WEIGHTS, OTHERS, CALLBACKS = "model.weights.h5", "other-variables.npz", "callbacks.pickle"
CALLBACK_STATE = {
    keras.callbacks.EarlyStopping: ("wait", "best", "best_epoch", "best_weights", "stopped_epoch"),
    keras.callbacks.ReduceLROnPlateau: ("wait", "best", "cooldown_counter"),
    keras.callbacks.ModelCheckpoint: ("best",),
    keras.callbacks.History: ("epoch", "history"),
}


class Checkpointer(keras.callbacks.Callback):
    """A callback: `model.fit(data, epochs=10, callbacks=[Checkpointer()])`."""

    def __init__(
        self,
        *,
        name: str | None = None,
        directory: str | os.PathLike[str] | None = None,
        every_seconds: float | None = None,
        every_steps: int | None = None,
    ) -> None:
        super().__init__()
        self._session = Session(directory, every_seconds, every_steps, name)
        self._resuming: dict[str, Any] = {}
        self._step = self._epoch = self._batch = 0
        self._epoch_random: dict[str, Any] = {}
        self._callbacks: list[Any] = []

    def on_train_begin(self, logs: Any = None) -> None:
        session = self._session
        session.require_unused("fit()")
        if session.active:
            self._callbacks = self._move_to_end_of_callbacks()
        self._resuming, self._step = session.metadata(), session.saved_step or 0
        session.start(self.params["steps"] * self.params["epochs"] if self.params.get("steps") else None)
        if self._resuming:
            self._restore()
            self.model._initial_epoch = self._resuming["epoch"]

    def on_epoch_begin(self, epoch: int, logs: Any = None) -> None:
        self._epoch = epoch
        if self._resuming:
            self._epoch_random = self._resuming["epoch_random"]
            _fast_forward_next_epoch(epoch, self._resuming["batch"], self._epoch_random)
        elif self._session.active:
            self._epoch_random = random_state()

    def on_train_batch_begin(self, batch: int, logs: Any = None) -> None:
        # Saving here, and not as a batch ends, means that no validation or epoch's end is ever left half done.
        self._batch = batch
        if self._resuming:
            self._restore()  # again: beginning the epoch reset the metrics, and may have stepped a schedule twice
            self._restore_callbacks()
            set_random_state(self._resuming["random"])
            self._resuming = {}
        self._session.after_step(self._step, self._write)

    def on_train_batch_end(self, batch: int, logs: Any = None) -> None:
        self._step += batch + 1 - self._batch
        self._session.log(logs, self._step)

    def on_epoch_end(self, epoch: int, logs: Any = None) -> None:
        self._session.log(logs, self._step)

    def on_train_end(self, logs: Any = None) -> None:
        if self._resuming:  # there was nothing left to train
            self._restore()
            self._restore_callbacks()
        if self._session.active:
            self._epoch, self._batch, self._epoch_random = self.params["epochs"], 0, random_state()
            self.model._initial_epoch = None
        self._session.finish(self._step, self._write)

    def _write(self, folder: Path) -> dict[str, Any]:
        self.model.save_weights(folder / WEIGHTS)
        np.savez(folder / OTHERS, *[variable.numpy() for variable in self._other_variables()])
        states = {
            key: {name: getattr(callback, name) for name in names if hasattr(callback, name)}
            for key, (callback, names) in self._stateful_callbacks().items()
        }
        (folder / CALLBACKS).write_bytes(pickle.dumps(states))
        return {
            "epoch": self._epoch,
            "batch": self._batch,
            "epoch_random": self._epoch_random,
            "random": random_state(),
        }

    def _restore(self) -> None:
        model, folder = self.model, Path(self._session.latest or "")
        if not model.built:
            raise ValueError("The model must be built before fit() can resume. Give it a keras.Input, or call build().")
        if not model.optimizer.built:
            model.optimizer.build(model.trainable_variables)
        model.load_weights(folder / WEIGHTS)
        with np.load(folder / OTHERS) as saved:
            for variable, value in zip(self._other_variables(), saved.values()):
                variable.assign(value)

    def _move_to_end_of_callbacks(self) -> list[Any]:
        """Returns the others. Being last, the final save holds the weights that early stopping put back."""
        frame = sys._getframe().f_back
        while frame and not isinstance(frame.f_locals.get("self"), keras.callbacks.CallbackList):
            frame = frame.f_back  # Keras shows a callback nothing of the list that is calling it
        if frame is None:
            return []
        caller = frame.f_locals["self"]
        others = [callback for callback in caller.callbacks if callback is not self]
        caller.callbacks = [*others, self]
        return others

    def _stateful_callbacks(self) -> dict[str, tuple[Any, tuple[str, ...]]]:
        return {
            f"{kind.__name__} {number}": (callback, names)
            for kind, names in CALLBACK_STATE.items()
            for number, callback in enumerate(each for each in self._callbacks if isinstance(each, kind))
        }

    def _restore_callbacks(self) -> None:
        file = Path(self._session.latest or "") / CALLBACKS
        states = pickle.loads(file.read_bytes()) if file.exists() else {}  # the job wrote it itself
        for key, (callback, _) in self._stateful_callbacks().items():
            vars(callback).update(states.get(key, {}))

    def _other_variables(self) -> list[Any]:
        """Random seeds and running metrics, which a weights file leaves out."""
        weights = {id(weight) for weight in self.model.weights}
        seeds = [variable for variable in self.model.variables if id(variable) not in weights]
        return seeds + self.model.metrics_variables


def _fast_forward_next_epoch(epoch: int, batch: int, epoch_random: dict[str, Any]) -> None:
    """Keras cannot start at a batch, and hides its data from callbacks. So patch its iterator for one epoch."""
    enumerate_steps = EpochIterator._enumerate_iterator

    def read(data: Any, iterator: Any) -> None:
        next(iterator)  # raises at the end of the data, as a training step would
        for _ in itertools.islice(iterator, data.steps_per_execution - 1):
            pass

    def remaining_steps(data: Any) -> Iterator[Any]:
        EpochIterator._enumerate_iterator = enumerate_steps
        for _ in range(epoch):  # a shuffle may depend on how often the data was opened
            with data.catch_stop_iteration():
                for first, _last, iterator in enumerate_steps(data):
                    if first == 0 or data.steps_per_epoch or not data.num_batches:
                        read(data, iterator)
        set_random_state(epoch_random)
        for first, last, iterator in enumerate_steps(data):
            if first < batch:
                read(data, iterator)
            else:
                yield first, last, iterator

    EpochIterator._enumerate_iterator = remaining_steps
