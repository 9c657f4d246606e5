from django.apps import AppConfig
from django.db.models.signals import post_delete, post_save, pre_save


class BillingConfig(AppConfig):
    name = "billing"

    def ready(self) -> None:
        from billing.accrual import metering, rollup
        from billing.budgets import admission
        from billing.outside import sums
        from billing.reports import run_costs, totals
        from jobs import extensions

        extensions.attempt_started.connect(metering.open_record)
        extensions.attempt_accrued.connect(metering.add_accrual)
        extensions.attempt_ended.connect(metering.close_record)
        extensions.run_describers.append(run_costs.describe_costs)
        extensions.cost_totals.append(totals.cost_of)
        extensions.spending_checks.append(admission.admit)
        post_save.connect(rollup.on_accrual_saved, "billing.DailyAccrual")
        post_save.connect(rollup.on_run_saved, "jobs.Run")
        post_save.connect(rollup.on_rate_changed, "billing.ExchangeRate")
        post_delete.connect(rollup.on_rate_changed, "billing.ExchangeRate")
        post_save.connect(sums.on_run_saved, "jobs.Run")
        pre_save.connect(sums.on_team_saving, "accounts.Team")
