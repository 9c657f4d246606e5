"""Fallback policies and GPU caps in the admin."""

from typing import Any

from django import forms
from django.contrib import admin
from django.http import HttpRequest

from accounts.models import Team
from jobs.models import FallbackPolicy, GpuCap
from jobs.scheduling import wake_waiting
from providers.models import CLOUD_NAMES
from skyfare.spec.resources import CLOUDS


class RoutingAdmin(admin.ModelAdmin):
    """Waiting runs are reconsidered after a change, and the history keeps its old and new values."""

    def construct_change_message(self, request: HttpRequest, form: Any, formsets: Any, add: bool = False) -> Any:
        if add or not form.changed_data:
            return super().construct_change_message(request, form, formsets, add)
        return " ".join(
            f"{form[name].label}: {_as_text(form.initial.get(name))} → {_as_text(form.cleaned_data[name])}."
            for name in form.changed_data
        )

    def save_related(self, *args: Any, **kwargs: Any) -> None:
        super().save_related(*args, **kwargs)
        wake_waiting()

    def delete_model(self, *args: Any) -> None:
        super().delete_model(*args)
        wake_waiting()

    def delete_queryset(self, *args: Any) -> None:
        super().delete_queryset(*args)
        wake_waiting()


def _as_text(value: Any) -> str:
    if isinstance(value, bool):
        return "yes" if value else "no"
    if hasattr(value, "__iter__") and not isinstance(value, str):
        value = ", ".join(map(str, value))
    return "none" if value in (None, "") else str(value)


class PolicyForm(forms.ModelForm):
    clouds = forms.MultipleChoiceField(
        label="Allowed clouds",
        choices=[(cloud, CLOUD_NAMES[cloud]) for cloud in CLOUDS],
        widget=forms.CheckboxSelectMultiple,
        required=False,
        help_text="None allows all.",
    )

    class Meta:
        widgets = {"regions": forms.Textarea({"rows": 2})}

    def clean_default_for(self) -> Any:
        teams = self.cleaned_data["default_for"]
        for team in teams:
            if other := team.default_policies.exclude(pk=self.instance.pk).first():
                raise forms.ValidationError(f"The default of {team} is already {other}. Take the team off that first.")
        return teams


@admin.register(FallbackPolicy)
class FallbackPolicyAdmin(RoutingAdmin):
    form = PolicyForm
    list_display = ["name", "mode", "wait_minutes", "max_reclaims", "max_premium", "return_to_spot", "move_to_save"]
    filter_horizontal = ["default_for"]
    fieldsets = [
        (None, {"fields": ["name", "mode", "wait_minutes", "max_reclaims"]}),
        ("On-demand", {"fields": ["max_premium", "upgrade_for_deadline", "return_to_spot"]}),
        ("Where", {"fields": ["clouds", "regions", "move_to_save", "probe"]}),
        ("Your own machines", {"fields": ["owned_wait_minutes", "come_home"]}),
        ("Teams", {"fields": ["default_for"]}),
    ]

    def get_readonly_fields(self, request: HttpRequest, obj: Any = None) -> list[str]:
        return ["name"] if obj and obj.name in FallbackPolicy.Mode.values else []

    def get_deleted_objects(self, objs: Any, request: HttpRequest) -> Any:
        """A run's foreign key protects its policy. A team's default and a built-in name are in use too."""
        deleted, counts, _, protected = super().get_deleted_objects(objs, request)
        teams = Team.objects.filter(default_policies__in=list(objs))
        protected += [f"Team {team}, which has it as its default" for team in teams]
        protected += [f"Any task that names the built-in {each}" for each in objs if each.name in each.Mode.values]
        return deleted, counts, set(), protected


admin.site.register(GpuCap, RoutingAdmin, list_display=["team", "gpus"])
