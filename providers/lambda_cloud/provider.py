from collections.abc import Sequence
from dataclasses import dataclass

from providers.base import Connection, Finding, Group, Launch, Listing, Machine, PriceList, Provider, Signal, Tagged
from providers.errors import BadRequest, ProviderError
from providers.lambda_cloud import api, machines, prices


@dataclass
class Lambda:
    connection: Connection
    settle_seconds: int
    can_stop: bool = False

    def catalog(self) -> PriceList:
        return prices.read(self.connection)

    def prices(self, known: Sequence[Listing], wanted: Sequence[Listing]) -> PriceList:
        return prices.read(self.connection, known)

    def signals(self, known: Sequence[Listing], wanted: Sequence[Listing]) -> list[Signal]:
        return []  # availability comes with the prices, and Lambda publishes no quota

    def launch(self, launch: Launch) -> list[Machine]:
        return machines.launch(self.connection, launch)

    def machines(self, group: Group) -> list[Machine]:
        return machines.find(self.connection, group)

    def terminate(self, group: Group) -> bool:
        return machines.terminate(self.connection, group)

    def stop(self, group: Group) -> None:
        raise BadRequest("Lambda cannot stop a machine. Take it down instead.")

    def start(self, group: Group) -> None:
        raise BadRequest("Lambda has no stopped machines to start.")

    def inventory(self) -> list[Tagged]:
        return machines.inventory(self.connection)

    def check(self) -> list[Finding]:
        try:
            running = len(api.call(self.connection, "GET", "/instances"))
        except ProviderError as error:
            return [Finding("credentials", False, str(error))]
        stocked = len({each.instance_type for each in self.catalog().listings})
        return [
            Finding("credentials", True, f"instances running: {running}"),
            Finding("capacity", bool(stocked), f"types in stock: {stocked}", optional=True),
        ]


def connect(connection: Connection) -> Provider:
    return Lambda(connection, connection.settings.get("settle_seconds", 180))
