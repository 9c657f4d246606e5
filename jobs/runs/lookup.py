"""Finding the runs that a user may see."""

from django.db.models import Q, QuerySet

from accounts.access import require_member, visible
from accounts.models import User
from jobs.models import Run, State
from skyfare.dimensions import LABELS
from skyfare.errors import NotFound


def visible_runs(user: User) -> QuerySet[Run]:
    return Run.objects.filter(visible(user)).select_related("team", "user", "policy")


def matching(text: str) -> Q:
    searched = ["name", *(each.lookup for each in LABELS if each.name != "team")]
    return Q(*((f"{lookup}__icontains", text) for lookup in searched), _connector=Q.OR)


def find(user: User, name: str) -> Run:
    """By its name or id. A pipeline's name finds the stage that it has reached. Another team's run is not there.

    A cluster's name passes to the next, and may be a number, so `id:12` is the way to mean one run for certain.
    """
    missing = NotFound(f"There is no run named {name}. `skyfare status` lists yours.", code="no_such_run")
    if not name or "\0" in name:
        raise missing
    runs, number = visible_runs(user), name.removeprefix("id:")
    by_id = runs.filter(pk=int(number)) if number.isascii() and number.isdigit() and len(number) < 18 else runs.none()
    if run := (runs.filter(name=name) if number == name else by_id).first():
        return run
    if chain := stages(user, name):
        return next((stage for stage in chain if stage.state != State.SUCCEEDED), chain[-1])
    if run := by_id.first():
        return run
    raise missing


def stages_or_run(user: User, name: str) -> list[Run]:
    run = find(user, name)
    return stages(user, name) if run.pipeline == name else [run]


def stages(user: User, pipeline: str) -> list[Run]:
    """They may belong to different teams."""
    return list(visible_runs(user).filter(pipeline=pipeline).order_by("pk"))


def with_results(user: User, name: str) -> Run:
    """A manager sees every run, but only its team may have what it made."""
    run = find(user, name)
    require_member(user, run.team, "download this run's results")
    return run
