"""Keras 3 on TensorFlow. The lines marked `# Skyfare` carry it through a reclaim."""

import hashlib
import os
import time

import keras
import numpy as np
import tensorflow as tf

from skyfare.hooks.keras import Checkpointer  # Skyfare

STEPS = int(os.environ.get("STEPS", 320))
PAUSE = float(os.environ.get("PAUSE", 0.1))  # seconds a step, standing in for a larger model


class PrintSteps(keras.callbacks.Callback):
    def on_train_batch_end(self, batch, logs=None):
        print(f"step {int(self.model.optimizer.iterations)} loss {logs['loss']:.4f}", flush=True)
        time.sleep(PAUSE)


keras.utils.set_random_seed(0)
tf.config.experimental.enable_op_determinism()
points = np.random.randn(2048, 16).astype("float32")
labels = (points[:, :8].sum(1) * points[:, 8:].sum(1) > 0).astype("int32")
data = tf.data.Dataset.from_tensor_slices((points, labels)).shuffle(2048, seed=0).batch(64).repeat()

layers = [keras.layers.Dense(64, "relu"), keras.layers.Dropout(0.1), keras.layers.Dense(2, "softmax")]
model = keras.Sequential([keras.Input((16,)), *layers])
model.compile(
    keras.optimizers.AdamW(keras.optimizers.schedules.CosineDecay(0.01, STEPS)), "sparse_categorical_crossentropy"
)
model.fit(
    data,
    epochs=4,
    steps_per_epoch=STEPS // 4,
    shuffle=False,
    verbose=0,
    callbacks=[PrintSteps(), Checkpointer()],  # Skyfare
)

print("weights", hashlib.sha256(b"".join(weight.tobytes() for weight in model.get_weights())).hexdigest())
