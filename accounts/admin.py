from typing import Any

from django.contrib import admin
from django.contrib.auth.admin import UserAdmin as DjangoUserAdmin
from django.contrib.auth.models import Group
from django.http import HttpRequest

from accounts.models import AuditEntry, Installation, Team, Token, User

admin.site.site_header = admin.site.site_title = "Skyfare admin"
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


@admin.register(Team)
class TeamAdmin(admin.ModelAdmin):
    filter_horizontal = ["members"]
    search_fields = ["name"]


@admin.register(Token)
class TokenAdmin(admin.ModelAdmin):
    list_display = ["name", "user", "created_at", "expires_at"]
    readonly_fields = ["user", "created_at"]

    def has_add_permission(self, request: HttpRequest) -> bool:
        return False


@admin.register(AuditEntry)
class AuditEntryAdmin(ReadOnlyAdmin):
    list_display = ["at", "user", "action", "target"]
    list_filter = ["action"]
    search_fields = ["target"]


@admin.register(Installation)
class InstallationAdmin(ReadOnlyAdmin):
    readonly_fields = ["tag"]

    def has_change_permission(self, request: HttpRequest, obj: Any = None) -> bool:
        return True
