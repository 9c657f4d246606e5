"""Whether every budget that covers a run has room for it."""

from decimal import Decimal

from django.db.models import Sum
from django.utils import timezone

from billing.budgets.status import BudgetStatus, budget_status, remaining_cost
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
        if budget.hourly is None and _lets_it_go_on(budget, run):
            continue  # which spares each run in a wave of reclaims a reading of all the others
        if reason := _refusal(budget_status(budget, run.simulated), run, hourly):
            raise Refused(f"{reason} An admin can raise it with `skyfare budgets set`.", code="over_budget")


def _lets_it_go_on(budget: Budget, run: Run) -> bool:
    """To a monthly budget that only refuses, a reclaimed run is not a new one."""
    if budget.action != Budget.Action.REFUSE or not run.pk or run.state == State.STOPPED:
        return False
    held = run.attempts.filter(number__isnull=False, created_at__gte=run.queued_at)
    held = held.exclude(offer__provider__in=owned_providers())  # on those, it never asked the budget
    return any(not each.is_probe for each in held)


def _refusal(usage: BudgetStatus, run: Run, hourly: Decimal) -> str:
    budget, own = usage.budget, usage.hourly_by_run.get(run.pk, ZERO)
    others = usage.burn - own  # the new machines take the place of those that the run has
    costs_no_more = bool(own) and hourly <= own
    if budget.hourly is not None and others + hourly > budget.hourly and not costs_no_more:
        taken = f"{money(others)}/hr is in use" if budget.team_id else TOO_LITTLE
        return f"{usage.subject} allows {money(budget.hourly)}/hr: {taken}, and this run needs {money(hourly)}/hr."
    if budget.monthly is None or _lets_it_go_on(budget, run):
        return ""
    if usage.exhausted:
        return usage.exhausted_message
    if budget.action == Budget.Action.STOP:  # its runs may use what is left, since they are stopped in time
        return ""
    accrued = (run.pk and run.attempts.aggregate(sum=Sum("accrued"))["sum"]) or ZERO
    needed = remaining_cost(run, hourly, accrued, timezone.now())
    if usage.spent + usage.reserved + needed > budget.monthly:
        amounts = f"{money(usage.spent)} is spent, {money(usage.reserved)} is set aside for runs under way"
        taken = amounts if budget.team_id else TOO_LITTLE
        return f"{usage.subject} allows {money(budget.monthly)} a month: {taken}, and this run needs {money(needed)}."
    return ""
