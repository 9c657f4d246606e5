from collections.abc import Sequence
from dataclasses import dataclass

from providers.aws import checks, launching, machines, prices, signals
from providers.base import Connection, Finding, Group, Launch, Listing, Machine, PriceList, Provider, Signal, Tagged


@dataclass
class Aws:
    connection: Connection
    settle_seconds: int
    can_stop: bool = True

    def catalog(self) -> PriceList:
        return prices.catalog(self.connection)

    def prices(self, known: Sequence[Listing], wanted: Sequence[Listing]) -> PriceList:
        return prices.spot(self.connection, known)

    def signals(self, known: Sequence[Listing], wanted: Sequence[Listing]) -> list[Signal]:
        return signals.read(self.connection, known, wanted)

    def launch(self, launch: Launch) -> list[Machine]:
        return [
            machines.machine(each, launch.group.region) for each in launching.run_instances(self.connection, launch)
        ]

    def machines(self, group: Group) -> list[Machine]:
        return machines.find(self.connection, group)

    def terminate(self, group: Group) -> bool:
        return machines.terminate(self.connection, group)

    def stop(self, group: Group) -> None:
        machines.stop(self.connection, group)

    def start(self, group: Group) -> None:
        machines.start(self.connection, group)

    def inventory(self) -> list[Tagged]:
        return machines.inventory(self.connection)

    def check(self) -> list[Finding]:
        return checks.check(self.connection)


def connect(connection: Connection) -> Provider:
    return Aws(connection, connection.settings.get("settle_seconds", 300))
