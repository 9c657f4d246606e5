"""What a node should be doing. The request is its heartbeat, and is held while the answer is the one that it has.

A fleet asks little else, so the SQL is written out: the ORM takes longer to build it than the database to run it.
"""

import hashlib
import json
from datetime import timedelta
from typing import Any

from django.db import connection
from django.http import HttpRequest
from django.utils import timezone

from jobs import pulses
from jobs.agent.views import endpoint
from jobs.models import Attempt, Stage
from jobs.reconciler.scheduling import heartbeat_seconds

HEARD = "UPDATE jobs_node SET silent_at = %s WHERE attempt_id = %s AND rank = %s"
ATTEMPT = """
    SELECT id, drain_until, COALESCE(round, 0) AS save_round,
        COALESCE((SELECT serial FROM jobs_pulse WHERE key = %s), 0) AS seen
    FROM jobs_attempt LEFT JOIN jobs_saving ON attempt_id = id WHERE id = %s"""
WORK = """
    SELECT number, rank, stage, ended_at IS NOT NULL FROM jobs_execution
    JOIN jobs_node node ON node.id = node_id JOIN jobs_command command ON command.id = command_id
    WHERE attempt_id = %s AND stage < %s ORDER BY number"""
CALLS = """
    SELECT ticket FROM jobs_call JOIN jobs_node node ON node.id = node_id
    WHERE attempt_id = %s AND rank = %s ORDER BY ticket"""


@endpoint("GET")
def orders(request: HttpRequest, attempt: Attempt, rank: int) -> Any:
    pulse, pace, now = pulses.of_run(attempt.run_id), heartbeat_seconds(), timezone.now()
    rank = min(rank, attempt.num_nodes)
    # Read again with the pulse, and the rest after it, so that no change falls between the two.
    fresh: Any = Attempt.objects.raw(ATTEMPT, [pulse, attempt.pk])[0]
    silent_at = connection.ops.adapt_datetimefield_value(now + timedelta(seconds=1.5 * pace + 1))
    with connection.cursor() as cursor:
        cursor.execute(HEARD, [silent_at, attempt.pk, rank])
        cursor.execute(WORK, [attempt.pk, Stage.EXITED.value])
        work = cursor.fetchall()
        cursor.execute(CALLS, [attempt.pk, rank])
        calls = [ticket for (ticket,) in cursor.fetchall()]
    preparing = {number for number, _, stage, _ in work if stage < Stage.READY}
    commands = [
        {"number": number, "go": number not in preparing, "stop": bool(ended) and not fresh.drain_until}
        for number, node, _, ended in work
        if node == rank
    ]
    state = json.dumps([commands, str(fresh.drain_until), fresh.save_round, calls])
    version = hashlib.sha256(state.encode()).hexdigest()[:16]
    if version == request.GET.get("version"):
        return pulses.hold(pulse, fresh.seen, pace)
    notice = fresh.drain_until and max(0, (fresh.drain_until - now).total_seconds())
    return {"version": version, "commands": commands, "notice": notice, "round": fresh.save_round, "calls": calls}
