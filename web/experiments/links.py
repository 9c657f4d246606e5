"""Links to experiments' pages, from the pages that name them."""

from collections.abc import Iterable

from accounts.access import visible
from accounts.models import User
from jobs.experiments.lookup import url_of
from jobs.models import Run


def pages_of(viewer: User, names: Iterable[str | None], team: str | None = None) -> dict[str, str]:
    """By name. A budget, or spend outside Skyfare, may name an experiment that has no runs, and so no page."""
    runs = Run.objects.filter(visible(viewer), **({"team__name": team} if team else {}))
    return {name: url_of(name, team) for name in set(names) if name and runs.filter(experiment=name).exists()}
