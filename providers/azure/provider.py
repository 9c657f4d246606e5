from collections.abc import Sequence
from dataclasses import dataclass

from providers.azure import checks, machines, prices, signals
from providers.base import Connection, Finding, Group, Launch, Listing, Machine, PriceList, Provider, Signal, Tagged


@dataclass
class Azure:
    connection: Connection
    settle_seconds: int
    can_stop: bool = True

    def catalog(self) -> PriceList:
        return prices.catalog(self.connection)

    def prices(self, known: Sequence[Listing], wanted: Sequence[Listing]) -> PriceList:
        return prices.refresh(self.connection, wanted)

    def signals(self, known: Sequence[Listing], wanted: Sequence[Listing]) -> list[Signal]:
        return signals.read(self.connection, known, wanted)

    def launch(self, launch: Launch) -> list[Machine]:
        return machines.launch(self.connection, launch)

    def machines(self, group: Group) -> list[Machine]:
        return machines.find(self.connection, group)

    def terminate(self, group: Group) -> bool:
        return machines.terminate(self.connection, group)

    def stop(self, group: Group) -> None:
        machines.switch(self.connection, group, "begin_deallocate")

    def start(self, group: Group) -> None:
        machines.switch(self.connection, group, "begin_start")

    def inventory(self) -> list[Tagged]:
        return machines.inventory(self.connection)

    def check(self) -> list[Finding]:
        return checks.check(self.connection)


def connect(connection: Connection) -> Provider:
    return Azure(connection, connection.settings.get("settle_seconds", 120))
