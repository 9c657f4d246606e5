"""Makes staged bills current, spreads their shared charges, and clears away or brings back those that they replace."""

from collections.abc import Iterable, Sequence
from datetime import date, datetime

from django.db import transaction
from django.db.models import Max, Q, QuerySet, Sum

from accounts.access import require_admin
from accounts.models import User, audit
from billing.accrual import records, rollup
from billing.bills import lines
from billing.bills.formats import closing
from billing.days import midnight
from billing.models import Bill, BillingSettings, Bucket, Charge, Import, RunLine, SpreadRule
from billing.money import ZERO, share_out
from providers.stores import store_named
from skyfare.errors import BadInput

FETCHED_COPIES = 3
NEEDED = (Bill.State.CURRENT, Bill.State.REMOVED)


def current_bills() -> QuerySet[Bill]:
    return Bill.objects.filter(state=Bill.State.CURRENT)


def past_bills() -> QuerySet[Bill]:
    return Bill.objects.filter(state__in=[Bill.State.REPLACED, Bill.State.REMOVED])


def total_up(bill: Bill) -> None:
    """Applies the spreading rules to a bill's charges, ranks its runs' lines and adds up its terms."""
    rules = SpreadRule.objects.filter(provider__in=["", bill.provider]).order_by("provider")
    for rule in {rule.kind: rule for rule in rules}.values():  # a cloud's own rule comes last, and wins
        Charge.objects.bulk_create(_spread(bill, rule), 1000)
    lines.store_run_lines(bill)
    others = bill.charges.filter(bucket__in=set(Bucket.values) - {Bucket.RUN}).values_list("bucket")
    terms = {bucket: sums for bucket, *sums in others.annotate(Sum("billed"), Sum("effective"))}
    run_sums = bill.run_lines.aggregate(Sum("billed"), Sum("effective"))
    terms[Bucket.RUN] = [amount or ZERO for amount in run_sums.values()]
    billed = dict.fromkeys(Bucket.values, ZERO) | {bucket: sums[0] for bucket, sums in terms.items()}
    bill.runs, bill.shared, bill.leaked = billed[Bucket.RUN], billed[Bucket.SHARED], billed[Bucket.LEAK]
    bill.not_ours = billed[Bucket.NOT_OURS] + bill.leaked
    bill.effective = sum((sums[1] for sums in terms.values()), ZERO)
    bill.save(update_fields=["runs", "shared", "not_ours", "leaked", "effective"])
    bill.stale_marks.create()  # for billing.outside.sums


def _spread(bill: Bill, rule: SpreadRule) -> list[Charge]:
    """The runs' shares, and a negative shared charge that offsets them. The original charge is unchanged."""
    kinds = [rule.kind, "unused"] if rule.kind == SpreadRule.Kind.COMMITMENT else [rule.kind]
    pool = bill.charges.filter(bucket=Bucket.SHARED, kind__in=kinds).aggregate(b=Sum("billed"), e=Sum("effective"))
    usage = bill.charges.filter(kind__in=["usage", "covered"]).exclude(bucket=Bucket.SHARED)
    users = usage.values_list("record").annotate(weight=Sum("effective"), last=Max("day")).filter(weight__gt=0)
    recipients = [row for row in users.order_by("record") if row[0] or rule.among == SpreadRule.Among.ALL_USAGE]
    if not (pool["b"] or pool["e"]) or not any(record for record, _, _ in recipients):
        return []
    weights = [weight for _, weight, _ in recipients]
    shares = zip(recipients, share_out(pool["b"], weights), share_out(pool["e"], weights), strict=True)
    common = {"bill": bill, "basis": Charge.Basis.SPREAD, "kind": rule.kind, "until": bill.through}
    given = [
        Charge(
            bucket=Bucket.RUN, record_id=record, day=day, item=f"Share of {rule.kind}", billed=b, effective=e, **common
        )
        for (record, _, day), b, e in shares
        if record
    ]
    offset = {"billed": -sum(each.billed for each in given), "effective": -sum(each.effective for each in given)}
    return [*given, Charge(bucket=Bucket.SHARED, day=bill.period, item="Spread over runs", **offset, **common)]


def records_on(bills: Iterable[Bill]) -> set[int]:
    return set(RunLine.objects.filter(bill__in=list(bills)).values_list("record", flat=True).distinct())


@transaction.atomic
def make_current(
    staged: Sequence[Bill], cause: str, old: Sequence[Bill] = (), state: str = Bill.State.REPLACED
) -> None:
    """All of a delivery takes effect at once, and the `old` bills stop counting."""
    BillingSettings.lock()
    Bill.objects.filter(pk__in=[bill.pk for bill in old]).update(state=state)
    Bill.objects.filter(pk__in=[bill.pk for bill in staged]).update(state=Bill.State.CURRENT)
    records.refresh(records_on([*staged, *old]), cause[-300:])
    for bill in [*staged, *old]:
        if bill.amortized:  # it overrides the actual bill's effective costs
            rollup.mark_where_charged(Q(bill__provider=bill.provider, bill__period=bill.period))


def under_another_name(delivery: Import) -> Q:
    """Bills from the same files or the same account's export, which must not count twice under a new source."""
    same = Q(delivery__digest=delivery.digest) if delivery.digest and not delivery.simulated else Q(pk__in=[])
    return same | Q(delivery__account=delivery.account_id) if delivery.account_id else same


def require_restorable(bill: Bill) -> None:
    if bill.state == Bill.State.CURRENT:
        raise BadInput(f"Bill {bill.pk} already counts.")
    if not bill.restorable:
        raise BadInput(f"Only the totals of bill {bill.pk} are kept. Import its files again, with --replace.")


def restored_with(bill: Bill) -> list[Bill]:
    """The bill, and those of its month in other currencies: a delivery restates them together."""
    siblings = Bill.objects.filter(**bill.slot(), delivery=bill.delivery_id, state=Bill.State.REPLACED)
    return [bill, *(each for each in siblings.exclude(pk=bill.pk) if bill.delivery_id and each.restorable)]


def bring_back(bills: list[Bill]) -> list[Bill]:
    """Makes the bills of `restored_with`, which have their charges, current again. Returns those that they displace."""
    bill = bills[0]
    others = current_bills().filter(provider=bill.provider, account=bill.account, simulated=bill.simulated)
    if bill.delivery:
        same = Q(source=bill.source) | under_another_name(bill.delivery)
        covering = month_or_cycle(bill.format, bill.period, filed_before=bill.period, reaching=bill.through)
        others = others.filter(same, covering, amortized=bill.amortized).exclude(delivery=bill.delivery)
        left_behind = bill.delivery.bills.filter(**bill.slot()).exclude(pk__in=[each.pk for each in bills])
        others = others.exclude(currency__in=left_behind.values("currency"))
    else:
        same_days = Q(period__lt=bill.through.date(), through__gt=midnight(bill.period))
        others = others.filter(Q(source=bill.source) | same_days, delivery=None)
    old = list(others)
    if not bill.has_lines:  # the rules for shared charges may have changed since
        for each in bills:
            each.charges.filter(basis=Charge.Basis.SPREAD).delete()
            total_up(each)
    make_current(bills, f"the bill {bill} was restored", old)
    return old


def month_or_cycle(form: str, period: date, *, filed_before: date, reaching: datetime) -> Q:
    """The bills of this month and, in a format whose cycles may span two, those that run on to some moment."""
    cycles = Q(period__lt=filed_before, through__gte=reaching) if closing.may_outlast_its_month(form) else Q()
    return Q(period=period) | cycles


def mark_final(bills: Sequence[Bill]) -> None:
    if bills:
        with transaction.atomic():
            BillingSettings.lock()
            Bill.objects.filter(pk__in=[bill.pk for bill in bills]).update(final=True)
            records.refresh(records_on(bills))


def respread() -> None:
    """Applies changed spread rules to every current bill."""
    for pk in list(current_bills().values_list("pk", flat=True)):
        with transaction.atomic():
            BillingSettings.lock()
            for bill in current_bills().filter(pk=pk):
                bill.charges.filter(basis=Charge.Basis.SPREAD).delete()
                total_up(bill)
                records.refresh(records_on([bill]), "the rules for shared charges changed")


def remove(user: User, bill: Bill) -> None:
    require_admin(user, "remove a bill")
    with transaction.atomic():
        BillingSettings.lock()
        if not current_bills().filter(pk=bill.pk).exists():
            raise BadInput(f"Bill {bill.pk} no longer counts. `skyfare bills list` shows those that do.")
        make_current([], f"the bill {bill} was removed", [bill], Bill.State.REMOVED)
        audit(user, "bill.remove", bill, total=bill.exact_total, currency=bill.currency)
    clear(Bill.objects.filter(pk=bill.pk))


def clear(bills: QuerySet[Bill]) -> None:
    """Deletes the charges of bills that do not count, a few at a time, if their lines can bring them back."""
    for bill in bills.exclude(state=Bill.State.CURRENT).select_related("delivery"):
        if bill.has_lines or bill.state == Bill.State.STAGED:
            while some := list(bill.charges.values_list("pk", flat=True)[:5000]):
                Charge.objects.filter(pk__in=some).delete()
            bill.run_lines.all().delete()
            bill.subjects.all().delete()
    bills.filter(state=Bill.State.STAGED).delete()


def forget_old_lines() -> None:
    """An export is fetched several times a day, so only its last few copies of a month are kept. Uploads all are."""
    stored = Import.objects.filter(state=Import.State.DONE).exclude(folder="")
    needless = list(stored.filter(bills=None))
    for delivery in stored.filter(Q(account__isnull=False) | Q(simulated=True)).exclude(bills__state__in=NEEDED):
        later = [Bill.objects.filter(**bill.slot(), pk__gt=bill.pk).count() for bill in delivery.bills.all()]
        needless += [delivery] * (bool(later) and min(later) > FETCHED_COPIES)
    for delivery in needless:
        store_named(delivery.store).delete([delivery.lines_key])
        Import.objects.filter(pk=delivery.pk).update(folder="")
