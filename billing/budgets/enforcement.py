"""Watches budgets: raises their alerts, and stops runs where a budget says so."""

from decimal import Decimal

from billing.budgets import alerts, status
from billing.budgets.status import BudgetStatus
from billing.models import Budget
from jobs.clusters import power
from jobs.locks import locked
from jobs.models import ENDED, Attempt, EndReason, Kind, Phase, State
from jobs.runs.ending import SAVE_SECONDS, finish
from jobs.scheduling import wake
from providers.descriptors import owned_providers
from providers.registry import why_unstoppable


def watch() -> None:
    for budget in Budget.objects.select_related("team"):
        for simulated in (False, True):
            if status.runs_under(budget, simulated).exists():
                usage = status.budget_status(budget, simulated)
                if budget.action == Budget.Action.STOP:
                    _stop_runs(usage)
                alerts.raise_for(usage)


def _stop_runs(usage: BudgetStatus) -> None:
    budget = usage.budget
    if usage.exhausted:
        runs = status.runs_under(budget, usage.simulated).exclude(state__in=[*ENDED, State.WAITING])
        billed = Attempt.objects.filter(run__in=runs, ended_at=None).exclude(offer__provider__in=owned_providers())
        at_home = Attempt.objects.filter(phase=Phase.LIVE, offer__provider__in=owned_providers())
        for pk in set(billed.exclude(run__in=at_home.values("run")).values_list("run", flat=True)):
            _stop(pk, usage.exhausted_message)
    elif usage.over_hourly and budget.hourly is not None:
        burn = Decimal(0)
        counted = status.counted_runs(status.runs_under(budget, usage.simulated))
        # Stopped clusters come first, since their disks stay whatever happens. Then the oldest runs are kept.
        for run in sorted(counted, key=lambda each: not each.stopped):
            if not run.stopped and burn + run.hourly > budget.hourly:
                _stop(run.pk, usage.over_hourly_message)
            else:
                burn += run.hourly


def _stop(run_id: int, reason: str) -> None:
    with locked(run_id) as run:
        if run.ended or run.state in (State.STOPPING, State.STOPPED):
            return
        if run.kind == Kind.CLUSTER:
            kept = power.machines_to_keep(run)
            if not (kept and why_unstoppable(kept.offer.provider, kept.offer.market)):
                power.begin_stop(run, f"Stopping. {reason}")  # its disks are someone's work, so it is only switched off
                wake(run)
                return
        resuming = f" Once there is room, `skyfare retry {run}` resumes from its last checkpoint."
        reason = f"Stopped. {reason}{resuming * (run.kind == Kind.JOB)}"
        finish(run, State.FAILED, reason, why=EndReason.LIMIT, grace=SAVE_SECONDS)
