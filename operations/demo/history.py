"""Three months of simulated history, so that a newcomer sees full dashboards."""

from collections.abc import Iterator, Sequence
from datetime import date, timedelta
from decimal import Decimal
from typing import Any

from django.db import transaction
from django.db.models import Min, Sum
from django.utils import timezone

from accounts.access import require_admin
from accounts.models import Team, User, audit
from billing.accrual import rollup
from billing.bills import ledger, summaries
from billing.days import DAY, midnight, next_month
from billing.models import USD, Bill, Bucket, Budget, Charge, DailyAccrual, Import
from core.money import exact_text, to_millionths
from operations.demo import invented, outside, sweep
from operations.demo.rows import Rows, drift
from pricing import offers, polling
from pricing.models import Offer, PriceChange
from providers.registry import any_cloud_connected, require_sandbox, sandbox_account
from providers.sandbox.bills import DISCOUNTS, TAX, TRANSFER
from skyfare.errors import Refused, Unavailable

DEMO_OWNER = "the demo"  # no person's name has a space, and every other service's has brackets
DAYS = 91
RUNS = 600
DAYS_BEHIND = {"aws": 1, "gcp": 2, "azure": 3, "lambda": 6}  # how far each cloud's bill lags
HEADROOM = [Decimal(share) for share in ("1.4", "1.0", "1.8", "1.2")]  # each team's budget, by its last 30 days


def fill(user: User, count: int = RUNS) -> dict[str, Any]:
    require_admin(user, "fill in the demo")
    require_sandbox(user)
    if not offers.current(True).exists():
        polling.poll(sandbox_account().pk)
    with transaction.atomic():
        User.objects.select_for_update(no_key=True).get(pk=user.pk)
        if any_cloud_connected() or User.objects.filter(username=DEMO_OWNER).exists():
            raise Refused(
                "The demo is for an installation with no cloud and no demo yet, because its teams and budgets stay. "
                "Start another with `SKYFARE_HOME=~/skyfare-demo skyfare server start --port 0`."
            )
        listed = list(offers.current(True).filter(count__gt=0).order_by("pk"))
        if not listed:
            raise Unavailable("The simulated market has no GPU offers yet. Try again in a moment.")
        teams = {name: Team.objects.get_or_create(name=name)[0] for name, *_ in invented.EXPERIMENTS}
        bills = _add_runs(count, teams, listed)
        _add_budgets(list(teams.values()))
        PriceChange.objects.bulk_create(_past_prices(listed), 1000)
        audit(user, "sandbox.demo", f"{count} runs")
    rollup.refresh()
    return {"runs": count, "teams": sorted(teams), "bills": bills, "days": DAYS, "simulated": True}


def _add_runs(count: int, teams: dict[str, Team], listed: list[Offer]) -> int:
    now, owner = timezone.now(), User.objects.create_user(DEMO_OWNER, is_service=True)
    rows, bills = Rows(owner, teams, listed), _Bills(now.date())
    swept = list(sweep.invent(now, listed))
    every = [*invented.invent(count - len(swept), now - DAYS * DAY, now, listed), *swept]
    every.sort(key=lambda past: past.attempts[0].started_at)
    runs = [(rows.add_run(past, serial), past) for serial, past in enumerate(every, 1)]
    bills.charge(rows.store())
    sweep.store([(run, past) for run, past in runs if past.losses])
    rollup.mark(now.date() - n * DAY for n in range(DAYS + 1))
    return bills.close()


class _Bills:
    """A bill for each cloud and month, at the sandbox's discounts."""

    def __init__(self, today: date) -> None:
        self.today = today
        self.bills: dict[tuple[str, date], Bill] = {}
        self.delivery = Import.objects.create(names=["The demo's bills"], simulated=True, state=Import.State.DONE)

    def charge(self, days: Sequence[DailyAccrual]) -> None:
        Charge.objects.bulk_create([charge for day in days for charge in self._charges(day)], 500)

    def _charges(self, day: DailyAccrual) -> Iterator[Charge]:
        attempt = day.record.attempt
        provider, period = attempt.offer.provider, day.day.replace(day=1)
        reach, end = self.today - DAYS_BEHIND[provider] * DAY, next_month(period)
        if day.day >= reach:
            return
        if (provider, period) not in self.bills:
            self.bills[provider, period] = Bill.objects.create(
                provider=provider, account="sandbox", source="demo", period=period, simulated=True, currency=USD,
                delivery=self.delivery, format="Simulated", through=midnight(min(reach, end)),
                final=end + 7 * DAY <= self.today, exact_total="0",
            )  # fmt: skip
        items = {f"{attempt.offer.instance_type} ({attempt.offer.market})": 1 - DISCOUNTS[provider]}
        for item, share in (items if provider == "lambda" else {**items, "Data transfer": TRANSFER}).items():
            amount = to_millionths(day.accrued * share)
            yield Charge(
                bill=self.bills[provider, period], bucket=Bucket.RUN, record=day.record, basis=Charge.Basis.TAG,
                day=day.day, until=midnight(day.day + DAY), resource=f"sim-{attempt.key}", tag=attempt.key,
                kind="usage", service="Compute", item=item, billed=amount, effective=amount,
            )  # fmt: skip

    def close(self) -> int:
        for bill in self.bills.values():
            Charge.objects.bulk_create(outside.charges(bill, self.today - DAYS * DAY), 500)
            usage = bill.charges.aggregate(sum=Sum("billed"))["sum"]
            tax = to_millionths(usage * TAX)
            when = {"day": bill.period, "until": bill.through}
            bill.charges.create(bucket=Bucket.SHARED, kind="tax", item="Tax", billed=tax, effective=tax, **when)
            bill.exact_total, bill.rows = exact_text(usage + tax), bill.charges.count()
            bill.save()
            ledger.total_up(bill)
        ledger.make_current(list(self.bills.values()), "the demo was filled in")
        self.delivery.rows, self.delivery.progress = sum(bill.rows for bill in self.bills.values()), 1
        self.delivery.result = summaries.summary(list(self.bills.values())) | {"formats": ["Simulated"], "notes": []}
        self.delivery.save()
        return len(self.bills)


def _add_budgets(teams: Sequence[Team]) -> None:
    """They only warn, so that they block no real run."""
    recent = DailyAccrual.objects.filter(day__gt=timezone.now().date() - 30 * DAY)
    for team, headroom in zip(teams, HEADROOM, strict=True):
        spent = recent.filter(record__attempt__run__team=team).aggregate(sum=Sum("accrued"))["sum"] or 0
        limits = {"monthly": round(spent * headroom + 100, -2), "action": Budget.Action.WARN}
        Budget.objects.get_or_create(team=team, experiment="", defaults=limits)


def _past_prices(listed: Sequence[Offer]) -> Iterator[PriceChange]:
    first = dict(PriceChange.objects.filter(offer__in=listed).values_list("offer").annotate(Min("at")))
    for offer in listed:
        start = first.get(offer.pk, timezone.now())
        for at in (start - n * timedelta(hours=12) for n in (range(1, 62) if offer.market == "spot" else [61])):
            yield PriceChange(offer=offer, at=at, price_per_hour=round(offer.price_per_hour * drift(offer, at), 4))
