from collections.abc import Callable
from typing import Any

from celery import shared_task

from jobs import scheduling
from jobs.clouds import checks, teams
from jobs.experiments import turns
from jobs.models import Service
from jobs.reconciler import migration, step, waiting
from jobs.reconciler.machines import calls, firewalls, sweeper
from jobs.runs import unsaved
from jobs.services import replicas
from jobs.storage import logs, uploads
from jobs.storage.checkpoints import locations, pruning
from providers.models import CloudAccount


def _task(name: str, function: Callable[..., None], **options: Any) -> Any:
    """Messages name a task as this module's, wherever its function is."""
    return shared_task(function, name=f"{__name__}.{name}", **options)


reconcile = _task("reconcile", step.reconcile, queue="short")
call_cloud = _task("call_cloud", calls.call_cloud, queue="long")
# Work for runs without machines gives way to the rest: see operations.workers.
reconsider = _task("reconsider", step.reconcile, queue="short", gives_way=True)
launch = _task("launch", calls.call_cloud, queue="long", gives_way=True)
# Changes ask for a look at once. This one is for what only drifts, as slack and budgets do, and for a lost message.
look_at_waiting = _task("look_at_waiting", waiting.look, queue="short", gives_way=True, every=60)
sweep_account = _task("sweep_account", sweeper.sweep, queue="long")
reopen_ssh = _task("reopen_ssh", firewalls.reopen, queue="long")
prune_checkpoints = _task("prune_checkpoints", pruning.prune, queue="long", gives_way=True)
choose_checkpoint_store = _task("choose_checkpoint_store", locations.choose_store, queue="long")
check_account = _task("check_account", checks.perform, queue="long")
adjust_service = _task("adjust_service", replicas.adjust, queue="long")
send_due = _task("send_due", scheduling.send_due, queue="short", every=1)
drive_sweep = _task("drive_sweep", turns.drive, queue="short")
drive_sweeps = _task("drive_sweeps", turns.drive_all, queue="short", every=2)
record_uptime = _task("record_uptime", migration.record_uptime, queue="short", every=60)
archive_logs = _task("archive_logs", logs.archive, queue="long", every=30)
sweep_checkpoints = _task("sweep_checkpoints", pruning.sweep, queue="long", every=20)
warn_of_unsaved_work = _task("warn_of_unsaved_work", unsaved.warn_owners, queue="short", every=60)
remove_unneeded_uploads = _task("remove_unneeded_uploads", uploads.remove_unneeded, queue="long", every=3600)
end_lost_access = _task("end_lost_access", teams.end_lost_access, queue="short", every=30)
resume_checks = _task("resume_checks", checks.resume, queue="short", every=15)


@shared_task(queue="short", every=300)
def sweep_all() -> None:
    for pk in CloudAccount.objects.values_list("pk", flat=True):
        sweep_account.apply_async([pk], expires=300)


@shared_task(queue="short", every=30)
def reopen_all_ssh() -> None:
    for pk in firewalls.accounts_cut_off():
        reopen_ssh.apply_async([pk], expires=30)


@shared_task(queue="short", every=2)
def adjust_services() -> None:
    for pk in Service.objects.exclude(state=Service.State.DOWN).values_list("pk", flat=True):
        adjust_service.apply_async([pk], expires=2)
