"""Plays histories in a process of its own, as `python -m tests.operations.breakages HOME DATABASE_URL [RULE...]`.

With rules, it breaks each in the product's source in turn, and looks for a history that notices.
"""

import importlib
import inspect
import json
import sys

from bench.kit import database

JOBS, CLUSTER, PIPELINE, SERVICE, BUDGET = (
    (0, 5),
    (1, 5),
    (2, 5),
    (3, 5),
    (2, 6),
)  # the first such opening, and its step
FUSSY, LOSSY, BARGAINS = (5, 20), (10, 20), (54, 10)

# By the start of the rule's text: where to look, and what to replace in which module.
BREAKAGES = {
    "1": (
        LOSSY,
        "jobs.reconciler.machines.calls",
        "launches.settle(call, provider)",
        "launches.launch(call, provider)",
    ),
    "2": (
        JOBS,
        "jobs.reconciler.machines.calls",
        "if provider.terminate(call.attempt.group) and",
        "if [provider.terminate(call.attempt.group)] or",
    ),
    "3": (JOBS, "jobs.nodes.agent.endpoints", "if found[0].phase == Phase.RELEASED:", "if False:"),
    "4": (
        CLUSTER,
        "jobs.reconciler.machines.inspection",
        "not listening or not attempt.silent_since or not attempt.checked_at or attempt.checked_at < now - ABSENCE",
        "not attempt.silent_since",
    ),
    "5": (JOBS, "jobs.nodes.agent.views", "EndReason.RECLAIMED, why", "EndReason.FAILED, why"),
    "money": (JOBS, "jobs.reconciler.machines.calls", "accrue(attempt, attempt.ended_at)", "pass"),
    "refusals": (FUSSY, "jobs.runs.routing.refusals", "possible - {each.offer_id for each in refused}", "False"),
    "kept": (JOBS, "jobs.storage.checkpoints.manifests", "list(files.values())", "list(files.values())[1:]"),
    "clusters": (CLUSTER, "jobs.clusters.power", "if not machines_to_keep(run):", "if True:"),
    "pipelines": (PIPELINE, "jobs.reconciler.step", "earlier.state == State.SUCCEEDED or", "True or"),
    "services": (SERVICE, "jobs.services.actions", "filter(run__ended_at=None).values_list", "none().values_list"),
    "a probe": (BARGAINS, "jobs.reconciler.migration", "STANDBY and (granted or not live)", "STANDBY"),
    "budgets": (BUDGET, "billing.budgets.enforcement", "_stop_runs(usage)\n", "pass\n"),
    "commands": (CLUSTER, "jobs.clusters.actions", "power.begin_stop(run, f", "str(f"),
}


def caught(player, rule):
    from bench.chaos.runner import FAMILY

    (first, step), name, old, new = BREAKAGES[rule]
    module = importlib.import_module(name)
    source = inspect.getsource(module)
    assert old in source, f"{name} no longer holds the line to break"
    broken = {"__name__": name}
    exec(source.replace(old, new), broken)
    # Other modules have imported its functions by name, so it is their code that is swapped.
    own = [each for _, each in inspect.getmembers(module, inspect.isfunction) if each.__module__ == name]
    codes = {function: function.__code__ for function in map(inspect.unwrap, own)}
    for function in codes:
        function.__code__ = inspect.unwrap(broken[function.__name__]).__code__
    try:
        for opening in range(first, first + 100 * step, step):
            for seed in range(opening * FAMILY, opening * FAMILY + 4):
                if (found := player.failures([seed], afresh=not seed % FAMILY)) and found[0]["rule"].startswith(rule):
                    return {"found": found, "replayed": player.failures([seed])}
    finally:
        for function, code in codes.items():
            function.__code__ = code


def main(home, url, *rules):
    database.use(home, **({"DATABASE_URL": url} if url else {}))
    from bench.chaos.runner import FAMILY, Player

    player = Player()
    if rules:
        return {rule: caught(player, rule) for rule in rules}
    openings, each = (range(5), 3) if url else (range(10), 5)
    failures = player.failures(opening * FAMILY + seed for opening in openings for seed in range(each))
    return {"failures": failures, "seen": player.seen}


if __name__ == "__main__":
    print(json.dumps(main(*sys.argv[1:])))
