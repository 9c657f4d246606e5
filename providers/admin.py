from django.contrib import admin
from django.http import HttpRequest

from providers.models import CloudAccount


@admin.register(CloudAccount)
class CloudAccountAdmin(admin.ModelAdmin):
    list_display = ["name", "cloud", "enabled", "polled_at", "poll_problem"]
    readonly_fields = ["cloud", "polled_at", "poll_problem", "swept_at", "sweep_problem"]

    def has_add_permission(self, request: HttpRequest) -> bool:
        return False  # `skyfare clouds connect` checks the credentials first
