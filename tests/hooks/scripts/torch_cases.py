import functools
import itertools
import logging
import os
import random
import tempfile
import warnings

import lightning
import numpy as np
import torch
import tqdm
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


def by_epoch(loader, directory, on_step, *, patience=9, accumulate=1, limit=None, wrap=iter):
    net, loader = fresh(), loader()
    optimizer = torch.optim.Adam(net.parameters())
    warm_up = torch.optim.lr_scheduler.ExponentialLR(optimizer, 1.5)
    plateau = torch.optim.lr_scheduler.ReduceLROnPlateau(optimizer, "max", patience=0)
    seen, losses = {"worse": 0}, []
    objects = {"model": net, "optimizer": optimizer, "warm_up": warm_up, "plateau": plateau}
    hook = pytorch.Checkpointer(directory=directory, **objects, seen=seen, losses=losses)
    net.layers[0].load_state_dict(fresh().layers[0].state_dict())  # pretrained weights, loaded after the restore
    assert hook.epoch == len(losses)
    for epoch in wrap(hook.epochs(4)):
        net.train()
        warm_up.step()
        seen["total"], scale = 0.0, torch.rand(1)
        for step, batch in hook.batches(loader(epoch) if callable(loader) else loader):
            loss = net(batch["x"] * scale)["loss"]
            loss.backward()
            seen["total"] += loss.item()
            if (step + 1) % accumulate == 0:
                optimizer.step()
                optimizer.zero_grad()
                on_step(step)
            if limit and (step + 1) % limit == 0:
                break
        net.eval()
        losses.append([seen["total"], loss.item(), *(net(**each)["loss"].item() for each in LOADERS["shuffled"]())])
        plateau.step(-epoch)
        seen["worse"] += 1
        if seen["worse"] > patience:
            break
    return weights(net), losses, torch.rand(1).item()


def own_loader(directory, on_step):
    net = fresh()
    optimizer = torch.optim.Adam(net.parameters())
    for epoch in pytorch.Checkpointer(directory=directory, model=net, optimizer=optimizer).epochs(4):
        for batch in LOADERS["shuffled"]():
            optimizer.zero_grad()
            net(**batch)["loss"].backward()
            optimizer.step()
        on_step(epoch)
    return weights(net)


def two_trainings(directory, on_step):
    net, scale = fresh(), nn.Parameter(torch.ones(1))
    for name in (None, "finetune"):
        optimizer = torch.optim.Adam([*net.parameters(), scale])
        hook = pytorch.Checkpointer(name=name, directory=directory, model=net, optimizer=optimizer, loose=[scale])
        for step in hook.steps(6):
            net(torch.rand(4, 4) * scale)["loss"].backward()
            if step % 2:
                optimizer.step()
                optimizer.zero_grad()
                on_step((name, step))
    return weights(net), scale.item()


def misuse(loop, right_form, leave_out=(), **extra):
    def train(directory):
        net = fresh()
        optimizer = torch.optim.Adam(net.parameters())
        objects = {"model": net, "optimizer": optimizer, **extra}
        if "optimizer" not in leave_out:
            objects["schedule"] = torch.optim.lr_scheduler.StepLR(optimizer, 1)
        kept = {name: item for name, item in objects.items() if name not in leave_out}
        for _ in loop(pytorch.Checkpointer(directory=directory, **kept), LOADERS["shuffled"]()):
            net(torch.rand(4, 4))["loss"].backward()
            optimizer.step()

    return train, right_form


def counted_break(hook, loader):
    for _ in hook.epochs(2):
        for index, _ in enumerate(hook.batches(loader)):
            yield
            if index == 1:
                break


def second_checkpointer(directory):
    list(pytorch.Checkpointer(directory=directory, model=Net()).steps(2))
    list(pytorch.Checkpointer(directory=directory, model=Net()).steps(2))


class Module(lightning.LightningModule):
    def __init__(self, on_step):
        super().__init__()
        self.net, self.on_step = fresh(), on_step

    def training_step(self, batch):
        loss = sum(self.net(**each)["loss"] for each in (batch if isinstance(batch, list) else [batch]))
        self.log("training", loss, batch_size=1)
        return loss

    def on_before_optimizer_step(self, optimizer):
        self.on_step(self.global_step)

    def validation_step(self, batch):
        self.log("loss", self.net(**batch)["loss"])
        self.log("rising", float(self.current_epoch))

    def configure_optimizers(self):
        optimizer = torch.optim.Adam(self.parameters())
        return [optimizer], [torch.optim.lr_scheduler.StepLR(optimizer, 1, 0.5)]


def with_lightning(loader, options, directory, on_step, others=list, fits=1, tune=False):
    module, hook = Module(id if tune else on_step), lightning_hook.Checkpointer(directory=directory)
    quiet = dict.fromkeys(["logger", "enable_checkpointing", "enable_progress_bar", "enable_model_summary"], False)
    for _ in range(fits):
        trainer = lightning.Trainer(
            callbacks=[hook, *others()], accelerator="cpu", log_every_n_steps=1, **quiet, **options
        )
        if tune:
            module.lr = 0.1
            lightning.pytorch.tuner.Tuner(trainer).lr_find(module, loader(), num_training=3, update_attr=False)
            module.on_step = on_step
        trainer.fit(module, loader(), LOADERS["shuffled"](), ckpt_path=hook.latest)
    return weights(module.net)


def with_trainer(options, directory, on_step, others=list, fits=1):
    class Watch(transformers.TrainerCallback):
        def on_optimizer_step(self, args, state, control, **_):
            on_step(state.global_step)

    with tempfile.TemporaryDirectory() as node:  # output_dir is lost with each node
        os.chdir(node)
        net, hook = fresh(), huggingface.Checkpointer(directory=directory)
        args = transformers.TrainingArguments(
            "out",
            per_device_train_batch_size=4,
            use_cpu=True,
            disable_tqdm=True,
            learning_rate=0.5,
            logging_steps=1,
            **options,
        )
        data = {"train_dataset": Points(False), "eval_dataset": Points(False)}
        trainer = transformers.Trainer(net, args, **data, callbacks=[Watch(), hook, *others()])
        trainer.remove_callback(transformers.PrinterCallback)
        try:
            for _ in range(fits):
                trainer.train(resume_from_checkpoint=hook.latest)
        finally:
            os.chdir("/")
    return weights(net)


BEST = {"eval_strategy": "epoch", "save_strategy": "epoch", "load_best_model_at_end": True, "greater_is_better": True}
EVERY_THIRD = {"eval_steps": 3, "save_steps": 3}
quiet_bar = functools.partial(tqdm.tqdm, disable=True)


def seeded_loader(epoch):
    return DataLoader(Points(), 4, shuffle=True, generator=torch.Generator().manual_seed(epoch))


def logged_by(case):
    return {"lightning": ["training", "loss"], "trainer": ["loss", "learning_rate"]}.get(case.split(",")[0], [])


CASES = {
    **{f"plain, {name}": functools.partial(plain, loader, 1) for name, loader in LOADERS.items()},
    **{f"epochs, {name}": functools.partial(by_epoch, loader) for name, loader in LOADERS.items()},
    "epochs, stopping early": functools.partial(by_epoch, LOADERS["shuffled"], patience=2),
    "epochs, stopping early in tqdm": functools.partial(
        by_epoch, lambda: quiet_bar(LOADERS["own generator"]()), patience=1, wrap=quiet_bar
    ),
    "epochs, accumulating unannounced": functools.partial(by_epoch, LOADERS["shuffled"], accumulate=3),
    "epochs, cut short": functools.partial(by_epoch, LOADERS["shuffled"], limit=3),
    "epochs, a loader for each": functools.partial(by_epoch, lambda: seeded_loader),
    "epochs, two loaders": functools.partial(
        by_epoch, lambda: lambda _: itertools.chain(LOADERS["shuffled"](), LOADERS["stream"]())
    ),
    "epochs, its own loader": own_loader,
    "plain, two trainings": two_trainings,
    "lightning, stopping early": functools.partial(
        with_lightning,
        LOADERS["shuffled"],
        {"max_epochs": 9},
        others=lambda: [lightning.pytorch.callbacks.EarlyStopping("rising", patience=2)],
    ),
    "lightning, two loaders": functools.partial(
        with_lightning, lambda: [LOADERS["shuffled"](), LOADERS["own generator"]()], {"max_epochs": 2}
    ),
    "lightning, after the tuner": functools.partial(with_lightning, LOADERS["shuffled"], {"max_epochs": 2}, tune=True),
    "lightning, reloading": functools.partial(
        with_lightning, LOADERS["shuffled"], {"max_epochs": 3, "reload_dataloaders_every_n_epochs": 1}
    ),
    **{
        f"trainer, stopping early by {strategy}": functools.partial(
            with_trainer,
            {"num_train_epochs": 9, **BEST, "eval_strategy": strategy, "save_strategy": strategy, **EVERY_THIRD},
            others=lambda: [transformers.EarlyStoppingCallback(2, 1e9)],
        )
        for strategy in ("epoch", "steps")
    },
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
EPOCHS, NAME, ALL = "for epoch in checkpointer.epochs(10):", 'Checkpointer(name="finetune")', "schedule=schedule"
MISUSES = {
    "batches in range": misuse(lambda h, data: (b for _ in range(3) for b in h.batches(data, epochs=1)), EPOCHS),
    "endless batches": misuse(lambda h, data: h.batches(data), EPOCHS),
    "steps in range": misuse(lambda h, data: (s for _ in range(2) for s in h.steps(2)), NAME),
    "steps in epochs": misuse(lambda h, data: (s for _ in h.epochs(2) for s in h.steps(2)), EPOCHS),
    "epochs in epochs": misuse(lambda h, data: (e for _ in h.epochs(2) for e in h.epochs(2)), EPOCHS),
    "batches in batches": misuse(lambda h, data: (h.batches(data, steps=1) for _ in h.batches(data, steps=2)), EPOCHS),
    "batches twice": misuse(
        lambda h, data: (b for _ in h.epochs(2) for _ in "ab" for b in h.batches(data)), "itertools.chain("
    ),
    "steps of an epoch": misuse(lambda h, data: (h.batches(data, steps=2) for _ in h.epochs(2)), "itertools.islice("),
    "zip outside": misuse(lambda h, data: zip(h.batches(data, epochs=1), data, strict=True), "batches(zip("),
    "islice outside": misuse(lambda h, data: itertools.islice(h.batches(data, epochs=1), 2), "itertools.islice("),
    "counted break": misuse(counted_break, "itertools.islice("),
    "a used-up loader": misuse(lambda h, data: h.batches(iter(data), epochs=2), "can start again"),
    **{f"no {name}": misuse(lambda h, _: h.steps(3), ALL, [name]) for name in ("model", "optimizer", "schedule")},
    "nothing at all": misuse(lambda h, _: h.steps(3), ALL, ["model", "optimizer"]),
    "a number": misuse(None, "best=vars(best)", best=1.0),
    "a list of modules": misuse(None, "a name of its own", heads=[Net()]),
    "a second checkpointer": (second_checkpointer, NAME),
    "lightning, a second fit": (lambda at: with_lightning(LOADERS["stream"], {"max_epochs": 1}, at, id, fits=2), NAME),
    "lightning, mixed loaders": (
        lambda at: with_lightning(lambda: [LOADERS["stream"](), Seeking()], {"max_epochs": 1}, at, id),
        "all StatefulDataLoader",
    ),
    "trainer, a second train": (lambda at: with_trainer({"max_steps": 2}, at, id, fits=2), NAME),
}
