from celery import shared_task

from operations import retention


@shared_task(queue="long", every=6 * 3600)
def apply_retention() -> None:
    retention.apply()
