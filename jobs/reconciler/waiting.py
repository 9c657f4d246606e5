"""One look at all the waiting runs. It holds no lock, and takes a step only for a run whose answer has changed.

Runs that ask for the same thing share an answer. They are taken in their turn, and once one has to go on waiting, so do
those like it that came later, because no deadline or policy presses them any harder.
"""

import json
import logging
import re
from collections import defaultdict
from collections.abc import Hashable
from datetime import datetime
from typing import Any, NamedTuple

from django.db.models import Q

from jobs.models import Attempt, EndReason, FallbackPolicy, GpuCap, Kind, Phase, Run, State, Ticket
from jobs.reconciler.step import reconcile
from jobs.runs.routing import choice, queue
from jobs.scheduling import wake_waiting
from providers.access import any_owned

MOST_CHANGES = 50  # in one look, which then asks for another: new capacity does not wait behind a long one
UNROUTED = frozenset(
    {"name", "envs", "secrets", "run", "setup", "workdir", "file_mounts", "team", "model_family", "metrics"}
)
TIME = re.compile(r"\d{4}-\d\d-\d\d \d\d:\d\d UTC")
log = logging.getLogger(__name__)


class Waiter(NamedTuple):
    run: int
    team: int
    user: int
    priority: int
    queued_at: datetime
    seeking_since: datetime
    review_at: datetime | None
    reason: str
    wants: Hashable  # the same for runs that the router cannot tell apart, except by their times


class Answer(NamedTuple):
    """Why the first of its kind goes on waiting."""

    to: Waiter
    reason: str
    review_at: datetime | None


def look() -> None:
    _Look().take(_waiters())


class _Look:
    def __init__(self) -> None:
        self.unserved: dict[Hashable, Answer] = {}  # the router has no offer for these
        self.held: dict[tuple[Hashable, int], str] = {}  # by team too: it has one, but a cap, budget or turn says no
        self.outdated: list[Waiter] = []  # they go on waiting, and their reason is not the present one
        self.changes = 0

    def take(self, waiters: list[Waiter]) -> None:
        left = queue.in_turn(waiters)[::-1]
        while left and self.changes < MOST_CHANGES:
            waiter = left.pop()
            try:
                if self._starts(waiter):
                    left = queue.in_turn(left)[::-1]  # its team has now had more
            except Exception:  # one bad row must not stop the queue
                log.exception("Reconsidering run %d failed", waiter.run)
        for waiter in self.outdated:
            if self.changes < MOST_CHANGES and not self._covered(waiter):
                self._step(waiter)
        if self.changes >= MOST_CHANGES:
            wake_waiting()

    def _starts(self, waiter: Waiter) -> bool:
        if self._covered(waiter):
            return False
        if (answer := self.unserved.get(waiter.wants)) and _came_later(waiter, answer.to):
            self.outdated.append(waiter)
            return False
        if (waiter.wants, waiter.team) in self.held:
            self.outdated.append(waiter)
            return False
        run = Run.objects.get(pk=waiter.run)
        advice = choice.advice_for(run, list(run.attempts.select_related("offer")))
        if advice.decision.action != "wait":
            if (after := self._step(waiter)).state == State.WAITING:
                self.held[waiter.wants, waiter.team] = _obstacle(after.reason)
            return after.state != State.WAITING
        answer = Answer(waiter, _timeless(choice.why_waiting(run, advice)), advice.decision.review_at)
        self.unserved[waiter.wants] = answer
        ticket = Ticket.offers.through.objects.filter(ticket=run.pk).values_list("offer", flat=True)
        if advice.decision.probes or not self._covered(waiter) or set(ticket) != set(advice.awaited()):
            self._step(waiter)
        return False

    def _covered(self, waiter: Waiter) -> bool:
        """Whether it already waits for the reason that a run like it has just been given."""
        if self.held.get((waiter.wants, waiter.team)) == _obstacle(waiter.reason):
            return True
        answer = self.unserved.get(waiter.wants)
        if not (answer and _came_later(waiter, answer.to) and _timeless(waiter.reason) == answer.reason):
            return False
        if not (waiter.review_at and answer.review_at):
            return waiter.review_at == answer.review_at
        # A review is at a fixed time, or counts from the submission, or from the start of the wait.
        later = waiter.review_at - answer.review_at
        return not later or later in (
            waiter.queued_at - answer.to.queued_at,
            waiter.seeking_since - answer.to.seeking_since,
        )

    def _step(self, waiter: Waiter) -> Run:
        reconcile(waiter.run)
        after = Run.objects.only("state", "reason", "review_at").get(pk=waiter.run)
        was, now = ((_obstacle(each.reason), each.review_at) for each in (waiter, after))
        self.changes += after.state != State.WAITING or was != now
        return after


def _came_later(waiter: Waiter, other: Waiter) -> bool:
    return waiter.queued_at >= other.queued_at and waiter.seeking_since >= other.seeking_since


def _timeless(reason: str) -> str:
    return TIME.sub("", reason) if " UTC" in reason else reason


def _obstacle(reason: str) -> str:
    """Without the amounts that a budget gives after a colon, which move all the time."""
    return reason if reason.startswith("Waiting for ") else reason.partition(": ")[0]


def _waiters() -> list[Waiter]:
    waiting = Run.objects.filter(state=State.WAITING)
    fields = "pk", "team", "user", "ticket__priority", "queued_at", "seeking_since", "review_at", "reason"
    rows = list(waiting.values_list(*fields, "document", "policy", "simulated", "kind", "experiment"))
    if not rows:
        return []
    caps = dict(GpuCap.objects.values_list("team", "gpus"))
    counts_reclaims = set(FallbackPolicy.objects.exclude(max_reclaims=None).values_list("pk", flat=True))
    pasts, by_team = _pasts(), any_owned()  # teams differ in which owned machines they may use, and how they wait
    owned_only = set(waiting.filter(owned_only=True).values_list("pk", flat=True))
    waiters = []
    for pk, team, user, priority, queued_at, since, review_at, reason, task, policy, simulated, kind, study in rows:
        past = pasts.get(pk, ())
        if "launching" in past:
            continue
        work_counts = task.get("deadline") or task.get("limits") or policy in counts_reclaims
        alone = kind == Kind.REPLICA or "turned down" in past or (past and (work_counts or by_team))
        asked = json.dumps({key: value for key, value in task.items() if key not in UNROUTED})
        wants = pk if alone else (asked, policy, simulated, kind, caps.get(team), study and (study, team), bool(past))
        wants = (wants, by_team and team, pk in owned_only)
        waiters.append(Waiter(pk, team, user, priority or 0, queued_at, since or queued_at, review_at, reason, wants))
    return waiters


def _pasts() -> dict[int, Any]:
    """What may set a waiting run apart from others with its task. A launch that found no capacity does not."""
    plain_refusal = Q(end_reason=EndReason.REFUSED, number=None, rests_until=None)
    attempts = Attempt.objects.filter(run__state=State.WAITING).exclude(plain_refusal).order_by()
    pasts = defaultdict(set)
    for run, phase, rests_until in attempts.values_list("run", "phase", "rests_until"):
        pasts[run].add("launching" if phase == Phase.LIVE else "turned down" if rests_until else "worked")
    return pasts
