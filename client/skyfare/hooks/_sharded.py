"""Several ranks through torch.distributed.checkpoint: each writes its own shards, and any number can read them."""

from __future__ import annotations

import functools
from pathlib import Path
from typing import Any

import torch
import torch.distributed.checkpoint as dcp
from torch.distributed.checkpoint import state_dict as states

# DDP's buffers (batch statistics) differ between ranks until the next step copies rank 0's, so rank 0's must be kept.
_PLANNER = functools.partial(dcp.DefaultSavePlanner, dedup_save_to_lowest_rank=True)


def save(objects: dict[str, Any], folder: Path) -> None:
    try:
        dcp.save(_sharded(objects), checkpoint_id=folder, planner=_PLANNER())
    except dcp.CheckpointException as error:  # raised on every rank, and not an Exception
        raise next(iter(error.failures.values()))[0] from None
    if torch.distributed.get_rank() == 0:
        # Apart from the shards, because loading those fills in only the keys that a fresh object already has.
        torch.save({name: item.state_dict() for name, item in _plain(objects).items()}, folder / "objects.pt")


def load(objects: dict[str, Any], folder: Path) -> None:
    state = _sharded(objects)
    # Parameters that never had a gradient have no optimizer state, which a fresh optimizer makes up for them.
    saved = dcp.FileSystemReader(folder).read_metadata().state_dict_metadata
    for name, item in objects.items():
        if isinstance(item, torch.optim.Optimizer):
            for key, slots in list(state[name]["state"].items()):
                if not any(f"{name}.state.{key}.{slot}" in saved for slot in slots):
                    state[name]["state"][key] = {}
    dcp.load(state, checkpoint_id=folder)
    for name, item in objects.items():
        if isinstance(item, torch.nn.Module):
            states.set_model_state_dict(item, state[name])
        elif isinstance(item, torch.optim.Optimizer):
            states.set_optimizer_state_dict(_model_of(name, objects), item, state[name])
    rest = torch.load(folder / "objects.pt", map_location="cpu", weights_only=False)
    for name, item in _plain(objects).items():
        item.load_state_dict(rest[name])


def _sharded(objects: dict[str, Any]) -> dict[str, Any]:
    state = {}
    for name, item in objects.items():
        if isinstance(item, torch.nn.Module):
            state[name] = states.get_model_state_dict(item)
        elif isinstance(item, torch.optim.Optimizer):
            state[name] = states.get_optimizer_state_dict(_model_of(name, objects), item)
    return state


def _plain(objects: dict[str, Any]) -> dict[str, Any]:
    kinds = (torch.nn.Module, torch.optim.Optimizer)
    return {name: item for name, item in objects.items() if not isinstance(item, kinds)}


def _model_of(name: str, objects: dict[str, Any]) -> Any:
    wanted = {id(parameter) for group in objects[name].param_groups for parameter in group["params"]}
    for item in objects.values():
        if isinstance(item, torch.nn.Module) and wanted <= {id(parameter) for parameter in item.parameters()}:
            return item
    raise ValueError(f"No one module holds all of {name}'s parameters. Pass one that does, such as a ModuleDict.")
