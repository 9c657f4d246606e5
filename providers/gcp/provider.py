from collections.abc import Sequence
from dataclasses import dataclass

from providers import calls
from providers.base import Connection, Finding, Group, Launch, Listing, Machine, PriceList, Provider, Signal, Tagged
from providers.errors import OutcomeUnknown
from providers.gcp import checks, launching, machines, prices, signals


@dataclass
class Gcp:
    connection: Connection
    settle_seconds: int
    can_stop: bool = True

    def catalog(self) -> PriceList:
        return prices.catalog(self.connection)

    def prices(self, known: Sequence[Listing], wanted: Sequence[Listing]) -> PriceList:
        return PriceList()  # they change at most daily, and can only be read whole

    def signals(self, known: Sequence[Listing], wanted: Sequence[Listing]) -> list[Signal]:
        return signals.read(self.connection, known, wanted)

    def launch(self, launch: Launch) -> list[Machine]:
        with calls.all_or_none(lambda: self.terminate(launch.group)):
            launching.insert(self.connection, launch)
        with calls.optional("a first look at the new instances"):
            if len(found := self.machines(launch.group)) >= launch.group.size:
                return found
        raise OutcomeUnknown("GCP made the instances and does not list them yet.")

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
    return Gcp(connection, connection.settings.get("settle_seconds", 120))
