"""One message when all of an experiment's jobs have ended, with the best run and the cost.

A run's end only leaves a mark, since the last two runs may end at once and each see the other still running. A worker
then looks at the marked experiments. The message's key is the time of the last end, so workers that race write one
message, and an experiment that is retried gets another when it has ended again.
"""

import hashlib
from collections.abc import Sequence
from datetime import datetime, timedelta
from typing import Any

from django.db import transaction
from django.db.models import Count, Max, Q
from django.utils import timezone

from accounts.models import Team
from core.times import iso
from jobs.experiments import progress, results
from jobs.experiments.lookup import Experiment
from jobs.models import ENDED, Kind, Run
from notifications import outbox
from notifications.models import ExperimentMark, Subscription, Topic
from skyfare.comparison import best_text, counts_text, differing
from skyfare.display import has_cloud_part, money

SETTLE = timedelta(minutes=5)  # the longest that a message waits for the last machines to go, and so for the last cost


def on_run_changed(run: Run, **_: Any) -> None:
    if run.ended:
        on_runs_ended([run])


def on_runs_ended(runs: Sequence[Run], **_: Any) -> None:
    ends = {(run.team_id, run.experiment): run.ended_at for run in runs if run.experiment and run.kind == Kind.JOB}
    ExperimentMark.objects.bulk_create(
        ExperimentMark(team_id=team, experiment=name, at=at) for (team, name), at in ends.items() if at
    )


def notice_ends() -> None:
    marked = list(ExperimentMark.objects.values_list("team", "experiment").distinct())
    teams = Team.objects.in_bulk({team for team, _ in marked})
    for team, name in marked:
        _look_at(Experiment(teams[team], name))


def _look_at(experiment: Experiment) -> None:
    """The marks are read before the runs, so that none is removed whose end has not been seen."""
    own = ExperimentMark.objects.filter(team=experiment.team, experiment=experiment.name)
    if not (marks := list(own.order_by("at", "pk").values_list("pk", "at"))):
        return
    jobs = experiment.jobs.aggregate(under_way=Count("pk", filter=~Q(state__in=ENDED)), last=Max("ended_at"))
    last = jobs["last"]
    if jobs["under_way"] or (last and timezone.now() < last + SETTLE and not progress.is_settled(experiment)):
        if marks[1:]:  # the first says since when runs have been ending
            own.filter(pk__in=[pk for pk, _ in marks[1:]]).delete()
        return
    told = _receivers(experiment, since=marks[0][1])
    body = _body(experiment) if told else None
    if body and body["data"]["state"] == "running":  # a run has been retried this moment
        return
    digest = hashlib.sha256(f"{experiment.team.pk} {experiment}".encode()).hexdigest()[:32]
    with transaction.atomic():
        for subscription in told:
            subscription.deliveries.get_or_create(key=f"{digest} {iso(last)}", defaults={"body": body})
        own.filter(pk__in=[pk for pk, _ in marks]).delete()


def _receivers(experiment: Experiment, since: datetime) -> list[Subscription]:
    """Those who follow the runs that have ended since, unless that is one run and they have been told of it."""
    ended = list(experiment.jobs.filter(ended_at__gte=since).select_related("user").only("user", "team", "sweep"))
    told: dict[int, Subscription] = {}
    for run in {(run.user_id, run.sweep_id is None): run for run in ended}.values():
        found = outbox.subscribers(run, Topic.EXPERIMENT, Topic.ENDED)
        if run.sweep_id:
            gathering = [each for each in found if each.gathers_sweeps]
            found = gathering if any(each.user_id == run.user_id for each in found) else gathering + outbox.owner(run)
        else:
            found = [each for each in found if Topic.EXPERIMENT in each.events]
            found = [each for each in found if len(ended) > 1 or Topic.ENDED not in each.events]
        told |= {each.pk: each for each in found}
    return [told[pk] for pk in sorted(told)]


def _body(experiment: Experiment) -> dict[str, Any]:
    data = results.summary(experiment, results.goal_of(experiment, results.metric_names(experiment)))
    varied = differing(results.parameters(experiment.runs).values())
    sentences = [
        f"The experiment {experiment} has ended: {counts_text(data['counts'])}.",
        best_text(data, varied) if data["best"] else "No run has a result to rank by.",
        f"It cost {_cost_text(data['cost'], data['simulated'])}.",
    ]
    for sweep in (each for each in data["sweeps"] if each["used_up"]):
        sentences.append(f"A sweep of it was stopped at its cost limit of {money(sweep['max_cost'])}.")
    if data["simulated_cost"]:
        sentences.append(f"Its runs on the sandbox cost {_cost_text(data['simulated_cost'], True)}.")
    data["url"] = outbox.address(experiment.get_absolute_url())
    return {"type": Topic.EXPERIMENT, "timestamp": iso(timezone.now()), "text": " ".join(sentences), "data": data}


def _cost_text(cost: dict[str, Any], simulated: bool) -> str:
    """Its last runs have no bill yet, so what accrued is the one figure that covers all of them."""
    parts = [f"{money(cost['accrued'])} ({'simulated' if simulated else 'accrued at list prices'})"] * has_cloud_part(
        cost
    )
    if cost["internal"] is not None:
        parts.append(f"{money(cost['internal'])} (internal{', simulated' * simulated})")
    return " and ".join(parts)
