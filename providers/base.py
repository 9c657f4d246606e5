"""The interface between Skyfare and a provider. No Django and no SDK, so that anything may import it."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from decimal import Decimal
from typing import Any, ClassVar, Literal, NamedTuple

from providers.errors import BadRequest, ProviderError
from providers.records import Records

Market = Literal["spot", "on-demand"]
# A `halted` machine is powered off and still holds its host. A `stopping` one is giving the host up. A `queued` one
# has been asked for and may yet be refused: it costs nothing, and its group is not granted until none is queued.
MachineState = Literal["queued", "pending", "running", "halted", "stopping", "stopped", "terminating", "gone"]

# Keys and values are lower-case letters, digits and dashes, which survive every cloud's rewriting.
INSTALLATION_TAG = "skyfare-installation"
ATTEMPT_TAG = "skyfare-attempt"


@dataclass(frozen=True)
class Connection:
    """One cloud account, as a provider needs it."""

    cloud: str
    installation: str
    credentials: Mapping[str, Any] = field(default_factory=dict, repr=False)
    settings: Mapping[str, Any] = field(default_factory=dict)
    # pace(name, seconds) blocks until this worker's turn: calls under one name are that far apart across all workers.
    pace: Callable[[str, float], None] = lambda name, seconds: None
    deployed: bool = True  # then credentials may not have the server run a command, or read a file of its own
    account: str = ""  # its name
    records: Records = field(default_factory=Records, repr=False, compare=False)

    def tags(self, key: str) -> dict[str, str]:
        """What marks a resource as this installation's, and as that of the group with this key."""
        return {INSTALLATION_TAG: self.installation, ATTEMPT_TAG: key}


@dataclass(frozen=True, slots=True)
class Listing:
    """One machine type in one zone on one market, priced in USD for the whole machine."""

    provider: str  # the cloud; on the sandbox, the cloud that it mirrors
    region: str
    zone: str  # the region again, where the cloud has no zones
    instance_type: str
    market: Market
    price_per_hour: Decimal
    accelerator: str = ""  # a name from skyfare.gpus, or empty on a CPU machine
    count: int = 0
    cpus: float = 0
    memory_gb: float = 0
    disk_price_per_gb_month: Decimal = Decimal(0)
    address_price_per_hour: Decimal = Decimal(0)
    max_disk_gb: int | None = None  # where the type fixes the disk
    family: str = ""  # types that draw on one quota
    available: int | None = None  # machines free now, where the cloud says
    zone_id: str = ""  # the same in every account, where a zone's name is not


class Capacity(NamedTuple):
    """GPUs of one kind that an owner has, whether or not they are in use."""

    accelerator: str
    gpus: int


@dataclass(frozen=True)
class PriceList:
    """What one reading saw. Offers that it leaves out keep their last price and age until they are stale."""

    listings: Sequence[Listing] = ()
    problems: Sequence[str] = ()  # the parts that could not be read
    capacity: Sequence[Capacity] | None = None  # of owned machines; None if this reading did not count them


@dataclass(frozen=True, slots=True)
class Signal:
    """What the cloud reports about an offer's risk. None means that it did not say."""

    region: str
    instance_type: str
    market: Market = "spot"
    zone: str | None = None  # None means every zone of the region
    obtainability: float | None = None  # the chance of getting a machine now, from 0 to 1
    reclaims_per_hour: float | None = None  # a weak prior, converted from the cloud's own unit
    blocked: str = ""  # why this account cannot launch it (a zero quota, a restriction), with the fix


@dataclass(frozen=True)
class Group:
    """The machines of one attempt. This is enough to find them, even if the launch's reply was lost."""

    key: str  # unique and never reused: the attempt's tag, idempotency key and the stem of its machines' names
    region: str
    zone: str
    size: int = 1
    market: Market = "on-demand"

    def machine_name(self, index: int) -> str:
        return f"{self.key}-{index}"


class Needs(NamedTuple):
    """What the task itself asks of each node, for a provider that cuts machines to size. Zero where it does not say."""

    cpus: float = 0
    memory_gb: float = 0
    disk_gb: int = 0


@dataclass(frozen=True)
class Launch:
    group: Group
    listing: Listing
    boot_script: str = field(repr=False)  # the same for every node; it holds the attempt's token
    disk_gb: int = 256
    disk_tier: str | None = None  # low, medium, high, ultra or best
    image: str | None = None  # a machine image in place of the default GPU image
    labels: Mapping[str, str] = field(default_factory=dict)  # the user's own tags
    max_run_seconds: int | None = None  # for the cloud's own dead-man switch
    identity: str | None = None  # an instance profile, service account or managed identity
    ssh_public_key: str = ""  # the installation's key, for the reverse tunnel
    needs_ssh: bool = False  # the server will open a tunnel, so port 22 must be reachable
    stoppable: bool = False  # the machines will be stopped and started again
    reserved: bool = False  # it was chosen for its capacity reservation, and must not start outside one
    needs: Needs = field(default_factory=Needs)
    container: bool = False  # the agent will start one
    fixed_ports: Sequence[int] = ()  # the job listens on these, and on no others in their place
    system_paths: Sequence[str] = ()  # where the task puts files outside its home
    config: Any = None  # what the task's `config` has under this provider's name
    registry_login: Mapping[str, str] | None = field(default=None, repr=False)  # where the descriptor `runs_images`


@dataclass(frozen=True)
class Resource:
    """Something that a bill can name."""

    kind: Literal["machine", "disk", "address", "other"]
    id: str  # as the cloud's bill writes it


@dataclass(frozen=True)
class Machine:
    id: str
    state: MachineState
    reclaimed: bool = False  # the cloud took it, or is taking it, back
    detail: str = ""  # the cloud's reason for its state
    public_address: str = ""
    resources: Sequence[Resource] = ()  # itself, its disks and its addresses
    private_address: str = ""
    ssh_user: str = ""  # where the cloud names the user, and not the image
    notice_seconds: float | None = None  # how long one that is reclaimed, and still running, has left
    refusal: ProviderError | None = None  # why one that is queued should be waited for no longer
    failure: "Failure | None" = None
    # Where it is gone only in that it does not answer: it alone, or its whole account, which may be our own doing.
    unreachable: Literal["", "machine", "account"] = ""


class Failure(NamedTuple):
    """The job itself ended its machine, agent and all. It would do the same to another."""

    reason: str  # a sentence with no full stop
    exit_code: int


class Reservation(NamedTuple):
    """Capacity for on-demand machines that is paid for whether or not it is used."""

    zone: str
    instance_type: str
    free: int
    request: Mapping[str, Any]  # what the provider's launch needs in order to use it


@dataclass(frozen=True)
class Tagged:
    """A machine, disk or address that carries some installation's tag."""

    installation: str
    group: Group
    resource: Resource

    @classmethod
    def of(cls, tags: Mapping[str, str], region: str, zone: str, resource: Resource) -> "Tagged":
        return cls(tags.get(INSTALLATION_TAG, ""), Group(tags[ATTEMPT_TAG], region, zone), resource)


@dataclass(frozen=True)
class Finding:
    """One line of `skyfare clouds check`."""

    name: str
    ok: bool
    detail: str = ""
    fix: str = ""
    optional: bool = False  # launches work without it
    tried: bool = True
    region: str = ""  # the findings of many regions are shown as one
    closes_region: bool = False  # nothing can be launched there

    @classmethod
    def untried(cls, name: str, why: str = "", fix: str = "", *, region: str = "") -> "Finding":
        """Nothing is known of it, so it neither passes nor fails."""
        return cls(name, False, why, fix, optional=True, tried=False, region=region)

    @property
    def state(self) -> Literal["ok", "note", "failed", "not tried"]:
        return "not tried" if not self.tried else "ok" if self.ok else "note" if self.optional else "failed"


class Item(NamedTuple):
    """An object in a store."""

    key: str
    size: int
    modified: float


class Provider(Connection, ABC):
    """What Skyfare asks of an account. It is a Connection, so a function that takes one first can serve as a method.

    Methods raise only `providers.errors`, and keep nothing in memory that another worker would need.
    """

    SETTLE_SECONDS: ClassVar[int] = 0

    @property
    def settle_seconds(self) -> int:
        """How long after a launch call its machines may still be missing from `machines`."""
        return int(self.settings.get("settle_seconds", self.SETTLE_SECONDS))

    @abstractmethod
    def catalog(self) -> PriceList:
        """Every offer. Slow and rate-limited, so it is read about hourly."""

    def prices(self, known: Sequence[Listing], wanted: Sequence[Listing]) -> PriceList:
        """The known offers whose price or capacity moves by the minute, afresh; `wanted` are in use or waited for."""
        return PriceList()

    def signals(self, known: Sequence[Listing], wanted: Sequence[Listing]) -> list[Signal]:
        """Risk and quota for the known offers, with rationed look-ups spent on `wanted`. Every source is optional."""
        return []

    def region_names(self) -> list[str] | None:
        """The regions that the account has, even those that our table lacks. None if the provider cannot say."""
        return None

    def reservations(self, in_use: Sequence[str]) -> list[Reservation]:
        """Those in these regions that Skyfare may use."""
        return []

    def update_ssh_rules(self, in_use: Sequence[str]) -> None:
        """Makes Skyfare's own firewalls in these regions admit `providers.ssh_access.sources`, and nobody else."""

    @abstractmethod
    def launch(self, launch: Launch) -> list[Machine]:
        """Start all of the group or none of it. Returns once the machines are granted or queued, before they boot."""

    @abstractmethod
    def machines(self, group: Group) -> list[Machine]:
        """The group's machines, including ended ones for as long as the cloud can say why they ended."""

    @abstractmethod
    def terminate(self, group: Group) -> bool:
        """Ask for the group's removal. True only once its machines, disks and addresses are all gone."""

    def stop(self, group: Group) -> None:
        raise BadRequest("This provider cannot stop a machine. Take it down instead.")

    def start(self, group: Group) -> None:
        raise BadRequest("This provider cannot stop a machine, nor start one again.")

    @abstractmethod
    def inventory(self) -> list[Tagged]:
        """Everything in the account that carries an installation tag, ours or not, and still exists."""

    @abstractmethod
    def check(self) -> list[Finding]:
        """What the account lacks. If the finding named `credentials` fails, they are not stored."""

    def check_ssh(self) -> list[Finding]:
        """Whether the server may reach port 22 on its machines. It is asked only where nodes need tunnels."""
        return [Finding.untried("port 22", "only a machine can show that the server reaches it")]
