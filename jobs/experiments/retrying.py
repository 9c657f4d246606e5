"""Retrying an experiment's failed runs together, and continuing a run that its sweep stopped."""

from django.utils import timezone

from accounts.access import require_member
from accounts.models import User, audit
from jobs.experiments import turns
from jobs.experiments.lookup import Experiment
from jobs.locks import locked_sweep
from jobs.models import Run, State, Sweep
from jobs.runs import actions
from providers.registry import require_sandbox
from skyfare.display import money
from skyfare.errors import BadInput, Refused
from skyfare.spec.sweeps import Options


def retry_failed(user: User, experiment: Experiment, limits: Options | None = None) -> tuple[list[str], dict[str, str]]:
    """Returns the names of the runs that were retried, and why each of the others could not be.

    `limits` replace those of the newest sweep that has a failed run, or else of the newest.
    """
    require_member(user, experiment.team, "retry its runs")
    failed = experiment.jobs.filter(state=State.FAILED)
    if limits and (limits.max_cost or limits.max_parallel):
        swept = (runs.exclude(sweep=None).order_by("-sweep") for runs in (failed, experiment.jobs))
        if not (newest := next(filter(None, (runs.values_list("sweep", flat=True).first() for runs in swept)), None)):
            raise BadInput(f"{experiment} has no sweep for these limits. Retry a run by name to change its own.")
        _set_limits(user, newest, limits)
    retried, refusals = [], {}
    for run in failed.select_related("team").defer("document").order_by("pk"):
        try:
            retried.append(actions.retry(user, run, only_from=State.FAILED).name)
        except Refused as refused:
            refusals[run.name] = refused
    if refusals and not retried:
        raise next(iter(refusals.values()))
    return retried, {name: refused.message for name, refused in refusals.items()}


def _set_limits(user: User, sweep_id: int, limits: Options) -> None:
    with locked_sweep(sweep_id) as sweep:
        assert sweep
        require_member(user, sweep.team, "change its sweep's limits")  # a run may have been relabelled
        if sweep.simulated:
            require_sandbox(user)
        if limits.max_cost:
            _require_room(sweep, limits)
            sweep.max_cost, sweep.used_up = limits.max_cost, False
        sweep.max_parallel = limits.max_parallel or sweep.max_parallel
        sweep.due_at = timezone.now()
        sweep.save()
        sweep.runs.filter(ended_at=None, held_back=True).update(reason=sweep.why_held_back)
        audit(user, "sweep.limits", sweep, **limits.to_document())
        turns.wake(sweep.pk)


def _require_room(sweep: Sweep, limits: Options) -> None:
    spent = turns.spending(sweep)[0]
    least = spent + turns.cost_to_start(sweep.quoted_per_hour, sweep.simulated)
    if limits.max_cost and limits.max_cost <= least:
        raise Refused(
            f"max_cost: It counts all that the sweep has spent, which is {money(spent)}. To start a run, give more "
            f"than {money(least)}.",
            code="over_limit",
            field="max_cost",
        )


def continue_stopped(user: User, run: Run) -> Run:
    """It takes its turn again, and halving leaves it alone from now on."""
    require_member(user, run.team, "continue this run")
    if run.stopped_at_step is None:
        fix = f" `skyfare retry {run}` takes it on." * run.ended
        raise Refused(f"{run} was not stopped early by a sweep: its state is {run.state}.{fix}")
    return actions.retry(user, run)
