"""How each page's time and query count grow with the number of runs: `python -m bench.pages`.

Each size gets a SQLite installation of its own: 1,000 of the demo's runs, copied under other labels. The history is
three months long at every size, so the larger has more runs in each day and experiment, and not merely more old ones.
For every ten runs there is a machine outside Skyfare, with a charge for most days of one bill.
"""

import argparse
import copy
import itertools
import random
import tempfile
import time
from pathlib import Path
from typing import Any

from bench.kit import page_times
from skyfare.dimensions import LABELS

INVENTED = 1000
PAGES = {
    "admin": [
        "/",
        "/runs/",
        "/runs/?state=failed&team=vision",
        "/runs/?experiment=vit-scaling",
        "/runs/?before=500",
        "/runs/?q=nothing-has-this",
        "/runs/new/",
        "/runs/{run}/",
        "/experiments/",
        "/prices/",
        "/prices/?gpu=A100",
        "/spend/",
        "/spend/?by=experiment&period=90d",
        "/spend/?by=model-family&team=vision",
        "/spend/?by=run&experiment=vit-scaling",
        "/spend/?by=run",
        "/spend/?by=run&period=90d",
        "/spend/outside/",
        "/spend/outside/?all=true&team=vision",
        "/savings/",
        "/savings/?by=experiment&period=90d",
        "/savings/?by=run",
        "/savings/?by=run&experiment=vit-scaling",
        "/statement/",
        "/statement/?by=experiment",
        "/statement/?month={month}",
        "/bills/",
        "/bills/{bill}/",
        "/bills/{bill}/?term=not-ours",
        "/teams/",
        "/status/",
        "/admin/jobs/run/",
        "/api/v1/runs/",
    ],
    "member": ["/", "/runs/", "/runs/?state=active", "/spend/", "/spend/?by=run", "/savings/", "/statement/"],
}


def prepare(runs: int) -> dict[str, Any]:
    from django.utils import timezone

    from accounts.models import Team, User
    from billing.accrual import rollup
    from billing.models import Bill, Charge
    from operations.demo import history
    from pricing.models import Sighting

    if not User.objects.filter(username="member").exists():
        history.fill(User.objects.create_superuser("admin"), INVENTED)
        _multiply(runs // INVENTED)
        User.objects.create_user("member").teams.set(Team.objects.filter(name__in=["vision", "speech"]))
    Sighting.objects.update(seen_at=timezone.now())
    rollup.mark([timezone.now().date()])  # as it always is while anything runs
    billed = Charge.objects.filter(record__isnull=False, pk__lt=10**6).latest("pk").record
    assert billed
    return {"run": billed.attempt.run.name, "bill": Bill.objects.latest("rows").pk, "month": time.strftime("%Y-%m")}


def _multiply(times: int) -> None:
    """In SQL, since making each row in Python would take many minutes."""
    from django.db import connection, transaction
    from django.db.models import Q

    from billing.accrual import rollup
    from billing.bills import ledger
    from billing.models import Charge, CostRecord, DailyAccrual
    from billing.outside import sums
    from jobs.models import Attempt, Command, Run

    apart, copied = 10**6, (Run, Command, Attempt, CostRecord, DailyAccrual, Charge)  # ids of one copy from the next
    with transaction.atomic(), connection.cursor() as cursor:
        for nth, model in itertools.product(range(1, times), copied):
            table, values = model._meta.db_table, {}
            for field in model._meta.fields:
                value = f'own."{field.column}"'
                if field.primary_key or field.related_model in copied:
                    value += f" + {nth * (INVENTED if (field.related_model or model) is Run else apart)}"
                elif field.name in ("name", "key", "resource", "tag"):
                    value += f" || '-{nth}'"
                elif field.name in (each.key for each in LABELS):
                    value = f"(SELECT {field.column} FROM {table} WHERE id = (own.id + {nth}) % {INVENTED} + 1)"
                values[f'"{field.column}"'] = value
            first = f"FROM {table} own WHERE id <= {INVENTED if model is Run else apart}"
            first += " AND record_id IS NOT NULL" if model is Charge else ""
            cursor.execute(f"INSERT INTO {table} ({', '.join(values)}) SELECT {', '.join(values.values())} {first}")
        _add_outside(times * INVENTED // 10)
        for bill in ledger.current_bills():
            ledger.total_up(bill)
        rollup.mark_where(Q())
    rollup.refresh()
    sums.refresh()


def _add_outside(count: int) -> None:
    """Each is one of the demo's outside machines under another name, and with the labels of any experiment."""
    from django.db import connection

    from billing.models import Bucket, Charge, Subject
    from operations.demo.invented import EXPERIMENTS

    charged = Charge.objects.filter(bucket=Bucket.NOT_OURS)
    originals, chance = list(Subject.objects.filter(pk__in=charged.values("subject"))), random.Random(1)
    days = {each.pk: list(charged.filter(subject=each).values_list("pk", flat=True)) for each in originals}
    kept = ", ".join(f'"{f.column}"' for f in Charge._meta.fields if f.name not in ("id", "subject", "resource"))
    table = Charge._meta.db_table
    for number in range(count):
        subject, owner = copy.copy(chance.choice(originals)), chance.choice(EXPERIMENTS)
        pks, subject.pk = days[subject.pk], None
        subject.resource = subject.name = f"{subject.name}-{number}"
        subject.tags = subject.tags and {"team": owner.team, "experiment": owner.name, "model-family": owner.family}
        subject.save()
        rows = f"SELECT {kept}, %s, %s FROM {table} WHERE id IN ({', '.join(map(str, pks))})"
        with connection.cursor() as cursor:
            cursor.execute(f"INSERT INTO {table} ({kept}, subject_id, resource) {rows}", [subject.pk, subject.name])


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--runs", type=int, nargs=2, default=[10_000, 100_000])
    parser.add_argument("--repeats", type=int, default=7)
    parser.add_argument("--keep", type=Path, metavar="DIR", help="keep the installations here, and use them again")
    args = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch:
        sizes = {f"{runs:,} runs": (Path(args.keep or scratch, str(runs)), (runs,)) for runs in args.runs}
        page_times.compare(prepare, sizes, PAGES, args.repeats)


if __name__ == "__main__":
    main()
