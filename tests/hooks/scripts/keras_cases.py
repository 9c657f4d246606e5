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


def stopping_early(directory, on_step):
    model = network()
    model.compile("adam", "mse", run_eagerly=True)
    callbacks = [
        Checkpointer(directory=directory),
        keras.callbacks.LambdaCallback(
            on_train_batch_end=lambda *_, **__: on_step(int(callbacks[1].model.optimizer.iterations))
        ),
        keras.callbacks.ReduceLROnPlateau("loss", patience=2, min_delta=1e9),
        keras.callbacks.EarlyStopping("loss", patience=3, min_delta=1e9, restore_best_weights=True),
    ]
    history = model.fit(X, Y, batch_size=6, epochs=9, verbose=0, callbacks=callbacks).history
    assert len(set(history["learning_rate"])) == 2 and len(history["loss"]) == 4, history
    return weights(model), history


def fit_in_a_loop(directory):
    model, hook = network(), Checkpointer(directory=directory)
    model.compile("adam", "mse", run_eagerly=True)
    for _ in range(2):
        model.fit(X, Y, verbose=0, callbacks=[hook])


def loop(directory, on_step, built=True):
    import tensorflow as tf

    from skyfare.hooks.tensorflow import Checkpointer

    model, optimizer, batches = network(), keras.optimizers.Adam(), iter(dataset().repeat())
    if built:
        optimizer.build(model.trainable_variables)
    else:
        model = keras.Sequential([keras.layers.Dense(8), keras.layers.Dropout(0.3), keras.layers.Dense(1)])
    for step in Checkpointer(directory=directory, model=model, optimizer=optimizer, batches=batches).steps(6):
        x, y = next(batches)
        with tf.GradientTape() as tape:
            loss = tf.reduce_mean((model(x, training=True) - y) ** 2)
        optimizer.apply(tape.gradient(loss, model.trainable_variables), model.trainable_variables)
        on_step(step)
    return model(X).numpy().tobytes()


def logged_by(case):
    return {"arrays": ["loss", "val_loss"], "stopping early": ["loss"]}.get(case, [])


CASES = {"arrays": functools.partial(fit, lambda: {"x": X, "y": Y, "batch_size": 4, "validation_data": (X, Y)})}
CASES["stopping early"] = stopping_early
MISUSES = {"a second fit": (fit_in_a_loop, 'Checkpointer(name="finetune")')}
if keras.backend.backend() == "tensorflow":
    from skyfare.hooks.tensorflow import Checkpointer as ForLoop

    MISUSES |= {
        "a dataset": (lambda at: ForLoop(directory=at, data=dataset()), "iter(dataset.repeat())"),
        "steps in range": (
            lambda at: [list(hook.steps(2)) for hook in [ForLoop(directory=at, model=network())] * 2],
            "steps(epochs * steps_per_epoch)",
        ),
    }
    CASES |= {
        "dataset": functools.partial(fit, lambda: {"x": dataset()}),
        "unknown length": functools.partial(fit, lambda: {"x": dataset().filter(lambda x, y: True)}),
        "endless": functools.partial(fit, lambda: {"x": dataset().repeat(), "steps_per_epoch": 4}),
        "loop": loop,
        "loop, built by its first step": functools.partial(loop, built=False),
    }
