from typing import Any

from django.contrib import admin
from django.contrib.auth.admin import UserAdmin as DjangoUserAdmin
from django.contrib.auth.models import Group
from django.db.models import Count, QuerySet
from django.http import HttpRequest

from accounts.models import AuditEntry, Installation, Team, Token, User

admin.site.site_header = admin.site.site_title = "Skyfare admin"
admin.site.index_title = "Policies, teams, budgets and accounts"
admin.site.unregister(Group)  # roles take the place of groups


class ReadOnlyAdmin(admin.ModelAdmin):
    """For records that the system owns."""

    def has_add_permission(self, request: HttpRequest, obj: Any = None) -> bool:
        return False

    has_change_permission = has_delete_permission = has_add_permission


@admin.register(User)
class UserAdmin(DjangoUserAdmin):
    fieldsets = [(None, {"fields": ["username", "password", "email", "role", "is_active"]})]
    list_display = ["username", "email", "role", "is_active"]
    list_filter = ["role", "is_active", "teams"]
    filter_horizontal = []

    def get_readonly_fields(self, request: HttpRequest, obj: Any = None) -> list[str]:
        """An admin cannot lock themselves out, and a service stays a member."""
        if obj and obj.is_service:
            return ["username", "role"]
        return ["role", "is_active"] if obj == request.user else []

    def has_delete_permission(self, request: HttpRequest, obj: Any = None) -> bool:
        return False  # runs and the audit trail name them; turn `active` off


@admin.register(Team)
class TeamAdmin(admin.ModelAdmin):
    filter_horizontal = ["members"]
    list_display = ["name", "size"]
    search_fields = ["name"]

    def get_queryset(self, request: HttpRequest) -> QuerySet[Team]:
        return super().get_queryset(request).annotate(size=Count("members")).order_by("name")

    @admin.display(description="Members", ordering="size")
    def size(self, team: Any) -> int:
        return team.size


@admin.register(Token)
class TokenAdmin(admin.ModelAdmin):
    list_display = ["name", "user", "created_at", "used_at", "expires_at"]
    readonly_fields = ["user", "created_at", "used_at"]

    def has_add_permission(self, request: HttpRequest) -> bool:
        return False


@admin.register(AuditEntry)
class AuditEntryAdmin(ReadOnlyAdmin):
    list_display = ["at", "user", "action", "target", "detail"]
    list_filter = ["action"]
    list_select_related = ["user"]
    search_fields = ["target", "user__username"]
    show_full_result_count = False


@admin.register(Installation)
class InstallationAdmin(ReadOnlyAdmin):
    readonly_fields = ["tag"]

    def has_change_permission(self, request: HttpRequest, obj: Any = None) -> bool:
        return True
