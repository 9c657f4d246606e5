"""Checkpoints for the Hugging Face Trainer. It writes them as usual; they count only once every rank has finished."""

from __future__ import annotations

import os
import shutil
import time
from pathlib import Path
from typing import Any

from transformers import TrainerCallback

from skyfare.hooks import _folder, _torch
from skyfare.hooks._session import Session

__all__ = ["Checkpointer"]


class Checkpointer(TrainerCallback):
    """A callback.

    checkpointer = Checkpointer()
    Trainer(..., callbacks=[checkpointer]).train(resume_from_checkpoint=checkpointer.latest)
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
        self._asked_at: float | None = None
        self._only_ours = False
        self._final_buffers: list[tuple[Any, Any]] | None = None

    @property
    def latest(self) -> str | None:
        """For `resume_from_checkpoint`: the checkpoint to go on from, or None on the first attempt."""
        folder = self._session.latest
        if folder and (folder / "best").exists():  # where load_best_model_at_end will look for it
            _folder.link_tree(folder / "best", Path(self._session.metadata(rank=0)["best"]))
        return str(folder) if folder else None

    def on_init_end(self, args: Any, state: Any, control: Any, **_: Any) -> None:
        if self._session.active:
            args.restore_callback_states_from_checkpoint = True  # or early stopping would forget its count

    def on_train_begin(self, args: Any, state: Any, control: Any, model: Any = None, **_: Any) -> None:
        session = self._session
        if not session.active:
            return
        session.require_unused("train()")
        if args.save_only_model:
            raise ValueError("save_only_model leaves out the optimizer, so the run could not resume. Turn it off.")
        if session.latest and state.global_step != session.saved_step:
            raise RuntimeError(
                f"{session.latest} would be ignored. Call train(resume_from_checkpoint=checkpointer.latest)."
            )
        session.ranks = _torch.current_ranks()
        session.start(state.max_steps)
        # The Trainer overwrites files in place, and an earlier training may link to them.
        if session.ranks.first_on_node:
            _folder.unshare(Path(args.output_dir).glob("checkpoint-*/*"))
        # Resumed after its last step, the Trainer takes one more. The hooks below make that step change nothing.
        done = state.global_step >= state.max_steps or session.stopped_early(state.max_steps)
        self._final_buffers = [(buffer, buffer.clone()) for buffer in model.buffers()] if done else None

    def on_pre_optimizer_step(self, args: Any, state: Any, control: Any, model: Any = None, **_: Any) -> None:
        if self._final_buffers is not None:
            model.zero_grad(set_to_none=True)
            for buffer, final in self._final_buffers:
                buffer.copy_(final)

    def on_step_end(self, args: Any, state: Any, control: Any, **_: Any) -> None:
        if self._final_buffers is not None:
            state.global_step -= 1
            _stop_quietly(control)
        elif state.epoch % 1 and not control.should_training_stop:  # otherwise on_epoch_end is next
            self._ask(args, state, control)

    def on_epoch_end(self, args: Any, state: Any, control: Any, **_: Any) -> None:
        if self._final_buffers is not None:
            _stop_quietly(control)
        else:
            self._ask(args, state, control)

    def on_log(self, args: Any, state: Any, control: Any, logs: Any = None, **_: Any) -> None:
        if self._final_buffers is None:  # a training with nothing left to do would report a loss of nearly zero
            self._session.log(logs, state.global_step)

    def on_save(self, args: Any, state: Any, control: Any, **_: Any) -> None:
        session, written = self._session, _trainers_folder(args, state)
        if self._asked_at is None:
            # Early stopping decides after our turn to ask, so the Trainer's own save is the last one.
            if not (session.active and control.should_training_stop and state.global_step != session.saved_step):
                return
            session.step, self._only_ours = state.global_step, False
        early = control.should_training_stop and state.global_step < state.max_steps

        def write(folder: Path) -> dict[str, Any]:
            best = state.best_model_checkpoint
            if session.ranks.first_on_node:
                _folder.link_tree(written, folder)
                if best and os.path.isdir(best):
                    _folder.link_tree(Path(best), folder / "best")
            return {"best": best, "stopped_early": state.max_steps if early else None}

        session.ranks.any([False])  # the Trainer does not wait for the other ranks' files
        session.save(write, began=self._asked_at)
        self._asked_at = None
        # Under a limit ours may have displaced one of the user's, so it stays.
        unwanted = self._only_ours and not args.save_total_limit and str(written) != state.best_model_checkpoint
        if unwanted and session.ranks.first_on_node:
            shutil.rmtree(written, ignore_errors=True)
        if not control.should_training_stop:
            session.exit_if_stopping()

    def on_train_end(self, args: Any, state: Any, control: Any, **_: Any) -> None:
        self._final_buffers = None
        self._session.finish(state.global_step, None)

    def _ask(self, args: Any, state: Any, control: Any) -> None:
        session = self._session
        if control.should_training_stop:
            session.step = state.global_step
            wanted = session.active and session.step != session.saved_step
        else:
            wanted = session.due(state.global_step)
        if wanted or self._asked_at is not None:  # save_strategy="best" can overrule a request, so it is repeated
            self._only_ours = not control.should_save and not _trainers_folder(args, state).exists()
            session.ranks.any([False])  # before another rank makes that folder
            self._asked_at = time.monotonic()
            control.should_save = True


def _stop_quietly(control: Any) -> None:
    control.should_save = control.should_log = control.should_evaluate = False
    control.should_training_stop = True


def _trainers_folder(args: Any, state: Any) -> Path:
    return Path(args.output_dir) / f"checkpoint-{state.global_step}"
