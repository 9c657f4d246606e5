"""Checkpoints for a plain PyTorch loop, alone or under torchrun with DDP or FSDP."""

from __future__ import annotations

import contextlib
import itertools
import os
from collections.abc import Iterable, Iterator, Sized
from pathlib import Path
from typing import Any

import torch

from skyfare.hooks import _torch
from skyfare.hooks._session import Session

__all__ = ["Checkpointer"]


class Checkpointer:
    """Saves and restores the objects that it is given: anything with `state_dict` and `load_state_dict`.

    checkpointer = Checkpointer(model=model, optimizer=optimizer, scheduler=scheduler)
    for step, batch in checkpointer.batches(loader, epochs=10):
        ...
    """

    def __init__(
        self,
        *,
        directory: str | os.PathLike[str] | None = None,
        every_seconds: float | None = None,
        every_steps: int | None = None,
        **objects: Any,
    ) -> None:
        for name, item in objects.items():
            if not _torch.keeps_its_place(item):
                raise TypeError(
                    f"{name} cannot be saved: a {type(item).__name__} has no state_dict and load_state_dict."
                )
        self.epoch = 0
        self._objects = objects
        self._loaders: list[Any] = []
        self._batch = 0
        self._epoch_random: dict[str, Any] = {}
        self._session = session = Session(directory, every_seconds, every_steps)
        if session.active:
            session.team = _torch.team()
        self._note = session.note()
        if session.latest:
            self._restore(session.latest)

    def steps(self, total: int) -> Iterator[int]:
        """`range(total)`, less the steps already done."""
        if self._note:
            _torch.set_random_state(self._note["random"])
        return self._session.steps(total, self._write)

    def batches(
        self, loader: Iterable[Any], *, epochs: int | None = None, steps: int | None = None, accumulate: int = 1
    ) -> Iterator[tuple[int, Any]]:
        """Numbered batches, until `epochs` or `steps` run out. Saves fall only on multiples of `accumulate`."""
        if epochs is None and steps is None:
            raise ValueError("Say how long to train: batches(loader, epochs=N) or batches(loader, steps=N).")
        if accumulate < 1:
            raise ValueError(f"accumulate must be 1 or more, not {accumulate!r}.")
        session, step = self._session, self._session.step
        self._loaders = [loader]
        totals = [steps]
        with contextlib.suppress(TypeError):  # a loader over a stream has no length
            totals.append(epochs * len(loader) if epochs and isinstance(loader, Sized) else None)
        session.start(min((total for total in totals if total is not None), default=None))
        with contextlib.closing(session):
            if session.total_steps is None or step < session.total_steps:
                for batch in self._remaining(loader, epochs):
                    yield step, batch
                    step += 1
                    if step == session.total_steps:
                        break
                    if step % accumulate == 0:
                        session.after_step(step, self._write)
            session.finish(step, self._write)

    def _remaining(self, loader: Any, epochs: int | None) -> Iterator[Any]:
        batches = self._reopen(loader) if self._session.latest else None
        while epochs is None or self.epoch < epochs:
            if batches is None:
                _torch.set_epoch(loader, self.epoch)
                self._batch, self._epoch_random = 0, _torch.random_state(self._loaders)
                batches = iter(loader)
            for batch in batches:
                self._batch += 1
                yield batch
            if not self._batch:
                raise ValueError(f"The loader gave no batch in epoch {self.epoch}. Pass one that can start again.")
            self.epoch, batches = self.epoch + 1, None

    def _reopen(self, loader: Any) -> Iterator[Any]:
        """Open the interrupted epoch as it was opened then, and pass over what was used."""
        session = self._session
        note = self._note or session.note(rank=0)
        self.epoch, self._batch, self._epoch_random = note["epoch"], note["batch"], note["epoch_random"]
        _torch.set_epoch(loader, self.epoch)
        place = Path(session.latest or "") / f"loader-{session.team.rank}.pt"
        seeks = _torch.keeps_its_place(loader) and place.exists()
        if seeks:
            loader.load_state_dict(torch.load(place, weights_only=False))
        elif self.epoch and getattr(loader, "persistent_workers", False):
            iter(loader)  # starting workers draws a seed, which later epochs do not
        if self._epoch_random:
            _torch.set_random_state(self._epoch_random, self._loaders)
        batches = iter(loader)
        for _ in itertools.islice(batches, 0 if seeks else self._batch):
            pass
        if self._note:
            _torch.set_random_state(self._note["random"], self._loaders)
        return batches

    def _write(self, folder: Path) -> dict[str, Any]:
        note = {"random": _torch.random_state(self._loaders), "epoch_random": self._epoch_random}
        if self._session.team.size == 1:
            torch.save({name: item.state_dict() for name, item in self._objects.items()}, folder / "state.pt")
        else:
            from skyfare.hooks import _sharded

            _sharded.save(self._objects, folder)
        for loader in filter(_torch.keeps_its_place, self._loaders):
            torch.save(loader.state_dict(), folder / f"loader-{self._session.team.rank}.pt")
        return {**note, "epoch": self.epoch, "batch": self._batch}

    def _restore(self, folder: Path) -> None:
        if (folder / "state.pt").exists():
            # The job wrote this file itself, and schedules hold objects that the strict loader refuses.
            state = torch.load(folder / "state.pt", map_location="cpu", weights_only=False)
            if missing := sorted(self._objects.keys() - state.keys()):
                raise KeyError(
                    f"{folder} holds {sorted(state)} and not {missing}. Keep the names that it was saved with."
                )
            for name, item in self._objects.items():
                item.load_state_dict(state[name])
        else:
            from skyfare.hooks import _sharded

            _sharded.load(self._objects, folder)
