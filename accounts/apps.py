from typing import Any

from django.apps import AppConfig
from django.contrib.auth.signals import user_logged_in
from django.db.models.signals import post_save


class AccountsConfig(AppConfig):
    name = "accounts"

    def ready(self) -> None:
        user_logged_in.connect(_audit_sign_in)
        post_save.connect(_audit_admin, "admin.LogEntry")


def _audit_sign_in(request: Any, user: Any, **_: Any) -> None:
    from accounts.models import audit

    audit(user, "user.sign_in", user, address=request.META.get("REMOTE_ADDR", ""))


def _audit_admin(instance: Any, **_: Any) -> None:
    """What is done in Django's admin goes in the same trail as the rest."""
    from accounts.models import audit

    verb = "add" if instance.is_addition() else "change" if instance.is_change() else "delete"
    target = f"{instance.content_type.name} {instance.object_repr}"
    audit(instance.user, f"admin.{verb}", target, change=instance.get_change_message())
