from celery import shared_task

from web import status


@shared_task(queue="short", every=status.ROLL_CALL_SECONDS)
def answer_short() -> None:
    status.answer_roll_call("short")


@shared_task(queue="long", every=status.ROLL_CALL_SECONDS)
def answer_long() -> None:
    status.answer_roll_call("long")
