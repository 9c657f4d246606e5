import functools

import keras
import numpy as np

from skyfare.hooks.keras import Checkpointer

X = np.sin(np.arange(48, dtype="float32")).reshape(12, 4)
Y = X.sum(axis=1, keepdims=True)


def network():
    keras.utils.set_random_seed(0)
    layers = [keras.Input((4,)), keras.layers.Dense(8), keras.layers.Dropout(0.3), keras.layers.Dense(1)]
    return keras.Sequential(layers)


def weights(model):
    return b"".join(weight.tobytes() for weight in model.get_weights())


def dataset():
    import tensorflow as tf

    return tf.data.Dataset.from_tensor_slices((X, Y)).shuffle(12, seed=1).batch(4)


def fit(data, directory, on_step):
    model = network()
    model.compile("adam", "mse", run_eagerly=True)
    watch = keras.callbacks.LambdaCallback(
        on_train_batch_end=lambda *_, **__: on_step(int(watch.model.optimizer.iterations))
    )
    halve = keras.callbacks.LearningRateScheduler(lambda epoch, rate: rate / 2)
    model.fit(**data(), epochs=2, verbose=0, callbacks=[watch, halve, Checkpointer(directory=directory)])
    return weights(model)


def loop(directory, on_step):
    import tensorflow as tf

    from skyfare.hooks.tensorflow import Checkpointer

    model, optimizer, batches = network(), keras.optimizers.Adam(), iter(dataset().repeat())
    optimizer.build(model.trainable_variables)
    for step in Checkpointer(directory=directory, model=model, optimizer=optimizer, batches=batches).steps(6):
        x, y = next(batches)
        with tf.GradientTape() as tape:
            loss = tf.reduce_mean((model(x, training=True) - y) ** 2)
        optimizer.apply(tape.gradient(loss, model.trainable_variables), model.trainable_variables)
        on_step(step)
    return weights(model)


CASES = {"arrays": functools.partial(fit, lambda: {"x": X, "y": Y, "batch_size": 4, "validation_data": (X, Y)})}
if keras.backend.backend() == "tensorflow":
    CASES |= {
        "dataset": functools.partial(fit, lambda: {"x": dataset()}),
        "unknown length": functools.partial(fit, lambda: {"x": dataset().filter(lambda x, y: True)}),
        "endless": functools.partial(fit, lambda: {"x": dataset().repeat(), "steps_per_epoch": 4}),
        "loop": loop,
    }
