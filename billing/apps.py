from django.apps import AppConfig


class BillingConfig(AppConfig):
    name = "billing"

    def ready(self) -> None:
        from billing import records
        from jobs import extensions

        extensions.attempt_started.connect(records.open_record)
        extensions.attempt_accrued.connect(records.add_accrual)
        extensions.attempt_ended.connect(records.close_record)
        extensions.run_describers.append(records.describe_costs)
