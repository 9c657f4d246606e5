from django.apps import AppConfig


class NotificationsConfig(AppConfig):
    name = "notifications"

    def ready(self) -> None:
        from jobs.extensions import run_changed, run_needs_attention, waiting_runs_ended
        from notifications import experiments, outbox

        run_changed.connect(outbox.on_run_changed)
        waiting_runs_ended.connect(outbox.on_runs_ended)
        run_changed.connect(experiments.on_run_changed)
        waiting_runs_ended.connect(experiments.on_runs_ended)
        run_needs_attention.connect(outbox.on_attention_needed)
