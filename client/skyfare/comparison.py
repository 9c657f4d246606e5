"""How an experiment's runs are compared, in the CLI and on the server alike."""

import math
import re
from collections.abc import Collection, Iterable, Mapping, Sequence
from decimal import Decimal
from typing import Any, NamedTuple, TypeVar

Key = TypeVar("Key")
STOPPED_EARLY = "stopped-early"  # by its sweep; its state is then `cancelled`
MORE_IS_BETTER = re.compile(
    r"acc|accuracy|auc|auroc|ap|map|f1|f1score|precision|recall|iou|miou|dice|bleu|rouge[a-z\d]*|psnr|ssim|r2|score"
    r"|reward|return|success|top[15]|em|ndcg|mrr"
)
LESS_IS_BETTER = re.compile(r"loss|error|err|mse|mae|rmse|nll|ppl|perplexity|wer|cer|fid")
HELD_OUT = re.compile(r"val|valid|validation|eval|dev|test")


class Goal(NamedTuple):
    """What makes one run better than another: the last value of a metric."""

    metric: str
    direction: str  # min or max

    def __str__(self) -> str:
        return f"{'lowest' if self.direction == 'min' else 'highest'} last {self.metric}"

    def rank(self, value: float) -> float:
        """Less is better."""
        return value if self.direction == "min" else -value


def _has_word(pattern: re.Pattern[str], metric: str) -> bool:
    return any(pattern.fullmatch(word) for word in re.split(r"[\W_]+", metric.lower()))


def likely_direction(metric: str) -> str:
    return "max" if _has_word(MORE_IS_BETTER, metric) and not _has_word(LESS_IS_BETTER, metric) else "min"


def by_interest(metrics: Iterable[str]) -> list[str]:
    """Results come before such numbers as the learning rate, held-out results first, and losses before scores."""

    def order(metric: str) -> tuple[bool, bool, bool, int, str]:
        is_loss = _has_word(LESS_IS_BETTER, metric)
        is_result = is_loss or _has_word(MORE_IS_BETTER, metric)
        return not is_result, not _has_word(HELD_OUT, metric), not is_loss, len(metric), metric

    return sorted(metrics, key=order)


def differing(parameters: Collection[Mapping[str, str]]) -> list[str]:
    """The names whose value is not the same in every run, in the order written. Lacking one is a difference."""
    seen: dict[str, set[str]] = {}
    for name, value in dict.fromkeys(pair for each in parameters for pair in each.items()):
        seen.setdefault(name, set()).add(value)
    return [name for name, values in seen.items() if len(values) > 1 or any(name not in each for each in parameters)]


def finite(value: float | str | None) -> float | None:
    """A metric's value or a parameter's text, if it is a number that can be ranked."""
    try:
        number = math.nan if value is None else float(value)
    except ValueError:
        return None
    return number if math.isfinite(number) else None


def number_text(value: float | str | None) -> str | None:
    """To five digits, or whole. JSON holds NaN and the infinities as text."""
    if value is None:
        return None
    if math.isnan(number := float(value)):
        return "NaN"
    return f"{number:.0f}" if 10**5 <= abs(number) < 10**12 else f"{number:.5g}"


def unbeaten(runs: Mapping[Key, tuple[Decimal, float]]) -> list[Key]:
    """Of runs' costs and ranks, those for which no other is as good on both and better on one. Cheapest first."""
    front: list[Key] = []
    for key, scores in sorted(runs.items(), key=lambda item: item[1]):
        if not front or scores[1] < runs[front[-1]][1] or scores == runs[front[-1]]:
            front.append(key)
    return front


def outcome_of(run: Mapping[str, Any]) -> str:
    return run["state"] if run["stopped_at_step"] is None else STOPPED_EARLY


def counts_text(counts: Mapping[str, int]) -> str:
    """Like `6 succeeded, 2 stopped early`."""
    return ", ".join(f"{count:,} {outcome.replace('-', ' ')}" for outcome, count in counts.items()) or "no jobs"


def settings_text(parameters: Mapping[str, str], names: Iterable[str], most: int = 6) -> str:
    """Like `LR=0.1, DEPTH=4`, cut to fit in a sentence."""
    pairs = [f"{name}={' '.join(parameters[name].split())}" for name in names if name in parameters]
    cut = [pair if len(pair) <= 50 else f"{pair[:49]}…" for pair in pairs[:most]]
    return ", ".join(cut + ["…"] * (len(pairs) > most))


def settings_of(runs: Sequence[Mapping[str, Any]]) -> list[str]:
    """For each run of a list, the parameters in which the listed runs of its experiment differ."""
    alike: dict[tuple[str, str], list[Mapping[str, str]]] = {}
    for run in runs:
        if run["experiment"]:
            alike.setdefault((run["team"], run["experiment"]), []).append(run["params"])
    varied = {key: differing(each) for key, each in alike.items()}
    return [settings_text(run["params"], varied.get((run["team"], run["experiment"]), ()), most=4) for run in runs]


def best_text(experiment: Mapping[str, Any], varied: Iterable[str]) -> str:
    best = experiment["best"]
    settings = settings_text(best["params"], varied)
    return (
        f"Best{' so far' * (experiment['state'] == 'running')}: {best['run']}{settings and f' ({settings})'}, "
        f"with the {Goal(**experiment['goal'])}, {number_text(best['value'])}."
    )
