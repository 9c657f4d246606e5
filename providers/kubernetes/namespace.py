"""What the namespace's ResourceQuotas and LimitRanges allow one pod, and all of them."""

from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass, field

from providers.kubernetes.api import Api, Forbidden
from providers.kubernetes.quantities import amounts


@dataclass
class Rules:
    hard: dict[str, float] = field(default_factory=dict)  # by a quota's names, such as requests.cpu
    left: dict[str, float] = field(default_factory=dict)
    most: dict[str, float] = field(default_factory=dict)  # for one container
    least: dict[str, float] = field(default_factory=dict)
    ratio: dict[str, float] = field(default_factory=dict)  # of its limit to its request, at most

    @classmethod
    def read(cls, api: Api) -> "Rules":
        """Those that cannot be listed are still met at a launch, as a refusal that names them."""
        rules = cls()
        with suppress(Forbidden):
            for quota in api.items(api.ours("resourcequotas")):
                if not quota["spec"].keys() & {"scopes", "scopeSelector"}:  # which may not be about our pods
                    hard, used = amounts(quota["spec"].get("hard")), amounts(quota.get("status", {}).get("used"))
                    _lower(rules.hard, hard)
                    _lower(rules.left, {name: each - used.get(name, 0) for name, each in hard.items()})
        with suppress(Forbidden):
            ranges = [each for item in api.items(api.ours("limitranges")) for each in item["spec"]["limits"] or ()]
            for limits in (each for each in ranges if each["type"] in ("Container", "Pod")):
                _lower(rules.most, amounts(limits.get("max")))
                _lower(rules.ratio, amounts(limits.get("maxLimitRequestRatio")))
                rules.least |= {k: max(v, rules.least.get(k, 0)) for k, v in amounts(limits.get("min")).items()}
        return rules

    def give_back(self, requests: Mapping[str, float]) -> None:
        for name, each in _counted(requests).items():
            if name in self.left:
                self.left[name] = min(self.hard[name], self.left[name] + each)

    def capped(self, name: str, amount: float) -> float:
        """The limit of one pod."""
        return min(amount, self.most.get(name, amount), self.hard.get(f"limits.{name}", amount))

    def request(self, name: str, amount: float, limit: float) -> float:
        by_ratio = 1.01 * limit / self.ratio[name] if name in self.ratio else 0  # with room for rounding
        return min(limit, max(amount, self.least.get(name, 0), by_ratio))

    def room(self, requests: Mapping[str, float], limits: Mapping[str, float]) -> int | None:
        """How many more such pods are allowed, or None if no quota counts them."""
        if any(each > self.most.get(name, each) for name, each in requests.items()):
            return 0
        takes = _counted(requests) | {f"limits.{name}": each for name, each in limits.items()}
        fits = [self.left[name] // each for name, each in takes.items() if each and name in self.left]
        return max(0, int(min(fits))) if fits else None


def _counted(requests: Mapping[str, float]) -> dict[str, float]:
    """Under each name that a quota may have for them."""
    return {f"{prefix}{name}": each for name, each in requests.items() for prefix in ("", "requests.", "count/")}


def _lower(bounds: dict[str, float], others: Mapping[str, float]) -> None:
    bounds.update({name: min(each, bounds.get(name, each)) for name, each in others.items()})
