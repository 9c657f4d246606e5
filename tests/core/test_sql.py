CHECK = """
import uuid
from datetime import timedelta, timezone
from decimal import Decimal
from django.db import connection, transaction
from accounts.models import User
from bench.kit import seeding
from core import sql
from jobs.models import Attempt, Command, Node, Run, Upload

def fields(rows):
    return [[(type(value), value) for name, value in vars(row).items() if name != "_state"] for row in rows]

with transaction.atomic():
    keys = [key for key, _, _ in seeding.running([1, 2], timedelta(hours=1))]
    ours, other = Attempt.objects.filter(key__in=keys)
    Command.objects.filter(run=ours.run).update(upload=Upload.objects.create(user=User.objects.first(), size=0))
    ours.accrued, ours.lease, ours.detail = Decimal("1.000001"), uuid.uuid4(), "not saved"
    sql.save(ours, "accrued", "lease")
    stored = Attempt.objects.filter(key__in=keys).values_list("accrued", "lease", "detail")
    assert list(stored) == [(Decimal("1.000001"), ours.lease, ""), (0, None, "")]

    for model, pk in ((Attempt, ours.pk), (Run, ours.run_id), (Command, ours.run.commands.get().pk)):
        for _ in range(4):
            assert fields(sql.select(model, "id = %s", pk, lock=True)) == fields([model.objects.get(pk=pk)])
    abroad = ours.created_at.astimezone(timezone(timedelta(hours=9)))
    found = sql.execute("SELECT created_at FROM jobs_attempt WHERE id = %s AND created_at = %s", ours.pk, abroad)
    assert found == [(ours.created_at,)]
    if connection.vendor == "postgresql":
        kept = [text for (text,) in sql.execute("SELECT statement FROM pg_prepared_statements") if "FROM jobs_" in text]
        assert len(kept) == 3 and all("$1" in text for text in kept), kept

    for lookups in (
        {"attempt__in": [ours.pk, other.pk]},
        {"attempt__in": []},
        {"attempt__key__in": keys[::-1], "rank__gt": 0, "attempt__created_at__lte": abroad},
        {"attempt__run": other.run_id, "attempt__sighted": True, "silent_at": None},
        {"attempt__run": other.run_id, "attempt__sighted": False, "silent_at": None},
        {"attempt__lease": ours.lease, "attempt__ended_at__isnull": True},
    ):
        assert fields(sql.find(Node, **lookups, order="-pk")) == fields(Node.objects.filter(**lookups).order_by("-pk"))
        assert sql.exists(Node, **lookups) == Node.objects.filter(**lookups).exists()
    (first,) = sql.find(Node, attempt=other.pk, limit=1, defer=("agent_id",))
    assert (first.get_deferred_fields(), first.rank, first.agent_id) == ({"agent_id"}, 0, "node-0")

    added = sql.insert(Node(attempt=ours, rank=1, silent_at=abroad))
    assert Node.objects.get(attempt=ours, silent_at=abroad) == added
    sql.insert_missing([Node(attempt=ours, rank=rank) for rank in range(sql.MOST_INSERTED + 1)])
    sql.delete(Node, [added.pk])
    assert [node.rank for node in ours.nodes.all()] == [0, *range(2, sql.MOST_INSERTED + 1)]
    transaction.set_rollback(True)
print("same")
"""


def test_plain_sql_reads_and_writes_as_the_orm_does_and_postgresql_keeps_its_plans(any_server):
    assert any_server.python(CHECK) == "same"
