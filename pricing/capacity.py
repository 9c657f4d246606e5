"""How many GPUs each owned account has, and the GPU time that this adds up to each day."""

from collections import Counter
from collections.abc import Iterator, Sequence
from datetime import UTC, date, datetime, time, timedelta

from django.db import transaction
from django.db.models import F

from pricing.models import DailyCapacity
from providers.base import Capacity
from providers.models import CloudAccount

BELIEVED_FOR = timedelta(days=1)  # machines that nobody has counted for longer are not taken to be there


@transaction.atomic
def record(account_id: int, counted: Sequence[Capacity], now: datetime) -> None:
    account = CloudAccount.objects.select_for_update(no_key=True).get(pk=account_id)
    for accelerator, day, gpu_seconds in since_last_count(account, now):
        row, _ = DailyCapacity.objects.get_or_create(
            account=account, accelerator=accelerator, day=day, simulated=account.in_sandbox
        )
        DailyCapacity.objects.filter(pk=row.pk).update(gpu_seconds=F("gpu_seconds") + gpu_seconds)
    gpus = Counter[str]()
    for each in counted:
        gpus[each.accelerator] += each.gpus
    CloudAccount.objects.filter(pk=account_id).update(capacity=dict(gpus), counted_at=now)


def since_last_count(account: CloudAccount, now: datetime) -> Iterator[tuple[str, date, float]]:
    """The GPU-seconds that are not stored yet, by kind and day."""
    start = account.counted_at or now
    until = min(now, start + BELIEVED_FOR)
    while start < until:
        end = min(until, datetime.combine(start.date() + timedelta(days=1), time(), UTC))
        for accelerator, gpus in account.capacity.items():
            yield accelerator, start.date(), gpus * (end - start).total_seconds()
        start = end
