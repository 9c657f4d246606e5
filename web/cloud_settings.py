"""An account's settings as a form, built from those that its provider describes."""

from collections.abc import Mapping
from typing import Any, get_args, get_origin

from django import forms
from django.http import HttpRequest, HttpResponse
from django.shortcuts import get_object_or_404, redirect, render
from pydantic.fields import FieldInfo

from accounts.access import require_admin, signed_in
from jobs.clouds import checks
from jobs.models import AccountCheck
from providers.descriptors import describe
from providers.models import SANDBOX, CloudAccount
from providers.settings import LONG
from skyfare.errors import BadInput
from web.forms import Editing

PLAIN = {"autocomplete": "off", "spellcheck": "false"}


class PairsField(forms.CharField):
    """KEY=VALUE, one to a line."""

    def prepare_value(self, value: Any) -> Any:
        return "\n".join(f"{key}={_text(each)}" for key, each in value.items()) if isinstance(value, dict) else value

    def clean(self, value: Any) -> dict[str, str]:
        pairs: dict[str, str] = {}
        for line in filter(str.strip, super().clean(self.prepare_value(value)).splitlines()):
            key, equals, text = (part.strip() for part in line.partition("="))
            if not equals:
                raise forms.ValidationError(f"Write KEY=VALUE on each line, not {line}.")
            if key in pairs:
                raise forms.ValidationError(f"{key} is on two lines. Keep one.")
            pairs[key] = text
        return pairs


class ListField(forms.CharField):
    def prepare_value(self, value: Any) -> Any:
        return _text(value)


class SettingsForm(Editing, forms.Form):
    def __init__(self, cloud: str, data: Mapping[str, Any] | None, stored: Mapping[str, Any] | None = None) -> None:
        super().__init__(data, initial=dict(stored or {}))
        described = describe(cloud).settings.model_fields.items()
        self.fields.update({name: _field(name, about) for name, about in described if about.description})

    def changes(self) -> dict[str, Any]:
        """None stands for a field that was left empty."""
        return {name: value or None for name, value in super().changes().items()}

    def add_refusal(self, error: BadInput) -> None:
        key, _, message = error.message.removeprefix("settings.").partition(": ")
        self.add_error(*((key, message) if key in self.fields else (None, error.message)))


def refused_while_changing(form: forms.Form, name: str) -> bool:
    """A worker stores a change some time later, and whole, so a second one would undo it."""
    if changing := AccountCheck.objects.filter(name=name, is_change=True, looked_at=None).first():
        form.add_error(None, f"A change by {changing.user} is still being checked. Send this again in a moment.")
    return bool(changing)


def edit(request: HttpRequest, name: str) -> HttpResponse:
    require_admin(user := signed_in(request), "change a cloud's settings")
    account = get_object_or_404(CloudAccount.objects.exclude(cloud=SANDBOX), name=name)
    form = SettingsForm(account.cloud, request.POST if request.method == "POST" else None, account.settings)
    if form.is_valid() and not refused_while_changing(form, account.name):
        try:
            checks.configure(user, account, form.changes())
        except BadInput as error:
            form.add_refusal(error)
        else:
            return redirect("clouds")
    return render(request, "web/cloud_settings.html", {"form": form, "account": account})


def _field(name: str, about: FieldInfo) -> forms.Field:
    kind = _bare(about.annotation)
    shared: dict[str, Any] = {"label": about.title, "help_text": about.description, "required": False}
    if kind is bool:
        return forms.BooleanField(**shared)
    if kind is dict:
        shared["help_text"] += " One to a line."
        return PairsField(widget=forms.Textarea(PLAIN | {"rows": "2"}), **shared)
    is_long = name == "ca_certificates" or about.json_schema_extra == LONG
    widget = forms.Textarea(PLAIN | {"rows": "3"}) if is_long else forms.TextInput(PLAIN)
    return (ListField if kind is list else forms.CharField)(widget=widget, **shared)


def _bare(annotation: Any) -> Any:
    """`Annotated[list[str], …] | None` is a list."""
    while (origin := get_origin(annotation)) not in (None, list, dict):
        annotation = get_args(annotation)[0]
    return origin or annotation


def _text(value: Any) -> Any:
    return ", ".join(value) if isinstance(value, list) else value
