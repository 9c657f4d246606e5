from django.apps import AppConfig
from django.db.models.signals import post_migrate


class JobsConfig(AppConfig):
    name = "jobs"

    def ready(self) -> None:
        from jobs.models.policies import seed_policies

        post_migrate.connect(seed_policies, sender=self)
