from django.apps import AppConfig
from django.db.models.signals import post_migrate


class JobsConfig(AppConfig):
    name = "jobs"

    def ready(self) -> None:
        from jobs import activity, extensions, moves
        from jobs.models.policies import seed_policies
        from jobs.reconciler import queue, scheduling
        from pricing import polling

        extensions.run_describers.extend([activity.describe, moves.describe])
        post_migrate.connect(seed_policies, sender=self)
        extensions.run_changed.connect(queue.on_run_changed)
        extensions.attempt_ended.connect(queue.on_attempt_ended)
        polling.polled.connect(scheduling.wake_waiting)
        polling.wanted_sources.append(scheduling.wanted_offers)
