from typing import Any

from django.contrib import admin
from django.db import transaction
from django.http import HttpRequest
from django.utils import timezone

from billing import tasks
from billing.models import Alert, BillingSettings, Budget, ExchangeRate, SpreadRule

admin.site.register(Budget, list_display=["__str__", "monthly", "hourly", "action"])
admin.site.register(ExchangeRate, list_display=["__str__", "entered_at"])


@admin.register(Alert)
class AlertAdmin(admin.ModelAdmin):
    list_display = ["at", "text", "problem"]

    def has_add_permission(self, request: HttpRequest, obj: Any = None) -> bool:
        return False

    has_change_permission = has_add_permission


def _ask_for_respread() -> None:
    BillingSettings.objects.update_or_create(pk=1, defaults={"spread_changed_at": timezone.now()})
    transaction.on_commit(tasks.respread.delay)


@admin.register(SpreadRule)
class SpreadRuleAdmin(admin.ModelAdmin):
    """A change is applied to every current bill."""

    list_display = ["__str__", "among"]

    def save_model(self, *args: Any) -> None:
        super().save_model(*args)
        _ask_for_respread()

    def delete_model(self, *args: Any) -> None:
        super().delete_model(*args)
        _ask_for_respread()

    def delete_queryset(self, *args: Any) -> None:
        super().delete_queryset(*args)
        _ask_for_respread()


@admin.register(BillingSettings)
class BillingSettingsAdmin(admin.ModelAdmin):
    def get_queryset(self, request: HttpRequest) -> Any:
        BillingSettings.get()
        return super().get_queryset(request)

    def save_model(self, request: HttpRequest, obj: Any, form: Any, change: bool) -> None:
        obj.save(update_fields=form.changed_data)  # an import may hold the row's lease

    def has_add_permission(self, request: HttpRequest, obj: Any = None) -> bool:
        return False

    has_delete_permission = has_add_permission
