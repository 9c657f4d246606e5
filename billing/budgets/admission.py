"""Whether every budget that covers a run has room for it."""

from decimal import Decimal

from django.db.models import Sum
from django.utils import timezone

from billing.budgets.status import budget_status, burn_of, is_exhausted, remaining_cost, runs_under, subject_of
from billing.models import Budget
from billing.money import ZERO
from core import sql
from jobs.models import Run, State
from providers.descriptors import owned_providers
from skyfare.display import money
from skyfare.errors import Refused

COVERING = "(team_id = %s OR team_id IS NULL) AND experiment IN ('', %s) ORDER BY id"
TOO_LITTLE = "too little of it is left"  # the figures of a budget that spans teams are not a member's to see


def admit(run: Run, hourly: Decimal) -> None:
    """Raises Refused. The team's lock is held, but an experiment's runs may come from several teams."""
    budgets = sql.select(Budget, COVERING, run.team_id, run.experiment)
    enforced = [budget for budget in budgets if budget.action != Budget.Action.WARN]
    if run.pk and any(budget.team_id is None for budget in enforced):
        # All of them, since a pipeline's next stage may need another.
        list(Budget.objects.filter(team=None).select_for_update(no_key=True).values_list("pk"))
    for budget in enforced:
        if reason := _over_hourly(budget, run, hourly) or _over_monthly(budget, run, hourly):
            raise Refused(f"{reason} An admin can raise it with `skyfare budgets set`.", code="over_budget")


def _lets_it_go_on(budget: Budget, run: Run) -> bool:
    """To a monthly budget that only refuses, a reclaimed run is not a new one."""
    if budget.action != Budget.Action.REFUSE or not run.pk or run.state == State.STOPPED:
        return False
    held = run.attempts.filter(number__isnull=False, created_at__gte=run.queued_at)
    held = held.exclude(offer__provider__in=owned_providers())  # on those, it never asked the budget
    return any(not each.is_probe for each in held)


def _over_hourly(budget: Budget, run: Run, hourly: Decimal) -> str:
    if budget.hourly is None:
        return ""
    runs = runs_under(budget, run.simulated)
    others = burn_of(runs.exclude(pk=run.pk))  # the new machines take the place of those that the run has
    if others + hourly <= budget.hourly:
        return ""
    if (own := burn_of(runs.filter(pk=run.pk))) and hourly <= own:
        return ""
    taken = f"{money(others)}/hr is in use" if budget.team_id else TOO_LITTLE
    subject = subject_of(budget, run.simulated)
    return f"{subject} allows {money(budget.hourly)}/hr: {taken}, and this run needs {money(hourly)}/hr."


def _over_monthly(budget: Budget, run: Run, hourly: Decimal) -> str:
    if budget.monthly is None or _lets_it_go_on(budget, run):
        return ""
    if budget.action == Budget.Action.STOP and not is_exhausted(budget, run.simulated):
        return ""  # its runs may use what is left, since they are stopped in time
    if (usage := budget_status(budget, run.simulated)).exhausted:
        return usage.exhausted_message
    accrued = (run.pk and run.attempts.aggregate(sum=Sum("accrued"))["sum"]) or ZERO
    needed = remaining_cost(run.document, hourly, accrued, timezone.now())
    if usage.spent + usage.reserved + needed > budget.monthly:
        amounts = f"{money(usage.spent)} is spent, {money(usage.reserved)} is set aside for runs under way"
        taken = amounts if budget.team_id else TOO_LITTLE
        return f"{usage.subject} allows {money(budget.monthly)} a month: {taken}, and this run needs {money(needed)}."
    return ""
