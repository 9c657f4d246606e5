"""Interrupts a training function with a real SIGTERM at each of its steps, in one process to spare the imports."""

import gc
import importlib
import os
import signal
import sys
import tempfile
import traceback

METRICS = tempfile.NamedTemporaryFile("r")  # noqa: SIM115
os.environ["SKYFARE_METRICS_FILE"] = METRICS.name


def logged(names):
    """These metrics' last value at each step, of those that the hook has passed on since the last call."""
    rows = [line.split("\t") for line in METRICS.read().splitlines() if line]
    return {(name, row[2]): value for row in rows for name, value in zip(row[3::2], row[4::2]) if name in names}  # noqa: B905


def sweep(train, metrics):
    """`train(directory, on_step)` calls on_step once a step and returns its weights as bytes."""
    steps = []
    logged(())
    expected, curves = train(None, steps.append), logged(metrics)
    assert {name for name, _ in curves} == set(metrics), curves
    assert len(steps) > 3
    with tempfile.TemporaryDirectory() as directory:
        seen, exits = [], 0

        def interrupt(step):
            seen.append(step)
            os.kill(os.getpid(), signal.SIGTERM)

        while True:
            try:
                weights = train(directory, interrupt)
                break
            except SystemExit as stop:
                assert stop.code == 143
                exits += 1
                assert exits <= len(steps)
        assert exits >= len(steps) // 2, f"only {exits} stops in {len(steps)} steps"
        assert seen == steps, f"{seen} != {steps}"
        assert weights == expected, "the weights differ"
        assert train(directory, lambda step: None) == expected, "resuming a finished run changed it"
        assert (resumed := logged(metrics)) == curves, f"the metrics differ: {sorted(resumed.items() ^ curves.items())}"


def refused(misuse, _):
    """A use that would train wrongly, and the right form that its error must show."""
    train, right_form = misuse
    with tempfile.TemporaryDirectory() as directory:
        try:
            train(directory)
        except (RuntimeError, TypeError, ValueError) as error:
            assert right_form in str(error), error
        else:
            raise AssertionError("it was accepted")


if __name__ == "__main__":
    failed = False
    modules = (importlib.import_module(f"{name}_cases") for name in sys.argv[1:])
    for module in modules:
        gc.freeze()  # the frameworks collect at every fit, which would otherwise take most of the time
        for check, verdict, cases in ((sweep, "exact", module.CASES), (refused, "refused", module.MISUSES)):
            for name in (name for name in cases if os.environ.get("ONLY", "") in name):
                try:
                    check(cases[name], module.logged_by(name) if hasattr(module, "logged_by") else ())
                    print(f"{verdict}: {name}", flush=True)
                except Exception:
                    failed = True
                    print(f"FAILED: {name}\n{traceback.format_exc(-3)}", flush=True)
    sys.exit(failed)
