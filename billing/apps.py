from django.apps import AppConfig
from django.db.models.signals import post_save


class BillingConfig(AppConfig):
    name = "billing"

    def ready(self) -> None:
        from billing import accrual, budgets, rollup, run_costs
        from jobs import extensions

        extensions.attempt_started.connect(accrual.open_record)
        extensions.attempt_accrued.connect(accrual.add_accrual)
        extensions.attempt_ended.connect(accrual.close_record)
        extensions.run_describers.append(run_costs.describe_costs)
        extensions.admission_checks.append(budgets.admit)
        post_save.connect(rollup.on_accrual_saved, "billing.DailyAccrual")
        post_save.connect(rollup.on_run_saved, "jobs.Run")
