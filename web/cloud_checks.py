"""The Clouds page's part for checks: starting one, buying its test machine, and its report."""

from datetime import timedelta
from typing import Any

from django.contrib import messages
from django.http import HttpRequest, HttpResponse
from django.shortcuts import get_object_or_404, redirect
from django.utils import timezone
from django.utils.http import content_disposition_header
from django.views.decorators.http import require_POST

from accounts.access import found, require_admin, signed_in
from jobs.clouds import checks, report
from jobs.models import AccountCheck
from providers.models import SANDBOX, CloudAccount
from skyfare.checks import ANY_GPU, trial_text
from skyfare.errors import Refused

BADGES = {"ok": "good", "note": "warn", "failed": "bad", "not tried": "untried"}
UNATTENDED_AFTER = timedelta(minutes=1)


def shown(row: AccountCheck, account: CloudAccount | None) -> dict[str, Any]:
    check, now = checks.describe(row), timezone.now()
    proposed = trial_text(row.trial) if checks.can_launch(row) and account and account.enabled else ""
    findings = [each | {"badge": BADGES[each["state"]]} for each in check["findings"]]
    if proposed:  # the offer takes the place of the advice to get one
        findings[-1]["fix"] = ""
    return check | {
        "findings": findings,
        "proposed": proposed,
        "internal": bool(account and account.descriptor.owned),
        "at": row.looked_at,
        "old": check["done"] and row.created_at < now - checks.FORGET_AFTER,
        "changing": row.is_change and not row.looked_at,
        "refused": row.is_change and not row.stored and row.looked_at,
        "unattended": not (row.looked_at or row.lease) and row.created_at < now - UNATTENDED_AFTER,
    }


@require_POST
def check(request: HttpRequest, name: str) -> HttpResponse:
    account = get_object_or_404(CloudAccount.objects.exclude(cloud=SANDBOX), name=name)
    checks.check(signed_in(request), account, gpus=ANY_GPU if "gpus" in request.POST else "")
    return redirect("clouds")


@require_POST
def launch(request: HttpRequest, pk: int) -> HttpResponse:
    try:
        checks.launch(signed_in(request), pk)
    except Refused as error:
        messages.error(request, error.message)
    return redirect("clouds")


def download_report(request: HttpRequest, pk: int) -> HttpResponse:
    require_admin(signed_in(request), "check a cloud")
    row = found(AccountCheck.objects.filter(pk=pk), checks.GONE)
    headers = {"Content-Disposition": content_disposition_header(True, f"skyfare-check-{row.name}.txt")}
    return HttpResponse(report.text(row), content_type="text/plain; charset=utf-8", headers=headers)
