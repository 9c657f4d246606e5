"""Finding an experiment. Each team's is its own, whatever name another team uses."""

from dataclasses import dataclass
from urllib.parse import urlencode

from django.db.models import Exists, OuterRef, QuerySet

from accounts.access import require_member, visible_teams
from accounts.models import Team, User
from jobs.models import Kind, Run
from skyfare.errors import BadInput, NotFound
from skyfare.experiments import segment


@dataclass(frozen=True)
class Experiment:
    team: Team
    name: str

    def __str__(self) -> str:
        return self.name

    def get_absolute_url(self) -> str:
        return url_of(self.name, self.team.name)

    @property
    def runs(self) -> QuerySet[Run]:
        return Run.objects.filter(team=self.team, experiment=self.name)

    @property
    def jobs(self) -> QuerySet[Run]:
        """What is waited for and cancelled. Clusters and replicas count in its cost, but have no end of their own."""
        return self.runs.filter(kind=Kind.JOB)


def url_of(name: str, team: str | None = None) -> str:
    return f"/experiments/{segment(name)}/" + (f"?{urlencode({'team': team})}" if team else "")


def named(user: User, name: str, team: str | None = None) -> list[Experiment]:
    """One for each team that has runs of this name and that the user may see."""
    if not name or "\0" in name:
        return []
    teams = list(visible_teams(user).filter(Exists(Run.objects.filter(team=OuterRef("pk"), experiment=name))))
    if team:
        alike = [each for each in teams if each.name.casefold() == team.casefold()]
        teams = [each for each in alike if each.name == team] or alike
    return [Experiment(each, name) for each in teams]


def _is_own(user: User, experiment: Experiment) -> bool:
    """An admin may launch for a team without being in it."""
    in_team = user.teams.filter(pk=experiment.team.pk).exists()
    return in_team or experiment.runs.filter(user=user).exists()


def find(user: User, name: str, team: str | None = None) -> Experiment:
    """With no team given, it is the only one of that name, or else the user's own."""
    found = named(user, name, team)
    if not found:
        whose = f" of the team {team}" if team else ""
        missing = f"There is no experiment{whose} named {name}. `skyfare experiment` lists yours."
        raise NotFound(missing, code="no_such_experiment")
    likely = found if len(found) == 1 else [each for each in found if _is_own(user, each)]
    if len(likely) != 1:
        teams = ", ".join(sorted(each.team.name for each in found))
        several = f"Several teams have an experiment named {name}: {teams}. Say whose with --team."
        raise BadInput(several, code="ambiguous", field="team")
    return likely[0]


def find_to_change(user: User, name: str, team: str | None, verb: str) -> Experiment:
    """An admin has to name the team of an experiment that is not their own, since a name alone may be a slip."""
    experiment = find(user, name, team)
    require_member(user, experiment.team, f"{verb} its runs")
    if not team and not _is_own(user, experiment):
        whose = f"{name} is an experiment of the team {experiment.team}, which you are not in."
        raise BadInput(f"{whose} To {verb} its runs all the same, name that team with --team.", field="team")
    return experiment
