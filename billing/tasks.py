import fcntl
import subprocess
import sys

from celery import shared_task
from django.conf import settings
from django.utils import timezone

from billing.accrual import rollup
from billing.bills import fetching, ledger, sandbox
from billing.budgets import alerts, enforcement
from billing.models import Alert, BillingSettings, Import
from billing.outside import sums
from billing.statements import mail
from jobs.pacing import is_behind

fetch_bills = shared_task(fetching.fetch, name="billing.tasks.fetch_bills", queue="long")
deliver_alerts = shared_task(alerts.deliver, name="billing.tasks.deliver_alerts", queue="long")
mail_statements = shared_task(mail.send_due, name="billing.tasks.mail_statements", queue="long", every=600)


@shared_task(queue="long", every=30)
def sum_stale_days() -> None:
    if not is_behind():  # reports and budgets read a stale day from its accruals, so they lose nothing meanwhile
        rollup.refresh()


@shared_task(queue="long", every=600)
def respread() -> None:
    if changed_at := BillingSettings.objects.values_list("spread_changed_at", flat=True).first():
        ledger.respread()
        BillingSettings.objects.filter(spread_changed_at=changed_at).update(spread_changed_at=None)


@shared_task(queue="long", every=30)
def sum_stale_bills() -> None:
    sums.refresh()
    sums.clear()


@shared_task(queue="short", every=10)
def send_due() -> None:
    """Finds whatever a lost message or a killed process left undone."""
    now = timezone.now()
    if _importer_needed():
        read_imports.apply_async(expires=10)
    for export in fetching.exports().filter(due_at__lte=now):
        fetch_bills.apply_async([export.pk], expires=10)
    enforcement.watch()
    if Alert.objects.filter(due_at__lte=timezone.now()).exists():
        deliver_alerts.apply_async(expires=10)


def _importer_needed() -> bool:
    busy = BillingSettings.objects.filter(lease__isnull=False, lease_until__gt=timezone.now())
    return Import.objects.filter(state__in=[Import.State.QUEUED, Import.State.READING]).exists() and not busy.exists()


@shared_task(queue="long")
def read_imports() -> None:
    while _importer_needed():  # checked again, in case an import was queued while the lock was held
        if not _run_importer():
            return


def _run_importer() -> bool:
    """One at a time on a host. The lease alone is not enough: an importer takes it only once it has started up."""
    with (settings.HOME / "importer.lock").open("w") as lock:
        try:
            fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            return False
        command = [sys.executable, str(settings.ROOT / "manage.py"), "read_imports"]
        with subprocess.Popen(command, stdin=subprocess.PIPE) as importer:  # it holds our pipe, so it ends when we do
            return importer.wait() == 0


@shared_task(queue="long", every=60)
def issue_sandbox_bills() -> None:
    sandbox.issue(close=False)
