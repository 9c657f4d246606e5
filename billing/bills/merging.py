"""Joins a delivery to what is stored, so that each month has one current bill with every line that counts."""

import shutil
from collections.abc import Iterator
from dataclasses import asdict, dataclass, field, replace
from datetime import date, timedelta
from pathlib import Path
from typing import Any

import pyarrow as pa
from django.db.models import Q

from billing.bills import ledger
from billing.bills.formats import BillError, Options, closing, kept, overlap, versions
from billing.bills.formats.overlap import Origin, Piece
from billing.bills.formats.scan import BillTotals, Key, Scan, rescan
from billing.days import midnight, next_month
from billing.models import Bill, Import
from billing.money import exact_sum
from core.money import exact_text
from providers.stores import DiskStore, store_named

Month = tuple[str, str, date]  # a provider, an account and a period


@dataclass
class Stored:
    """A current bill, with its lines by the import that brought them."""

    bill: Bill
    path: Path
    pieces: dict[int, Piece]
    seen: list[int]


@dataclass
class Outcome:
    scan: Scan  # of the bills to store
    origins: dict[Month, dict[str, Any]] = field(default_factory=dict)  # these two as in Bill
    seen: dict[Month, list[int]] = field(default_factory=dict)
    replaced: list[Bill] = field(default_factory=list)
    unchanged: list[Bill] = field(default_factory=list)
    extended: set[Month] = field(default_factory=set)  # months that keep some stored lines
    notes: list[str] = field(default_factory=list)


def on_disk(store_name: str, key: str, folder: Path) -> Path:
    store = store_named(store_name)
    if isinstance(store, DiskStore):
        return store.path(key)
    if not (path := folder / key.replace("/", "-")).exists():
        with store.open(key) as stored, path.open("wb") as copy:
            shutil.copyfileobj(stored, copy, 2**20)
    return path


def month_of(bill: Bill) -> Month:
    return bill.provider, bill.account, bill.period


def merge(delivery: Import, found: Scan, options: Options, folder: Path) -> Outcome:
    """Raises BillError where the files do not show what should count."""
    outcome, months = Outcome(found), dict[Month, list[BillTotals]]()
    for each in found.bills():
        months.setdefault(each.key[:3], []).append(each)
    origins = {month: _origin(delivery, found, totals[0]) for month, totals in months.items()}
    compared: dict[Month, list[Bill]] = {}
    for month, totals in months.items():
        bills, origin = list(_rivals(delivery, totals[0], options)), origins[month]
        outcome.origins[month] = {str(delivery.pk): asdict(origin)}
        if bills and all(_is_repeat(bill, delivery, options) for bill in bills):
            outcome.unchanged += bills
        elif all(_is_older_whole(bill, month, origin, delivery) for bill in bills):
            outcome.replaced += bills
        else:
            compared[month] = bills
    if not compared and not outcome.unchanged:
        return outcome
    repeated = {month_of(bill) for bill in outcome.unchanged}

    def heap_of(labels: dict[str, Any]) -> Month | None:
        month = found.by_key[Key(*(labels[name] for name in Key._fields))].key[:3]
        return None if month in repeated else month

    heaps = kept.hashed(found.lines, heap_of) if months.keys() - repeated else {}
    new = {month: Piece(origins[month], lines, month[2].isoformat(), mark) for month, (lines, mark) in heaps.items()}
    stored: dict[int, Stored] = {}
    for month, bills in compared.items():
        for bill in bills:
            if bill.pk not in stored:
                stored[bill.pk] = _load(bill, folder, options, months[month])
        _settle(delivery, new[month], [stored[bill.pk] for bill in bills], options, months[month])
    _conclude(outcome, delivery, new, compared, stored, folder)
    return outcome


def _origin(delivery: Import, found: Scan, totals: BillTotals) -> Origin:
    manifests = [manifest for each in found.sets_in(totals.key) for manifest in each.manifests]
    origin = versions.origin(str(delivery), totals, found.bills(), manifests)
    if delivery.account_id:
        return replace(origin, fetched=True, export=origin.export or _fetched_export(delivery))
    return origin


def _fetched_export(delivery: Import) -> str:
    return f"account {delivery.account_id} {delivery.period}"


def _rivals(delivery: Import, totals: BillTotals, options: Options) -> Iterator[Bill]:
    """The current bills that may hold some of the same lines."""
    provider, account, period, _ = totals.key
    bills = ledger.current_bills().filter(provider=provider, account=account, delivery__isnull=False)
    bills = bills.filter(amortized=totals.amortized, simulated=delivery.simulated).select_related("delivery")
    begun = midnight(totals.first_day) + timedelta.resolution
    when = ledger.month_or_cycle(totals.format, period, filed_before=totals.through.date(), reaching=begun)
    yield from bills.filter(when, Q(source=options.source) | ledger.under_another_name(delivery))


def _is_repeat(bill: Bill, delivery: Import, options: Options) -> bool:
    """A bill with no origins is from a release that kept no tags, so its file is worth reading again."""
    assert bill.delivery
    same = bill.delivery.digest == delivery.digest and bill.source == options.source
    return same and bool(bill.origins) and (len(bill.origins) == 1 or not options.replace)


def _is_older_whole(bill: Bill, month: Month, origin: Origin, delivery: Import) -> bool:
    """A newer copy of the same export replaces a bill without any comparing of lines, however many they are."""
    olds = [Origin(**each) for each in bill.origins.values()]
    same = [old for old in olds if origin.export and old.export == origin.export and overlap.is_newer(origin, old)[0]]
    return month_of(bill) == month and (delivery.simulated or len(same) == len(olds) > 0)


def _load(bill: Bill, folder: Path, options: Options, totals: list[BillTotals]) -> Stored:
    assert bill.delivery

    def heap_of(labels: dict[str, Any]) -> int | None:
        return (labels["delivery"] or bill.delivery_id) if _is_on(bill, periods, labels) else None

    periods = _periods_of(bill)
    try:
        path = on_disk(bill.delivery.store, bill.delivery.lines_key, folder)
        heaps = kept.hashed(path, heap_of)
    except FileNotFoundError:
        if options.replace:
            return Stored(bill, folder, {}, [])
        raise BillError(
            f"{_both_totals([bill], totals)}, but the stored lines are missing from the store, so the two cannot be "
            "compared. Give --replace to count this delivery in their place, or --source NAME to count it beside them.",
            code="overlapping_bill",
        ) from None
    pieces = {}
    for pk, (lines, fingerprint) in heaps.items():
        origin = Origin(**bill.origins[str(pk)]) if bill.origins else _first_release_origin(bill, lines)
        pieces[pk] = Piece(origin, lines, bill.period.isoformat(), fingerprint)
    # A bill that was never compared has no fingerprint yet, and is still all of one delivery.
    return Stored(bill, path, pieces, bill.seen or [each.fingerprint for each in pieces.values() if bill.origins])


def lines_of(bill: Bill, folder: Path) -> Scan:
    """One stored bill's lines, summed afresh."""
    assert bill.delivery
    periods, key = _periods_of(bill), Key(*month_of(bill), bill.currency)
    try:
        path = on_disk(bill.delivery.store, bill.delivery.lines_key, folder)
        heaps = kept.hashed(path, lambda labels: _is_on(bill, periods, labels) or None)
    except FileNotFoundError:
        raise BillError(f"The lines of {bill} are missing from the store. Import its files again.") from None
    like = Scan(path, path, {key: BillTotals(key, bill.format, amortized=bill.amortized)})
    return rescan(kept.only(path, [heaps[True][0]["position"]]), like, folder)


def _periods_of(bill: Bill) -> set[date]:
    """A cycle that starts in mid-month is one bill, with lines of two calendar months."""
    following = next_month(bill.period)
    siblings = Bill.objects.filter(delivery=bill.delivery_id, account=bill.account, period=following)
    joined = closing.may_outlast_its_month(bill.format) and not siblings.exists()
    return {bill.period, following} if joined else {bill.period}


def _is_on(bill: Bill, periods: set[date], labels: dict[str, Any]) -> bool:
    same = all(labels[name] == getattr(bill, name) for name in ("provider", "account", "currency"))
    return same and labels["period"] in periods


def _first_release_origin(bill: Bill, lines: Any) -> Origin:
    assert bill.delivery
    siblings = bill.delivery.bills.filter(provider=bill.provider, account=bill.account)
    return Origin(
        name=str(bill.delivery),
        family=bill.format.split()[0],
        month=max(each.period for each in siblings).isoformat(),
        reach=kept.reach(lines).isoformat(),
        month_reach=kept.reach(lines).isoformat(),
        invoiced="" not in bill.invoices,
        export=_fetched_export(bill.delivery) if bill.delivery.account_id else "",
    )


def _settle(delivery: Import, new: Piece, stored: list[Stored], options: Options, totals: list[BillTotals]) -> None:
    renamed = [each.bill for each in stored if each.bill.source != options.source]
    if not delivery.account_id and (mixed := [bill for bill in renamed if len(bill.origins) > 1]):
        reason = f"These files are already part of {mixed[0]}. Import them without a new --source, or remove that bill."
        raise BillError(reason, code="overlapping_bill")
    for_certain = options.replace or renamed or new.origin.fetched
    undated = not new.origin.written
    if not for_certain and undated and any(new.fingerprint in each.seen for each in stored):
        new.kept[:] = False
    choice = "replace" if options.replace else "add" if options.add else ""
    try:
        overlap.settle(new, [old for each in stored for old in each.pieces.values()], choice)
    except overlap.Undecided as error:
        found = f"{_both_totals([each.bill for each in stored], totals)}: {error}."
        raise BillError(f"{found} {_choices(delivery, late=error.late)}", code="overlapping_bill") from None


def _both_totals(bills: list[Bill], totals: list[BillTotals]) -> str:
    def amounts(pairs: list[tuple[str, Any]]) -> str:
        sums = {name: exact_sum(total for each, total in pairs if each == name) for name, _ in pairs}
        return " and ".join(f"{exact_text(total)} {name}" for name, total in sums.items())

    ours = amounts([(bill.currency, bill.total) for bill in bills])
    return f"{bills[0]} stands at {ours}, and this delivery has {amounts([(x.key.currency, x.total) for x in totals])}"


def _choices(delivery: Import, *, late: bool) -> str:
    if delivery.account_id:
        return (
            "If the export supersedes that bill, remove the bill. If they cover different parts of the account, "
            "run `skyfare bills connect` again with --source NAME."
        )
    if late:
        return "Give --replace if the late rows take the place of those lines, or --add if they come on top of them."
    return (
        "Give --replace if it is now the whole month, --source NAME if it is another export of the same account, "
        "or --add if its lines come on top."
    )


def _conclude(
    outcome: Outcome,
    delivery: Import,
    new: dict[Month, Piece],
    compared: dict[Month, list[Bill]],
    stored: dict[int, Stored],
    folder: Path,
) -> None:
    """Writes the lines of the months that change into one file."""
    changed = {month for month, piece in new.items() if piece.kept.any()}
    touched = {bill.pk for month in changed for bill in compared.get(month, [])}
    for month in new.keys() - changed:
        outcome.unchanged += [bill for bill in compared[month] if bill.pk not in touched]
        outcome.notes += _why_unchanged(new[month], [stored[bill.pk] for bill in compared[month]])
    for month in sorted(new):
        outcome.notes += kept.dropped(outcome.scan.lines, new[month])
    for month in changed:
        outcome.seen[month] = [new[month].fingerprint]
    for each in (stored[pk] for pk in sorted(touched)):
        month, staying = month_of(each.bill), {pk: old for pk, old in each.pieces.items() if old.kept.any()}
        outcome.replaced.append(each.bill)
        outcome.notes += [note for old in each.pieces.values() for note in kept.dropped(each.path, old)]
        outcome.seen[month] = list(dict.fromkeys(each.seen + outcome.seen.get(month, [])))
        outcome.origins.setdefault(month, {}).update({str(pk): asdict(old.origin) for pk, old in staying.items()})
        if count := sum(int(old.kept.sum()) for old in staying.values()):
            outcome.extended.add(month)
            outcome.notes.append(
                f"{each.bill} keeps the {count:,} earlier line{'s' * (count > 1)} that this does not restate."
            )

    def lines() -> Iterator[pa.Table]:
        for month in sorted(changed):
            yield from kept.relabelled(outcome.scan.lines, new[month], delivery.pk)
        for each in (stored[pk] for pk in sorted(touched)):
            for pk, old in each.pieces.items():
                yield from kept.relabelled(each.path, old, pk)

    if outcome.extended or outcome.unchanged or not all(piece.kept.all() for piece in new.values()):
        outcome.scan = rescan(lines(), outcome.scan, folder, join_cycles=False)


def _why_unchanged(new: Piece, stored: list[Stored]) -> list[str]:
    if any(new.fingerprint == old.fingerprint for each in stored for old in each.pieces.values()):
        return []
    totals = " and ".join(f"{exact_text(each.bill.total)} {each.bill.currency}" for each in stored)
    return [
        f"{stored[0].bill} stays at {totals}: it already has these lines, or newer ones in their place. "
        "To go back to them, give --replace."
    ]
