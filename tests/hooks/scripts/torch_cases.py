import functools
import logging
import os
import random
import tempfile
import warnings

import lightning
import numpy as np
import torch
import transformers
from torch import nn
from torch.utils.data import DataLoader, Dataset, IterableDataset

from skyfare.hooks import huggingface, pytorch
from skyfare.hooks import lightning as lightning_hook

warnings.simplefilter("ignore")
logging.disable(logging.WARNING)


class Points(Dataset):
    def __init__(self, noisy=True):
        self.x, self.noisy = torch.arange(64.0).reshape(16, 4).sin(), noisy

    def __len__(self):
        return 16

    def __getitem__(self, index):
        noise = torch.rand(4) + random.random() + np.random.rand() if self.noisy else 0
        return {"x": self.x[index] + noise}


class Stream(IterableDataset):
    def __iter__(self):
        return ({"x": x} for x in Points().x)


class Seeking:
    """Keeps its own place, as torchdata's StatefulDataLoader does."""

    place = 0

    def __iter__(self):
        while self.place < 4:
            self.place += 1
            yield {"x": Points().x[self.place * 4 - 4 : self.place * 4]}
        self.place = 0

    def state_dict(self):
        return {"place": self.place}

    def load_state_dict(self, state):
        self.place = state["place"]


LOADERS = {
    "shuffled": lambda: DataLoader(Points(), 4, shuffle=True),
    "workers": lambda: DataLoader(Points(), 4, shuffle=True, num_workers=1),
    "kept workers": lambda: DataLoader(Points(False), 4, shuffle=True, num_workers=1, persistent_workers=True),
    "own generator": lambda: DataLoader(Points(), 4, shuffle=True, generator=torch.Generator().manual_seed(1)),
    "stream": lambda: DataLoader(Stream(), 4),
    "seeking": Seeking,
}


class Net(nn.Module):
    def __init__(self):
        super().__init__()
        self.layers = nn.Sequential(nn.Linear(4, 8), nn.BatchNorm1d(8), nn.Dropout(0.3), nn.Linear(8, 1))

    def forward(self, x, return_loss=True):
        return {"loss": self.layers(x).square().mean()}


def fresh():
    transformers.set_seed(0)
    return Net()


def weights(net):
    return b"".join(tensor.numpy().tobytes() for tensor in net.state_dict().values())


def plain(loader, accumulate, directory, on_step):
    net = fresh()
    optimizer = torch.optim.Adam(net.parameters())
    schedule = torch.optim.lr_scheduler.StepLR(optimizer, 2, 0.5)
    hook = pytorch.Checkpointer(directory=directory, model=net, optimizer=optimizer, schedule=schedule)
    for step, batch in hook.batches(loader(), epochs=3, accumulate=accumulate):
        net(**batch)["loss"].backward()
        if (step + 1) % accumulate == 0:
            optimizer.step()
            optimizer.zero_grad()
            schedule.step()
            on_step(step)
    return weights(net)


class Module(lightning.LightningModule):
    def __init__(self, on_step):
        super().__init__()
        self.net, self.on_step = fresh(), on_step

    def training_step(self, batch):
        return self.net(**batch)["loss"]

    def on_before_optimizer_step(self, optimizer):
        self.on_step(self.global_step)

    def validation_step(self, batch):
        self.log("loss", self.net(**batch)["loss"])

    def configure_optimizers(self):
        optimizer = torch.optim.Adam(self.parameters())
        return [optimizer], [torch.optim.lr_scheduler.StepLR(optimizer, 1, 0.5)]


def with_lightning(loader, options, directory, on_step):
    module, hook = Module(on_step), lightning_hook.Checkpointer(directory=directory)
    quiet = dict.fromkeys(["logger", "enable_checkpointing", "enable_progress_bar", "enable_model_summary"], False)
    trainer = lightning.Trainer(callbacks=[hook], accelerator="cpu", **quiet, **options)
    trainer.fit(module, loader(), LOADERS["shuffled"](), ckpt_path=hook.latest)
    return weights(module.net)


def with_trainer(options, directory, on_step):
    class Watch(transformers.TrainerCallback):
        def on_optimizer_step(self, args, state, control, **_):
            on_step(state.global_step)

    with tempfile.TemporaryDirectory() as node:  # output_dir is lost with each node
        os.chdir(node)
        net, hook = fresh(), huggingface.Checkpointer(directory=directory)
        args = transformers.TrainingArguments(
            "out", per_device_train_batch_size=4, use_cpu=True, disable_tqdm=True, learning_rate=0.5, **options
        )
        data = {"train_dataset": Points(False), "eval_dataset": Points(False)}
        trainer = transformers.Trainer(net, args, **data, callbacks=[Watch(), hook])
        trainer.remove_callback(transformers.PrinterCallback)
        trainer.train(resume_from_checkpoint=hook.latest)
        os.chdir("/")
    return weights(net)


BEST = {"eval_strategy": "epoch", "save_strategy": "epoch", "load_best_model_at_end": True, "greater_is_better": True}
CASES = {
    **{f"plain, {name}": functools.partial(plain, loader, 1) for name, loader in LOADERS.items()},
    "plain, accumulating": functools.partial(plain, LOADERS["shuffled"], 3),
    **{
        f"lightning, {name}": functools.partial(with_lightning, loader, {"max_epochs": 3})
        for name, loader in LOADERS.items()
        if name != "seeking"
    },
    "lightning, validating mid-epoch": functools.partial(
        with_lightning, LOADERS["shuffled"], {"max_steps": 11, "val_check_interval": 2}
    ),
    "lightning, accumulating": functools.partial(
        with_lightning, LOADERS["shuffled"], {"max_epochs": 3, "accumulate_grad_batches": 2}
    ),
    "trainer, steps": functools.partial(with_trainer, {"max_steps": 10, "save_strategy": "no"}),
    "trainer, accumulating": functools.partial(with_trainer, {"num_train_epochs": 3, "gradient_accumulation_steps": 2}),
    "trainer, best model": functools.partial(with_trainer, {"num_train_epochs": 3, **BEST}),
}
