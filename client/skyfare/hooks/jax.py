"""Checkpoints for JAX, through Orbax."""

from __future__ import annotations

import os
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import jax
import numpy as np
import orbax.checkpoint as ocp
from jax.experimental import multihost_utils

from skyfare.hooks._session import Session, Team, host_random, set_host_random

__all__ = ["Checkpointer"]


class Checkpointer:
    """Saves one tree. Put in it all that changes: parameters, optimizer state, the random key, the place in the data.

    checkpointer = Checkpointer()
    state = checkpointer.restore(state)
    for step in checkpointer.steps(1000, lambda: state):
        state = train_step(state)
    """

    def __init__(
        self,
        *,
        directory: str | os.PathLike[str] | None = None,
        every_seconds: float | None = None,
        every_steps: int | None = None,
    ) -> None:
        self._session = Session(directory, every_seconds, every_steps)
        self._restored = False
        if self._session.active and jax.process_count() > 1:
            self._session.team = Team(jax.process_index(), jax.process_count(), True, _any_process)

    def restore(self, state: Any) -> Any:
        """The saved tree, laid out on the devices as `state` is; on the first attempt, `state` itself."""
        self._restored = True
        if not self._session.latest:
            return state
        with _orbax() as orbax:
            saved = orbax.restore(self._session.latest / "state", args=ocp.args.PyTreeRestore(_blank(state)))
        return jax.tree.map(_like, state, saved)

    def steps(self, total: int, state: Callable[[], Any]) -> Iterator[int]:
        """`range(total)`, less the steps already done. `state` returns the tree as it is between steps."""
        if self._session.active and not self._restored:
            raise RuntimeError(
                "Call state = checkpointer.restore(state) before steps(), or a move would lose the state."
            )
        if note := self._session.note():
            set_host_random(note["random"])

        def write(folder: Path) -> dict[str, Any]:
            # Orbax's own multi-host save needs a disk that all hosts share, so the first host writes for all.
            tree = jax.tree.map(_on_first_host, state())
            if jax.process_index() == 0:
                with _orbax() as orbax:
                    orbax.save(folder / "state", args=ocp.args.PyTreeSave(tree))
            return {"random": host_random()}

        return self._session.steps(total, write)


def _orbax() -> Any:
    me = jax.process_index()
    alone = ocp.options.MultiprocessingOptions(
        primary_host=me, active_processes={me}, barrier_sync_key_prefix=f"host{me}"
    )
    return ocp.Checkpointer(ocp.PyTreeCheckpointHandler(multiprocessing_options=alone), multiprocessing_options=alone)


def _any_process(flags: list[bool]) -> list[bool]:
    return multihost_utils.process_allgather(np.array(flags)).any(axis=0).tolist()


def _is_key(leaf: Any) -> bool:
    return isinstance(leaf, jax.Array) and jax.dtypes.issubdtype(leaf.dtype, jax.dtypes.prng_key)


def _on_first_host(leaf: Any) -> Any:
    leaf = jax.random.key_data(leaf) if _is_key(leaf) else leaf
    if isinstance(leaf, jax.Array) and not leaf.is_fully_addressable:
        leaf = multihost_utils.process_allgather(leaf, tiled=True)
    return np.asarray(leaf) if jax.process_index() == 0 else None


def _blank(state: Any) -> Any:
    return jax.tree.map(lambda _: np.empty(0), state)


def _like(leaf: Any, saved: Any) -> Any:
    if _is_key(leaf):
        return jax.random.wrap_key_data(_like(jax.random.key_data(leaf), saved), impl=jax.random.key_impl(leaf))
    saved = np.asarray(saved)
    if np.shape(leaf) != saved.shape:
        raise ValueError(f"The checkpoint has an array of shape {saved.shape} where the state has {np.shape(leaf)}.")
    if isinstance(leaf, jax.Array):
        if not leaf.committed:  # free to follow the other arguments, as the original was
            return jax.numpy.asarray(saved)
        return jax.make_array_from_callback(saved.shape, leaf.sharding, lambda index: saved[index])
    return saved if isinstance(leaf, np.ndarray) else saved.item()
