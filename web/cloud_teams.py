"""The page on which an admin chooses the teams that may use an account's owned machines."""

import json
from typing import Any

from django import forms
from django.http import HttpRequest, HttpResponse
from django.shortcuts import redirect, render

from accounts.access import found, require_admin, signed_in
from accounts.models import Team
from jobs.clouds import teams
from providers.models import SANDBOX, CloudAccount


class TeamsForm(forms.Form):
    who = forms.ChoiceField(
        label="Who may use these machines",
        choices=[("all", "Every team"), ("some", "Only the teams that are ticked")],
    )
    teams = forms.ModelMultipleChoiceField(
        Team.objects.order_by("name"),
        required=False,
        widget=forms.CheckboxSelectMultiple,
        help_text="Runs of a team that loses them are told to save, and leave within two minutes.",
    )
    opened_with = forms.CharField(widget=forms.HiddenInput, required=False)

    def __init__(self, account: CloudAccount, data: Any) -> None:
        self.stored = json.dumps(account.team_names)
        who = "some" if account.restricted else "all"
        super().__init__(data, initial={"who": who, "teams": account.teams.all(), "opened_with": self.stored})

    def clean(self) -> None:
        asked = self.cleaned_data
        if asked.get("opened_with") not in ("", self.stored):
            self.data = self.data.copy()  # type: ignore[attr-defined]
            self.data["opened_with"] = self.stored
            self.add_error(None, "Someone changed this after you opened the page. Save again to replace their choice.")
        if asked.get("who") == "all" and asked.get("teams") and self.stored == "null":
            self.add_error("who", "Teams are ticked. Choose “Only the teams that are ticked”, or untick them.")


def choose(request: HttpRequest, name: str) -> HttpResponse:
    require_admin(user := signed_in(request), "choose who may use an account")
    account = found(CloudAccount.objects.exclude(cloud=SANDBOX).filter(name=name), f"No account is named {name}.")
    form = TeamsForm(account, request.POST or None)
    if account.descriptor.owned and form.is_valid():
        chosen = [team.name for team in form.cleaned_data["teams"]]
        teams.allow(user, account, chosen if form.cleaned_data["who"] == "some" else None)
        return redirect("clouds")
    return render(request, "web/cloud_teams.html", {"account": account, "form": form})
