"""What a node should be doing. The request is its heartbeat, and is a long poll until the orders change."""

import hashlib
import json
from typing import Any

from django.http import HttpRequest
from django.utils import timezone

from accounts.tokens import bearer, digest
from core import sql
from jobs import heartbeats, pulses
from jobs.models import Phase, Stage
from jobs.nodes.agent.endpoints import caller, open_endpoint
from jobs.pacing import heartbeat_seconds, notice_ends, until_heartbeat
from skyfare.errors import NotFound

# One statement, so that no change falls between the pulse and the rest. It has a row for each pair of a call that waits
# for the node and an unfinished command.
ORDERS = f"""SELECT attempt.run_id, attempt.drain_until, attempt.end_reason, node.id, node.silent_at, saving.round,
        saving.workdir_round, (SELECT serial FROM jobs_pulse WHERE key = '{pulses.RUN}' || attempt.run_id),
        call.ticket, command.number, command.ended_at, EXISTS (
            SELECT 1 FROM jobs_node peer JOIN jobs_execution theirs ON theirs.node_id = peer.id
            WHERE peer.attempt_id = attempt.id AND theirs.command_id = command.id AND theirs.stage < {Stage.READY})
    FROM jobs_attempt attempt JOIN jobs_node node ON node.attempt_id = attempt.id
    LEFT JOIN jobs_saving saving ON saving.attempt_id = attempt.id LEFT JOIN jobs_call call ON call.node_id = node.id
    LEFT JOIN jobs_execution execution ON execution.node_id = node.id AND execution.stage < {Stage.EXITED}
    LEFT JOIN jobs_command command ON command.id = execution.command_id
    WHERE attempt.token_digest = %s AND attempt.phase != '{Phase.RELEASED}' AND node.rank = %s"""


@open_endpoint("GET")
def orders(request: HttpRequest, rank: int) -> Any:
    if not (rows := sql.execute(ORDERS, token := digest(bearer(request)), rank)):
        caller(token)
        raise NotFound("This attempt has no such node.")
    run_id, drain_until, end_reason, node_id, silent_at, save_round, workdir_round, seen = rows[0][:8]
    heartbeats.record(node_id, silent_at)
    commands = [
        {"number": number, "go": not preparing, "stop": bool(ended_at) and not drain_until}
        for number, ended_at, preparing in sorted({row[9:] for row in rows if row[9] is not None})
    ]
    reply = {"commands": commands, "round": save_round or 0, "workdir_round": workdir_round or 0}
    reply["calls"] = sorted({row[8] for row in rows if row[8]})
    version = hashlib.sha256(json.dumps([reply, bool(drain_until)]).encode()).hexdigest()[:16]
    if version == request.GET.get("version"):
        hold = pulses.hold(pulses.of_run(run_id), seen or 0, until_heartbeat(node_id, heartbeat_seconds()))
        hold[heartbeats.NODE_HEADER] = node_id
        return hold
    notice = drain_until and max(0, (notice_ends(drain_until, end_reason) - timezone.now()).total_seconds())
    return {**reply, "version": version, "notice": notice}
