"""A cloud is a folder of plain functions that each take the Connection first. This makes a Provider of them."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from types import SimpleNamespace
from typing import cast

from providers.base import Connection, Finding, Group, Launch, Listing, Machine, PriceList, Provider, Signal, Tagged


@dataclass(frozen=True, kw_only=True)
class Cloud:
    """`Provider` says what each function must do."""

    settle_seconds: int
    catalog: Callable[[Connection], PriceList]
    prices: Callable[[Connection, Sequence[Listing], Sequence[Listing]], PriceList]
    signals: Callable[[Connection, Sequence[Listing], Sequence[Listing]], list[Signal]]
    launch: Callable[[Connection, Launch], list[Machine]]
    machines: Callable[[Connection, Group], list[Machine]]
    terminate: Callable[[Connection, Group], bool]
    stop: Callable[[Connection, Group], None]
    start: Callable[[Connection, Group], None]
    inventory: Callable[[Connection], list[Tagged]]
    check: Callable[[Connection], list[Finding]]

    def connect(self, connection: Connection) -> Provider:
        bound = {name: partial(function, connection) for name, function in vars(self).items() if callable(function)}
        settle_seconds = connection.settings.get("settle_seconds", self.settle_seconds)
        return cast(Provider, SimpleNamespace(settle_seconds=settle_seconds, **bound))
