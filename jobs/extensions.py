"""How the layers and apps above take part without being imported. Signals and checks run in the run's transaction."""

from collections.abc import Callable, Sequence
from datetime import datetime
from decimal import Decimal
from typing import Any, NamedTuple

from django.db.models import QuerySet
from django.dispatch import Signal

from jobs.models import Attempt, Run

run_changed = Signal()  # run, old: its state has changed
waiting_runs_ended = Signal()  # runs, old (by id): in place of `run_changed` for each of many
run_needs_attention = Signal()  # run, text: something that its owner should hear of at once
metrics_recorded = Signal()  # run, series: a node's report has added points to each of these
attempt_started = Signal()  # attempt: it has machines, which cost money from now
# attempt, start, end, amount, share: USD for a stretch within one UTC day, already in its total, and the share of its
# machines that were being charged for
attempt_accrued = Signal()
attempt_ended = Signal()  # attempt: it had machines, and the cloud has confirmed that they are gone

# Asked, with the team's row locked, before a run starts machines at an hourly price. To object, raise Refused: a new
# submission is refused with that message, and a run under way waits with it. The price is zero for a submission that
# has no offer yet. A quote asks too, with no lock or transaction, about a run that is not stored.
admission_checks: list[Callable[[Run, Decimal], None]] = []
# The same, except that these are not asked about owned machines, which no cloud bills.
spending_checks: list[Callable[[Run, Decimal], None]] = []

# Asked just before a cloud is asked for machines. The launch waits for as long as one of them gives a reason.
launch_obstacles: list[Callable[[], str]] = []

# Each adds keys to the JSON of the given runs, with a number of queries that does not grow with them.
run_describers: list[Callable[[Sequence[Run], Sequence[dict[str, Any]]], None]] = []

# Billing's one function that gives what runs cost together, in the shape of one run's `cost`.
cost_totals: list[Callable[[QuerySet[Run]], dict[str, Any]]] = []


class Driver(NamedTuple):
    """The reconciler's steps for a kind of run that does more than run one command."""

    watch_live: Callable[[Run, Attempt, datetime], None]  # once the attempt has its machines
    watch_draining: Callable[[Run, Attempt, datetime], None]
    watch_stopped: Callable[[Run, Sequence[Attempt]], None]  # while it has no machines, and wants none
    switch_power: Callable[..., None]  # gets the lease and the provider, with no lock held


drivers: dict[str, Driver] = {}  # by kind
