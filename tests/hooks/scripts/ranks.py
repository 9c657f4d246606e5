"""Runs on two ranks. Only the last is signalled, so the others must learn of it and stop on the same step."""

import gc
import json
import os
import signal
import sys
import warnings

KIND, FOLDER = sys.argv[1:3]
RANK = int(os.environ["RANK"])
warnings.simplefilter("ignore")


def torch_cases():
    import torch
    import torch.distributed as dist
    from torch.distributed.fsdp import fully_shard
    from torch.utils.data import DataLoader, DistributedSampler
    from torch_cases import Module, Points, fresh, huggingface, lightning, lightning_hook, pytorch, transformers

    dist.init_process_group("gloo")

    def weights(net):
        tensors = [getattr(tensor, "full_tensor", tensor.detach)() for tensor in net.parameters()]
        return [tensor.tolist() for tensor in tensors]

    def plain(wrap):
        def train(directory, on_step):
            net = fresh()
            net.frozen = torch.nn.Parameter(torch.ones(2), requires_grad=False)
            model = wrap(net)
            torch.manual_seed(RANK)
            optimizer = torch.optim.Adam(model.parameters())
            schedule = torch.optim.lr_scheduler.StepLR(optimizer, 2, 0.5)
            hook = pytorch.Checkpointer(directory=directory, model=model, optimizer=optimizer, schedule=schedule)
            loader = DataLoader(Points(), 4, sampler=DistributedSampler(Points()))
            for step, batch in hook.batches(loader, epochs=3):
                model(**batch)["loss"].backward()
                optimizer.step()
                optimizer.zero_grad()
                schedule.step()
                on_step(step)
            return weights(net)

        return train

    def by_epoch(directory, on_step):
        net = fresh()
        model, seen = fully_shard(net), {"epochs": 0}
        torch.manual_seed(RANK)
        optimizer = torch.optim.Adam(model.parameters())
        schedule = torch.optim.lr_scheduler.StepLR(optimizer, 1, 0.5)
        hook = pytorch.Checkpointer(directory=directory, model=model, optimizer=optimizer, schedule=schedule, seen=seen)
        loader = DataLoader(Points(), 2, sampler=DistributedSampler(Points()))
        for _ in hook.epochs(9):
            seen["loss"] = 0  # each rank has its own
            for step, batch in hook.batches(loader):
                loss = model(**batch)["loss"]
                loss.backward()
                optimizer.step()
                optimizer.zero_grad()
                seen["loss"] += loss.item()
                on_step(step)
            schedule.step()
            seen["epochs"] += 1
            if seen["epochs"] == 2:
                break
        return weights(net), seen

    def with_lightning(directory, on_step):
        module, hook = Module(on_step), lightning_hook.Checkpointer(directory=directory)
        torch.manual_seed(RANK)
        quiet = dict.fromkeys(["logger", "enable_checkpointing", "enable_progress_bar", "enable_model_summary"], False)
        trainer = lightning.Trainer(callbacks=[hook], accelerator="cpu", devices=2, max_epochs=2, **quiet)
        trainer.fit(module, DataLoader(Points(), 2, shuffle=True), ckpt_path=hook.latest)
        return weights(module)

    def with_trainer(directory, on_step):
        class Watch(transformers.TrainerCallback):
            def on_optimizer_step(self, args, state, control, **_):
                on_step(state.global_step)

        net, hook = fresh(), huggingface.Checkpointer(directory=directory)
        args = transformers.TrainingArguments(
            f"{FOLDER}/out", per_device_train_batch_size=2, use_cpu=True, disable_tqdm=True, max_steps=6
        )
        trainer = transformers.Trainer(net, args, train_dataset=Points(False), callbacks=[Watch(), hook])
        trainer.train(resume_from_checkpoint=hook.latest)
        return weights(net)

    ddp = torch.nn.parallel.DistributedDataParallel
    return {
        "ddp": plain(ddp),
        "fsdp": plain(fully_shard),
        "epochs": by_epoch,
        "trainer": with_trainer,
        "lightning": with_lightning,
    }


def jax_cases():
    import jax
    import numpy as np
    from jax.experimental import multihost_utils

    from skyfare.hooks.jax import Checkpointer

    jax.distributed.initialize(f"127.0.0.1:{os.environ['MASTER_PORT']}", 2, RANK)
    split = jax.sharding.NamedSharding(jax.sharding.Mesh(jax.devices(), "x"), jax.sharding.PartitionSpec("x"))

    def train(directory, on_step):
        hook = Checkpointer(directory=directory)
        state = hook.restore({"w": jax.make_array_from_callback((4,), split, lambda index: np.arange(4.0)[index])})
        for step in hook.steps(6, lambda: state):
            state["w"] = jax.jit(lambda w: w * 0.9 + w.mean())(state["w"])
            on_step(step)
        return multihost_utils.process_allgather(state["w"], tiled=True).tolist()

    return {"sharded": train}


def tensorflow_cases():
    workers = [f"127.0.0.1:{os.environ[name]}" for name in ("MASTER_PORT", "SECOND_PORT")]
    os.environ["TF_CONFIG"] = json.dumps({"cluster": {"worker": workers}, "task": {"type": "worker", "index": RANK}})
    import tensorflow as tf

    from skyfare.hooks.tensorflow import Checkpointer

    strategy = tf.distribute.MultiWorkerMirroredStrategy()

    def train(directory, on_step):
        with strategy.scope():
            weight = tf.Variable(1.0, aggregation=tf.VariableAggregation.MEAN)
            hook = Checkpointer(directory=directory, weight=weight)
        for step in hook.steps(6):
            strategy.run(lambda: weight.assign(weight * 0.9 + RANK))
            on_step(step)
        return float(weight.numpy())

    return {"mirrored": train}


cases = globals()[f"{KIND}_cases"]()
gc.freeze()  # see sweep.py
for name, train in cases.items():
    steps, seen, stops = [], [], 0

    def interrupt(step, seen=seen):
        seen.append(step)
        if RANK == 1 and len(seen) % 2:
            os.kill(os.getpid(), signal.SIGTERM)

    expected = train(None, steps.append)
    while True:
        try:
            result = train(f"{FOLDER}/{name}", interrupt)
            break
        except SystemExit:
            stops += 1
    assert stops >= 2 and seen == steps, (name, stops, seen)
    assert result == expected, name
    print(f"exact: {name}", flush=True)
