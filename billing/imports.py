"""Takes deliveries in, and says what became of them. The reading is in `importer`, which needs pyarrow."""

import uuid
from collections.abc import Iterable, Sequence
from dataclasses import asdict
from datetime import UTC, datetime, time, timedelta
from typing import Any, BinaryIO

from celery import current_app
from django.db import transaction

from accounts.access import require_admin
from accounts.models import User, audit
from billing import formats
from billing.formats import Options
from billing.models import Bill, Import
from billing.money import exact_sum, exact_text
from providers.stores import default_store
from skyfare.errors import BadInput

CLOSES_AFTER = timedelta(days=7)  # Azure's charges move until the fifth day, and Google's arrive about a day late


def upload(user: User, asked: dict[str, Any]) -> Import:
    """Takes what `forms.Upload` has checked."""
    require_admin(user, "import a bill")
    uploaded, paths = asked.pop("files"), asked.pop("paths")
    names = paths if len(paths) == len(uploaded) else [file.name for file in uploaded]
    files, options = list(zip(names, uploaded, strict=True)), Options(**asked)
    for name, file in files:
        if file.size > formats.MAX_FILE_BYTES:
            raise BadInput(f"{name}: {formats.TOO_BIG}", field="files")
    delivery = submit(files, options, user=user)
    audit(user, "bill.import", delivery)
    return delivery


def submit(files: Iterable[tuple[str, BinaryIO]], options: Options, **fields: Any) -> Import:
    """Puts the files in the store and queues them."""
    store, folder, names = default_store(), f"bills/{uuid.uuid4().hex}", []
    for number, (name, file) in enumerate(files):
        store.put(f"{folder}/{number}", file)
        names.append(name)
    delivery = Import.objects.create(names=names, options=asdict(options), store=store.name, folder=folder, **fields)
    transaction.on_commit(lambda: current_app.signature("billing.tasks.read_imports").delay(), robust=True)
    return delivery


def has_closed(bill: Bill, now: datetime) -> bool:
    """Whether a bill seen now is the provider's last word, corrections aside."""
    if bill.invoices and "" not in bill.invoices:
        return True
    if bill.format == "Azure MCA" or (bill.provider == "aws" and bill.format not in ("FOCUS 1.0", "FOCUS 1.1")):
        return False  # these would name their invoice
    next_month = (bill.period.replace(day=1) + timedelta(days=31)).replace(day=1)
    end = datetime.combine(next_month, time(), UTC)
    return now >= (max(end, bill.through) if bill.format == "Azure pay-as-you-go" else end) + CLOSES_AFTER


def totals(bills: Iterable[Bill]) -> list[dict[str, Any]]:
    """One for each currency. Simulated bills and amortized exports are never added to real ones."""
    groups: dict[tuple[bool, bool, str], list[Bill]] = {}
    for bill in bills:
        groups.setdefault((bill.amortized, bill.simulated, bill.currency), []).append(bill)
    return [
        {"currency": currency, **terms(group), "simulated": simulated, "amortized": amortized}
        for (amortized, simulated, currency), group in sorted(groups.items())
    ]


def terms(bills: Sequence[Bill]) -> dict[str, str]:
    names = ("total", "runs", "shared", "not_ours", "rounding", "leaked", "effective")
    sums = {name: exact_sum(getattr(bill, name) for bill in bills) for name in names}
    sums["attributed"] = sums["runs"]
    sums["unattributed"] = exact_sum([sums["shared"], sums["not_ours"], sums["rounding"]])
    return {name: exact_text(amount) for name, amount in sums.items()}


def bill_json(bill: Bill) -> dict[str, Any]:
    names = (
        "id", "provider", "account", "source", "currency", "format", "rows", "state", "final", "amortized", "allocated",
        "simulated", "invoices", "notes",
    )  # fmt: skip
    dates = {"period": bill.period.isoformat(), "through": f"{bill.through:%Y-%m-%dT%H:%M:%SZ}"}
    return {
        "name": str(bill),
        **{name: getattr(bill, name) for name in names},
        **dates,
        **terms([bill]),
        "rounded": bill.rounded(),
    }


def summary(bills: Sequence[Bill]) -> dict[str, Any]:
    return {"rows": sum(bill.rows for bill in bills), "totals": totals(bills), "bills": list(map(bill_json, bills))}


def import_json(delivery: Import) -> dict[str, Any]:
    progress = {"state": delivery.state, "progress": round(delivery.progress, 3), "rows": delivery.rows}
    return {"id": delivery.pk, "files": delivery.names, **progress, **delivery.result}
