"""The simulated cloud's offers, and every price that each has had."""

from dataclasses import replace
from datetime import datetime
from decimal import Decimal
from itertools import pairwise

from providers.base import Listing

LISTINGS = [
    Listing("aws", "r1", "r1a", "small", "spot", Decimal("7.41"), "T4", 1),
    Listing("gcp", "r2", "r2a", "small", "spot", Decimal("8.23"), "T4", 1),
    Listing("azure", "r3", "r3", "small", "on-demand", Decimal("14.09"), "T4", 1),
]
SPOT_REGIONS = ("r1", "r2")
SPOT_PRICES = [Decimal(each) for each in ("2.17", "7.41", "11.03", "12.5", "19.9")]  # the last is above on-demand


class Market:
    def __init__(self, opened_at: datetime) -> None:
        self._prices = {each.region: [(opened_at, each.price_per_hour)] for each in LISTINGS}

    def price(self, region: str) -> Decimal:
        return self._prices[region][-1][1]

    def set_price(self, region: str, price: Decimal, at: datetime) -> None:
        self._prices[region].append((at, price))

    def listings(self) -> list[Listing]:
        return [replace(each, price_per_hour=self.price(each.region)) for each in LISTINGS]

    def cost(self, region: str, start: datetime, end: datetime) -> float:
        """Of one machine that is on between these times."""
        total = 0.0
        for (since, price), (until, _) in pairwise([*self._prices[region], (end, Decimal(0))]):
            total += max(0, (min(until, end) - max(since, start)).total_seconds()) / 3600 * float(price)
        return total

    def swing(self, region: str, start: datetime, end: datetime) -> float:
        """The sizes of the changes of price between these times, added up."""
        steps = pairwise(self._prices[region])
        return float(sum(abs(new - old) for (_, old), (at, new) in steps if start <= at <= end))
