"""A JAX loop with Optax. The lines marked `# Skyfare` carry it through a reclaim."""

import hashlib
import os
import time

import jax
import optax

from skyfare.hooks.jax import Checkpointer  # Skyfare

STEPS = int(os.environ.get("STEPS", 320))
PAUSE = float(os.environ.get("PAUSE", 0.1))  # seconds a step, standing in for a larger model

data_key, first_key, second_key, key = jax.random.split(jax.random.key(0), 4)
points = jax.random.normal(data_key, (2048, 16))
labels = (points[:, :8].sum(1) * points[:, 8:].sum(1) > 0).astype(int)
params = {"hidden": jax.random.normal(first_key, (16, 64)) / 4, "out": jax.random.normal(second_key, (64, 2)) / 8}
optimizer = optax.adamw(optax.cosine_decay_schedule(0.01, STEPS))


def loss_of(params, rows):
    logits = jax.nn.relu(points[rows] @ params["hidden"]) @ params["out"]
    return optax.softmax_cross_entropy_with_integer_labels(logits, labels[rows]).mean()


@jax.jit
def train_step(state):
    key, draw = jax.random.split(state["key"])
    loss, gradients = jax.value_and_grad(loss_of)(state["params"], jax.random.randint(draw, (64,), 0, len(points)))
    changes, slots = optimizer.update(gradients, state["optimizer"], state["params"])
    return {"params": optax.apply_updates(state["params"], changes), "optimizer": slots, "key": key}, loss


state = {"params": params, "optimizer": optimizer.init(params), "key": key}
checkpointer = Checkpointer()  # Skyfare
state = checkpointer.restore(state)  # Skyfare
for step in checkpointer.steps(STEPS, lambda: state):  # Skyfare  # noqa: B023 (it must see the latest state)
    state, loss = train_step(state)
    print(f"step {step + 1} loss {loss:.4f}", flush=True)
    time.sleep(PAUSE)

weights = b"".join(leaf.tobytes() for leaf in jax.tree.leaves(state["params"]))
print("weights", hashlib.sha256(weights).hexdigest())
