from django.apps import AppConfig


class NotificationsConfig(AppConfig):
    name = "notifications"

    def ready(self) -> None:
        from jobs.extensions import run_changed
        from notifications import outbox

        run_changed.connect(outbox.on_run_changed)
