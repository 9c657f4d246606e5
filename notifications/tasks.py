from celery import shared_task
from django.db.models import Min

from notifications import experiments, outbox

RECEIVERS_AT_ONCE = 4  # so that slow ones leave most of the long pool to the clouds

deliver = shared_task(outbox.deliver, name="notifications.tasks.deliver", queue="long")
notice_ends = shared_task(experiments.notice_ends, name="notifications.tasks.notice_ends", queue="short", every=5)


@shared_task(queue="short", every=5)
def send_due() -> None:
    longest_due = outbox.due().values("subscription").annotate(since=Min("due_at")).order_by("since")
    for row in longest_due[:RECEIVERS_AT_ONCE]:
        deliver.apply_async([row["subscription"]], expires=5)


@shared_task(queue="short", every=60)
def notice_long_waits() -> None:
    outbox.notice_long_waits()
    outbox.forget_old()
