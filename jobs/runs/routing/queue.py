"""The order of waiting runs, when a team is at its cap of GPUs or an offer is scarce.

A run that cannot start leaves a ticket saying what it waits for, and a run about to start first
looks for a ticket ahead of its own. Turns go by priority, then to the team and then the user that has lately held the
fewest GPUs, and then to the run that came first.
"""

from collections import defaultdict
from collections.abc import Iterable, Sequence
from datetime import datetime, timedelta
from math import log
from typing import Any, NamedTuple, Protocol, TypeVar

from django.db import transaction
from django.db.models import Case, F, Max, Min, Q, QuerySet, When
from django.utils import timezone

from core import sql
from jobs.models import Attempt, EndReason, GpuCap, Phase, Power, Run, State, Ticket
from jobs.scheduling import send, wake_waiting
from pricing.models import SPOT
from pricing.offers import Match
from pricing.tasks import poll
from skyfare.errors import Refused

HALF_LIFE = timedelta(hours=12)  # of a team's past use
LOOK_BACK = 4 * HALF_LIFE
HOURS_AHEAD = 1  # running machines count as this much extra use, so that teams alternate from the start


class _Place(NamedTuple):
    run: int
    team: int
    user: int
    priority: int
    queued_at: datetime


class _Queued(Protocol):
    @property
    def run(self) -> int: ...
    @property
    def team(self) -> int: ...
    @property
    def user(self) -> int: ...
    @property
    def priority(self) -> int: ...
    @property
    def queued_at(self) -> datetime: ...


Queued = TypeVar("Queued", bound=_Queued)


def in_turn(places: Sequence[Queued]) -> list[Queued]:
    several_users = len({(place.team, place.user) for place in places}) > 1
    teams, users = _recent_gpu_hours({place.team for place in places}) if several_users else ({}, {})
    return sorted(
        places, key=lambda t: (-t.priority, teams.get(t.team, 0), users.get((t.team, t.user), 0), t.queued_at)
    )


def require_room(run: Run, matches: Iterable[Match]) -> None:
    """A run that is larger than its team's cap would wait for ever."""
    cap, fewest = cap_of(run), min(match.offer.count for match in matches) * run.task.num_nodes
    if cap is not None and fewest > cap:
        message = f"The job needs {fewest} GPUs, and team {run.team} may hold {cap}. Ask an admin to raise its GPU cap."
        raise Refused(message, code="over_limit")


def require_room_to_start(run: Run, gpus: int) -> None:
    """A stopped cluster gave its GPUs up, and needs room for them again. Needs the team's lock."""
    if gpus and (cap := cap_of(run)) is not None and (held := _held_by_others(run)) + gpus > cap:
        raise Refused(
            f"{run} needs {gpus} GPUs, and team {run.team} holds {held} of the {cap} that it may. Start it once a run "
            "has ended, or ask an admin to raise the team's GPU cap.",
            code="over_limit",
        )


def would_skip_queue(run: Run, match: Match) -> bool:
    """A move or a probe stays under the cap, and takes no spot offer that a run without machines waits for."""
    return _over_cap(run, match, cap_of(run)) or (
        match.offer.market == SPOT and _waiting_for_offer(match).exclude(run=run).exists()
    )


def reason_to_wait(run: Run, match: Match) -> str:
    """Why the run may not launch this offer yet, if so. A stored run then has a ticket, which needs the team's lock."""
    cap = cap_of(run) if match.offer.count else None
    recovering = run.state == State.MIGRATING  # it already had machines, so it does not queue again
    if cap is not None and (_over_cap(run, match, cap) or (not recovering and _others_go_first(run, _capped(run)))):
        if run.pk:
            wait(run, capped=True)
        return f"Waiting for its turn under team {run.team}'s cap of {cap} GPUs."
    if not (recovering or match.offer.owned) and _others_go_first(run, _waiting_for_offer(match)):
        if run.pk:
            wait(run, offers=[match.offer.pk])
        return f"Waiting for its turn: {match.offer} is scarce, and other runs are ahead."
    return ""


def wait(run: Run, *, capped: bool = False, offers: Iterable[int] = ()) -> None:
    fields = {"capped": capped, "priority": _priority(run), "num_nodes": run.task.num_nodes}
    ticket, new = Ticket.objects.get_or_create(run=run, defaults=fields)
    if ticket.capped != capped:
        ticket.capped = capped
        ticket.save(update_fields=["capped"])
        wake_waiting()
    if (before := set() if new else set(ticket.offers.values_list("pk", flat=True))) != (offers := set(offers)):
        ticket.offers.set(offers)
        if before - offers:  # it may have held others back from these
            wake_waiting()


def leave(run: Run) -> None:
    """Removes the run's ticket, which may have held others back."""
    for ticket in sql.find(Ticket, run=run.pk):
        ticket.delete()
        wake_waiting()


def on_run_changed(run: Run, old: str, **_: Any) -> None:
    if run.ended:
        leave(run)
    elif (old, run.state) == (State.PROVISIONING, State.WAITING):  # its launch was refused
        offer_room(run)


def offer_room(run: Run) -> None:
    """The run has stopped counting toward its team's cap and its budgets."""
    if not sql.execute(f"SELECT 1 FROM jobs_run WHERE state = '{State.WAITING}' LIMIT 1"):  # so it is planned for that
        return
    for_room = Q(ticket=None) | Q(ticket__capped=True, team=run.team_id)  # a run that a budget holds has no ticket
    if Run.objects.filter(for_room, state=State.WAITING).exclude(pk=run.pk).exists():
        wake_waiting()


def on_runs_ended(runs: Sequence[Run], **_: Any) -> None:
    Ticket.objects.filter(run__in=runs).delete()
    wake_waiting()


def on_machines_gone(attempt: Attempt, **_: Any) -> None:
    """Ended or stopped, they leave room under caps and budgets. Where a cloud counts free machines, we ask again."""
    offer_room(attempt.run)
    if attempt.offer.available is not None and not attempt.offer.owned and sql.exists(Ticket, offers=attempt.offer_id):
        transaction.on_commit(lambda: poll.apply_async([attempt.offer.account_id], expires=60), robust=True)


def _priority(run: Run) -> int:
    return max(each.resources.priority or 0 for each in run.task.candidates)


def cap_of(run: Run) -> int | None:
    return next((cap.gpus for cap in sql.find(GpuCap, team=run.team_id or 0)), None)  # a new team has no id


def _capped(run: Run) -> QuerySet[Ticket]:
    return Ticket.objects.filter(capped=True, run__team=run.team_id, run__simulated=run.simulated)


def _waiting_for_offer(match: Match) -> QuerySet[Ticket]:
    rivals = Ticket.objects.filter(offers=match.offer)
    return rivals if match.offer.available is None else rivals.filter(num_nodes__lte=match.offer.available)


def _over_cap(run: Run, match: Match, cap: int | None) -> bool:
    return cap is not None and _held_by_others(run) + match.offer.count * run.task.num_nodes > cap


def _held_by_others(run: Run) -> int:
    """The GPUs of the team's other runs. Each counts once, though it holds two sets of machines when it moves."""
    held = Attempt.objects.filter(ended_at=None, run__team=run.team_id, run__simulated=run.simulated)
    held = (
        held.exclude(run=run.pk)
        .exclude(power=Power.STOPPED)
        .exclude(phase=Phase.RELEASED, end_reason=EndReason.REFUSED)
    )
    by_run = held.order_by().values_list("run").annotate(most=Max(F("offer__count") * F("num_nodes")))
    return sum(gpus for _, gpus in by_run)


def is_first(run: Run, tickets: QuerySet[Ticket]) -> bool:
    return _first(tickets, run) == run.pk


def _others_go_first(run: Run, tickets: QuerySet[Ticket]) -> bool:
    first = _first(tickets, run)
    if run.pk and first != run.pk:
        send("reconsider", "short", first)  # only a message: updating another run's row could deadlock
    return first != run.pk


def _first(tickets: QuerySet[Ticket], run: Run) -> int | None:
    """Only the oldest run of each user, team and priority can be first."""
    own = _Place(run.pk, run.team_id, run.user_id, _priority(run), run.queued_at)
    oldest = tickets.order_by().values_list("run__team", "run__user", "priority").annotate(at=Min("run__queued_at"))
    places = [own, *(_Place(0, *row) for row in oldest)]
    first = in_turn(places)[0]
    same = tickets.filter(run__team=first.team, run__user=first.user, priority=first.priority)
    return first.run or same.order_by("run__queued_at", "run").values_list("run", flat=True).first()


def _recent_gpu_hours(teams: set[int]) -> tuple[dict[int, float], dict[tuple[int, int], float]]:
    """Recent GPU-hours, by team and by member."""
    now = timezone.now()
    recent = Q(ended_at=None) | Q(ended_at__gt=now - LOOK_BACK)
    attempts = Attempt.objects.filter(recent, run__team__in=teams).exclude(end_reason=EndReason.REFUSED).order_by()
    by_team: dict[int, float] = defaultdict(float)
    by_user: dict[tuple[int, int], float] = defaultdict(float)
    fields = "run__team", "run__user", "offer__count", "num_nodes", "created_at"
    let_go = Case(When(power=Power.STOPPED, then="run__cluster__stop_asked_at"), default="ended_at")
    for team, user, count, nodes, start, end in attempts.values_list(*fields, let_go):
        decayed = 0.5 ** ((now - (end or now)) / HALF_LIFE) - 0.5 ** ((now - start) / HALF_LIFE)
        hours = decayed * HALF_LIFE / timedelta(hours=log(2)) + (0 if end else HOURS_AHEAD)
        by_team[team] += hours * max(count, 1) * nodes
        by_user[team, user] += hours * max(count, 1) * nodes
    return by_team, by_user
