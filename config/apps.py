from django.apps import AppConfig


class ServerConfig(AppConfig):
    name = "config"

    def ready(self) -> None:
        import config.celery  # noqa: F401  so that every process sends to our broker
