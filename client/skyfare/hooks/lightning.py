"""Checkpoints for Lightning. Its own leave out the random state and the position in the data; these add both."""

from __future__ import annotations

import math
import os
import sys
from pathlib import Path
from typing import Any

from skyfare import metrics
from skyfare.hooks import _torch
from skyfare.hooks._session import Session

__all__ = ["Checkpointer"]

# The two packages are the same code, but each Trainer accepts only its own package's callbacks.
if "pytorch_lightning" in sys.modules and "lightning" not in sys.modules:
    from pytorch_lightning import Callback
else:
    from lightning.pytorch import Callback

FILE = "lightning.ckpt"


class Checkpointer(Callback):
    """A callback.

    checkpointer = Checkpointer()
    Trainer(callbacks=[checkpointer]).fit(model, loader, ckpt_path=checkpointer.latest)
    """

    def __init__(
        self,
        *,
        name: str | None = None,
        directory: str | os.PathLike[str] | None = None,
        every_seconds: float | None = None,
        every_steps: int | None = None,
    ) -> None:
        self._session = Session(directory, every_seconds, every_steps, name)
        self._opened: dict[str, Any] = {}  # the random state as this epoch's loader was opened
        self._first_read: dict[str, Any] = {}  # and, in the first epoch, as it was first read
        self._deferred = False
        self._skipped = True

    @property
    def latest(self) -> str | None:
        """For `ckpt_path`: the checkpoint to go on from, or None on the first attempt."""
        return str(self._session.latest / FILE) if self._session.latest else None

    def on_fit_start(self, trainer: Any, module: Any) -> None:
        if metrics.VARIABLE in os.environ:
            self._listen_in(trainer)
        if not self._session.active:
            return
        self._session.require_unused("fit()")
        if self.latest and str(trainer.ckpt_path) != self.latest:
            raise RuntimeError(f"{self.latest} would be ignored. Call fit(..., ckpt_path=checkpointer.latest).")
        self._session.ranks = _torch.current_ranks()
        trainer.should_stop |= self._session.stopped_early(_limits(trainer))  # Lightning does not save it
        loop = trainer.fit_loop
        load_states = loop._load_combined_loader_states

        def before_opening() -> None:  # no public hook falls between making the loader and opening it
            del loop._load_combined_loader_states
            load_states()
            self._opened = _torch.random_state(_loaders(trainer))

        loop._load_combined_loader_states = before_opening

    def on_train_start(self, trainer: Any, module: Any) -> None:
        session, self._skipped = self._session, False
        if session.active:
            if len(set(map(_torch.is_stateful, _loaders(trainer)))) > 1:
                raise ValueError(
                    "Only some of the training loaders have a state_dict, so they would not resume at the same batch. "
                    "Make them all DataLoader, or all StatefulDataLoader."
                )
            total = trainer.estimated_stepping_batches
            session.start(int(total) if 0 < total < math.inf else None)
            # Lightning's own handler would exit 0, unsaved, on a SIGTERM that came during its sanity check.
            session.signalled |= trainer.received_sigterm
            trainer._signal_connector.received_sigterm = False
            if session.latest:
                self._reopen(trainer)

    def on_train_epoch_start(self, trainer: Any, module: Any) -> None:
        if self._session.active:
            now = _torch.random_state(_loaders(trainer))
            self._opened, self._first_read = (now, {}) if trainer.current_epoch else (self._opened, now)

    def on_train_batch_end(self, trainer: Any, module: Any, *_: Any) -> None:
        loop = trainer.fit_loop
        if not self._session.active or loop._should_accumulate() or trainer.global_step == trainer.max_steps:
            return
        # Resuming from here would skip the validation or epoch's end that comes next, so wait one batch.
        unfinished = trainer.is_last_batch or loop.epoch_loop._should_check_val_fx(loop._data_fetcher)
        unfinished, ending = self._session.ranks.any([unfinished, trainer.should_stop and loop._can_stop_early])
        self._deferred = unfinished and not self._deferred
        if not self._deferred and not ending:
            self._session.after_step(trainer.global_step, lambda folder: self._write(trainer, folder))

    def on_train_end(self, trainer: Any, module: Any) -> None:
        early = {"stopped_early": _limits(trainer)} if trainer.should_stop else {}
        self._session.finish(trainer.global_step, lambda folder: {**self._write(trainer, folder), **early})

    def on_fit_end(self, trainer: Any, module: Any) -> None:
        if self._skipped:  # with nothing left to train, on_train_start and on_train_end never come
            self._session.start(trainer.global_step)
            self._session.finish(trainer.global_step, None)

    def _listen_in(self, trainer: Any) -> None:
        """On what Lightning gives its loggers. A logger of ours would change where it puts its files."""
        to_loggers = trainer._logger_connector.log_metrics

        def log_metrics(logged: Any, *args: Any, **kwargs: Any) -> None:
            self._session.log(logged, trainer.global_step)
            to_loggers(logged, *args, **kwargs)

        trainer._logger_connector.log_metrics = log_metrics

    def _write(self, trainer: Any, folder: Path) -> dict[str, Any]:
        if self._session.stopping and trainer._logger_connector.should_update_logs:  # it exits before Lightning logs
            self._session.log(trainer._logger_connector.metrics["log"], trainer.global_step)
        random = _torch.random_state(_loaders(trainer))
        trainer.save_checkpoint(folder / FILE, weights_only=False)
        return {"random": random, "opened": self._opened, "first_read": self._first_read}

    def _reopen(self, trainer: Any) -> None:
        """Open the interrupted epoch as it was opened then, and skip the batches that were used."""
        metadata, loaders = self._session.metadata(), _loaders(trainer)
        fetcher, progress = trainer.fit_loop._data_fetcher, trainer.fit_loop.epoch_loop.batch_progress
        if not metadata:
            return
        self._opened, self._first_read = metadata["opened"], metadata["first_read"]
        if not progress.is_last_batch and not all(map(_torch.is_stateful, loaders)):
            for loader in loaders:
                _torch.set_epoch(loader, trainer.current_epoch)
                if not trainer.current_epoch and getattr(loader, "persistent_workers", False):
                    loader._iterator = None  # starting workers draws a seed, in the first epoch only
            _torch.set_random_state(self._opened, loaders)
            iter(fetcher)
            if self._first_read:
                _torch.set_random_state(self._first_read, loaders)
            for _ in range(progress.current.ready):
                next(fetcher)
            fetcher.fetched -= progress.current.ready  # Lightning adds them back
        _torch.set_random_state(metadata["random"], loaders)


def _limits(trainer: Any) -> list[int]:
    return [trainer.max_epochs, trainer.max_steps]


def _loaders(trainer: Any) -> list[Any]:
    return trainer.fit_loop._combined_loader.flattened
