from typing import Any

from django import forms
from django.conf import settings
from django.db.models import Max
from django.http import HttpRequest, HttpResponse, QueryDict
from django.shortcuts import redirect, render
from django.views.decorators.debug import sensitive_post_parameters

from accounts.access import require_admin, signed_in
from accounts.models import Installation
from jobs.clouds import checks, hosts
from jobs.models import AccountCheck
from operations import status
from providers.descriptors import describe
from providers.models import SANDBOX, CloudAccount
from skyfare.clouds import CLOUD_NAMES
from skyfare.clouds.credentials import has_expired
from skyfare.errors import BadInput
from web import cloud_checks
from web.cloud_credentials import CredentialsForm
from web.cloud_settings import SettingsForm, refused_while_changing


class ConnectForm(CredentialsForm):
    name = forms.SlugField(max_length=50, required=False, help_text="Only for a second account in the same cloud.")
    force = forms.BooleanField(
        label="Replace them anyway",
        required=False,
        help_text="Even if the new credentials cannot see the account's machines, which Skyfare could then not remove.",
    )
    last_check = forms.IntegerField(widget=forms.HiddenInput, required=False, min_value=0, max_value=2**62)

    def __init__(self, cloud: str, data: QueryDict | None) -> None:
        super().__init__(cloud, data, initial={"last_check": AccountCheck.objects.aggregate(n=Max("pk"))["n"] or 0})
        self.connected = list(CloudAccount.objects.filter(cloud=cloud).values_list("name", flat=True))
        if not self.connected:
            del self.fields["force"]

    def is_current(self) -> bool:
        """Whether nobody has changed the account since the page was opened. If someone has, the form says so once."""
        name, seen = self.cleaned_data["name"] or self.cloud, self.cleaned_data["last_check"]
        if seen is not None and (new := AccountCheck.objects.filter(name=name, stored=True, pk__gt=seen).last()):
            self.data = self.data.copy()  # type: ignore[attr-defined]
            self.data["last_check"] = new.pk
            self.add_error(None, f"{new.user} changed {name} after you opened the page. Send this again to replace it.")
            return False
        return not refused_while_changing(self, name)


@sensitive_post_parameters()
def connect(request: HttpRequest, cloud: str) -> HttpResponse:
    require_admin(user := signed_in(request), "connect a cloud")
    form = ConnectForm(cloud, request.POST or None)
    rules = SettingsForm(cloud, request.POST or None)
    if form.is_valid() and rules.is_valid() and form.is_current():
        given = {key: value for key, value in rules.changes().items() if value}  # connecting again keeps the others
        try:
            name, force = form.cleaned_data["name"], form.cleaned_data.get("force", False)
            checks.connect(user, cloud, form.credentials, name=name, settings=given, force=force)
        except BadInput as error:
            if error.field == "settings":
                rules.add_refusal(error)
            else:
                form.add_error("name" if error.field == "name" else "pasted", error.message)
        else:
            return redirect("clouds")
    return render(request, "web/connect_cloud.html", {"form": form, "rules": rules, "provider": describe(cloud)})


def clouds(request: HttpRequest) -> HttpResponse:
    require_admin(signed_in(request), "manage cloud accounts")
    accounts = {each.name: each for each in CloudAccount.objects.exclude(cloud=SANDBOX)}
    latest = {each.name: each for each in AccountCheck.objects.select_related("run").order_by("pk")}
    described = {
        name: cloud_checks.shown(each, accounts.get(name))
        for name, each in latest.items()
        if name in accounts or (each.is_change and not each.stored)  # any other is of an account that was deleted
    }
    polls = {each["name"]: each["poll"] for each in status.accounts()}
    listed = {name: hosts.of_account(each) for name, each in accounts.items() if each.descriptor.hosts}
    rows = [
        {
            "name": name,
            "account": accounts.get(name),
            "check": described.get(name),
            "state": _state(accounts.get(name), polls.get(name), described.get(name, {}), listed.get(name, [])),
            "hosts": listed.get(name),
        }
        for name in sorted({*accounts, *described})
    ]
    context = {
        "rows": rows,
        "busy": not all(each["done"] for each in described.values()),
        "connected": bool(accounts),
        "all_off": not any(each.enabled for each in accounts.values()),
        "sandbox": not settings.DEPLOYED or Installation.get().sandbox_when_deployed,
        "clouds": CLOUD_NAMES,
    }
    return render(request, "web/clouds.html", context)


def _state(
    account: CloudAccount | None, poll: str | None, check: dict[str, Any], its_hosts: list[hosts.Host]
) -> tuple[str, str]:
    """A badge's tone and words. The account as it is now comes first, because a check may be old."""
    if not account:
        return ("bad", "not connected") if check["done"] else ("", "being checked")
    if (credential := account.credential)["expires_at"] and has_expired(credential):
        return "bad", "credentials expired"
    if not account.enabled:
        return "", "turned off"
    if unusable := sum(each["state"] == "unusable" for each in its_hosts):
        return "bad" if unusable == len(its_hosts) else "warn", f"{unusable} of {len(its_hosts)} hosts unusable"
    if its_hosts and poll != "late":  # the hosts say more than an old check does
        return "good", "connected"
    if poll == "failing":
        return "bad", "prices failing"
    if check and check["done"] and not check["ok"] and not check["refused"]:
        return "bad", "failed its last check"
    return ("warn", "prices late") if poll == "late" else ("good", "connected")
