"""Decides which run each charge belongs to, and stages a delivery's charges in small transactions."""

import json
from collections import defaultdict
from collections.abc import Callable
from datetime import date, timedelta
from functools import lru_cache
from typing import TYPE_CHECKING, Any

from django.db import connection, transaction

from accounts.models import Installation
from billing.bills.formats import subjects as describing
from billing.bills.formats.names import resource_key
from billing.models import Bill, Bucket, Charge, CostRecord, Subject
from jobs.models import Resource

if TYPE_CHECKING:
    from billing.bills.formats.scan import Key, Scan
from providers.descriptors import with_buckets

ID_LOOKBACK = timedelta(days=400)  # how long after an attempt a bill may still name its resources by id alone
REMEMBERED_SUBJECTS = 50_000
USAGE_KINDS = {"usage", "covered", "other"}
COMMITMENT_KINDS = {"commitment", "unused", "negation"}
BUCKET_SERVICES = {service for buckets in with_buckets().values() for service in buckets.billed_as}
MONEY = ("billed", "effective", "credits")
COLUMNS = (
    "bill_id", "bucket", "record_id", "basis", "day", "until", "resource", "tag", "invoice", "kind", "service", "item",
    *MONEY, "hours", "subject_id",
)  # fmt: skip

DESCRIBED = (
    "resource", "service", "item", "name", "sub_account", "sub_account_name", "group", "region", "sku", "market", "tags"
)  # fmt: skip

Attribution = tuple[str, int | None, str]  # the bucket, the cost record and the basis


class Owners:
    """Our attempts, by their resources' ids and by their tags.

    Those on owned machines pay an internal rate, so they get no charge, though a cluster's bill may name their pods.
    """

    def __init__(self, since: date) -> None:
        self.installation = Installation.get().tag
        self.by_tag: dict[str, int | None] = {"": None}
        self.internal: set[str] = set()  # tags
        self.by_id: dict[str, list[tuple[date, int]]] = defaultdict(list)
        recent = Resource.objects.filter(attempt__cost__isnull=False, attempt__cost__internal=None)
        recent = recent.exclude(attempt__ended_at__date__lt=since - ID_LOOKBACK).order_by("attempt__started_at")
        for cloud_id, started_at, record in recent.values_list("cloud_id", "attempt__started_at", "attempt__cost"):
            assert started_at
            self.by_id[resource_key(cloud_id)].append((started_at.date(), record))

    def look_up(self, tags: list[str]) -> None:
        if new := set(tags) - self.by_tag.keys():
            self.by_tag |= dict.fromkeys(new)
            records = CostRecord.objects.filter(attempt__key__in=new)
            for tag, pk, internal in records.values_list("attempt__key", "pk", "internal"):
                if internal is None:
                    self.by_tag[tag] = pk
                else:
                    self.internal.add(tag)

    def attribute(self, key: str, tag: str, installation: str, kind: str, service: str, day: date) -> Attribution:
        if kind == "rounding":
            return Bucket.ROUNDING, None, ""
        if kind in COMMITMENT_KINDS:
            return Bucket.SHARED, None, ""
        if users := self.by_id.get(key):
            record = users[0][1]
            if len(users) > 1:  # the id was used again: go by the tag, or else by who held it that day
                held = [record for since, record in users if since <= day]
                record = self.by_tag[tag] or (held[-1] if held else record)
            return Bucket.RUN, record, Charge.Basis.ID
        if installation in ("", self.installation) and tag not in self.internal:
            if tagged := self.by_tag[tag]:
                return Bucket.RUN, tagged, Charge.Basis.TAG
            if installation and not tag and (service in BUCKET_SERVICES or "/storageaccounts/" in key):
                return Bucket.SHARED, None, ""  # a checkpoint bucket serves many runs
            if tag or installation:
                return Bucket.LEAK, None, ""
        return Bucket.NOT_OURS if key or kind in USAGE_KINDS else Bucket.SHARED, None, ""


class Subjects:
    """Stores each description of what is charged for once."""

    def __init__(self) -> None:
        self.known: dict[tuple[Any, ...], int] = {}

    def ids(self, bills: list[int], batch: dict[str, list[Any]]) -> list[int]:
        if len(self.known) > REMEMBERED_SUBJECTS:  # a description that is stored twice does no harm
            self.known.clear()
        keys = list(zip(bills, batch["kind"], *(batch[name] for name in DESCRIBED), strict=True))
        new = [key for key in dict.fromkeys(keys) if key not in self.known]
        made = Subject.objects.bulk_create([_subject(*key) for key in new])
        self.known |= {key: subject.pk for key, subject in zip(new, made, strict=True)}
        return [self.known[key] for key in keys]


def _subject(bill: int, kind: str, *texts: str) -> Subject:
    subject = Subject(bill_id=bill, **dict(zip(DESCRIBED, texts, strict=True)))
    subject.tags = json.loads(subject.tags or "{}")
    subject.name = subject.name or subject.tags.get("Name", "")[:200] or describing.name(subject.resource)
    subject.market = describing.market(subject.market, kind, f"{subject.item} {subject.sku}")
    subject.storage = describing.is_storage(kind, subject.resource, subject.service, subject.item)
    subject.sku = subject.sku or subject.item
    return subject


def stage(scan: "Scan", bills: dict["Key", Bill], progress: Callable[[int], None]) -> None:
    """Nobody sees these charges until their bills are made current."""
    owners = Owners(min(totals.first_day for totals in scan.bills()))
    targets = {key: (bills[each.key].pk, each.cancelled) for key, each in scan.by_key.items()}
    insert = f"INSERT INTO {Charge._meta.db_table} ({', '.join(map(connection.ops.quote_name, COLUMNS))}) "
    insert += f"VALUES ({', '.join(['%s'] * len(COLUMNS))})"
    key_of, day_of = lru_cache(2**15)(resource_key), lru_cache(2**10)(connection.ops.adapt_datefield_value)
    moment_of, staged = lru_cache(2**12)(connection.ops.adapt_datetimefield_value), 0
    subjects = Subjects()
    for batch in scan.charges():
        owners.look_up(batch["attempt"])
        slots: list[Any] = list(zip(*(batch[x] for x in ("provider", "account", "period", "currency")), strict=True))
        names = ("resource", "attempt", "installation", "invoice", "kind", "service", "item", "day", "end")
        rows = []
        about = subjects.ids([targets[slot][0] for slot in slots], batch)
        columns = (batch[name] for name in (*names, *MONEY))
        for slot, subject, hours, *values in zip(slots, about, batch["hours"], *columns, strict=True):
            resource, tag, installation, invoice, kind, service, item, day, until, billed, effective, credits = values
            bill, cancelled = targets[slot]
            if kind in cancelled:
                if kind != "covered":
                    continue
                billed = 0
            bucket, record, basis = owners.attribute(key_of(resource), tag, installation, kind, service, day)
            owner, when = (bill, str(bucket), record, str(basis)), (day_of(day), moment_of(until))
            used = (hours if kind in USAGE_KINDS else 0, subject)
            rows.append((*owner, *when, resource, tag, invoice, kind, service, item, billed, effective, credits, *used))
        with transaction.atomic(), connection.cursor() as cursor:
            cursor.executemany(insert, rows)  # model instances would take several times as long as reading the file
        staged += len(batch["day"])
        progress(staged)
