"""The dimensions that spend is summed by. The server's reports, filters and pages read this table, as does the CLI."""

from typing import Any, Literal, NamedTuple


class Dimension(NamedTuple):
    name: str  # as `--by` takes it
    title: str
    plural: str
    model: Literal["run", "offer"]  # which of an attempt's rows holds the value
    lookup: str  # the value's path from that row
    is_label: bool = False  # a user chooses it, and can change it later
    summed_daily: bool = False  # billing's DailySpend has it at the same path, so reports by it are quick

    @property
    def key(self) -> str:
        """Its name in JSON, URLs and Python."""
        return self.name.replace("-", "_")


_TABLE = [
    Dimension("run", "Run", "Runs", "run", "name"),
    Dimension("team", "Team", "Teams", "run", "team__name", is_label=True, summed_daily=True),
    Dimension("experiment", "Experiment", "Experiments", "run", "experiment", is_label=True, summed_daily=True),
    Dimension(
        "model-family", "Model family", "Model families", "run", "model_family", is_label=True, summed_daily=True
    ),
    Dimension("user", "Owner", "Owners", "run", "user__username"),
    Dimension("pipeline", "Pipeline", "Pipelines", "run", "pipeline"),
    Dimension("provider", "Cloud", "Clouds", "offer", "provider", summed_daily=True),
    Dimension("market", "Market", "Markets", "offer", "market", summed_daily=True),
    Dimension("accelerator", "GPU", "GPUs", "offer", "accelerator"),
]

DIMENSIONS = {each.name: each for each in _TABLE}
LABELS = [each for each in _TABLE if each.is_label]
SUMMED_DAILY = [each for each in _TABLE if each.summed_daily]
RUN_FILTERS = [each for each in _TABLE if each.model == "run" and each.name != "run"]
GROUPINGS = [*DIMENSIONS, "day", "week", "month"]
OWNED_GROUPINGS = ["team", "user", "experiment", "model-family"]  # of the use of one's own machines


def labels_of(run: Any) -> dict[str, str | None]:
    """A stored run's labels by their keys, with None for one that it lacks."""
    return {each.key: str(getattr(run, each.key)) or None for each in LABELS}
