from typing import Any

from django import forms
from django.contrib import admin
from django.http import HttpRequest
from django.utils import timezone

from providers.models import CloudAccount
from providers.settings import no_such_region
from skyfare.errors import BadInput


class CloudAccountForm(forms.ModelForm):
    def clean_settings(self) -> dict[str, Any]:
        given = {} if self.cleaned_data["settings"] is None else self.cleaned_data["settings"]
        if not isinstance(given, dict):
            raise forms.ValidationError('Write an object, like {"regions": ["NAME"]}.')
        if given == self.instance.settings:  # so that an account with an old mistake in it can still be turned off
            return given
        form = self.instance.descriptor.settings
        try:
            settings: dict[str, Any] = form.checked(given)
        except BadInput as error:
            raise forms.ValidationError(error.message) from None
        for region, key in form.unlisted_regions(settings).items():
            if region not in form.unlisted_regions(self.instance.settings):
                refusal = no_such_region(key, region, form.REGIONS).message
                raise forms.ValidationError(f"{refusal} If it is new, add it on the Clouds page, which asks the cloud.")
        self.instance.catalog_due_at = timezone.now()  # settings decide what is offered, and at what price
        return settings

    def clean_in_sandbox(self) -> bool:
        """Real runs and simulated ones never share machines, and a run would lose sight of those that it is on."""
        lent: bool = self.cleaned_data["in_sandbox"]
        in_use = self.instance.offers.filter(attempts__isnull=False, attempts__ended_at=None)
        if lent != self.instance.in_sandbox and in_use.exists():
            raise forms.ValidationError("Runs are on these machines. Wait for them to end, or cancel them first.")
        return lent


@admin.register(CloudAccount)
class CloudAccountAdmin(admin.ModelAdmin):
    form = CloudAccountForm
    list_display = ["name", "cloud", "enabled", "polled_at", "poll_problem"]
    readonly_fields = ["cloud", "polled_at", "poll_problem", "swept_at", "sweep_problem"]

    def get_exclude(self, request: HttpRequest, obj: Any = None) -> list[str]:
        return [] if obj and obj.descriptor.owned else ["in_sandbox"]

    def has_add_permission(self, request: HttpRequest) -> bool:
        return False  # `skyfare clouds connect` checks the credentials first
