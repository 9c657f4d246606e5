"""Machines that a team owns and reaches by SSH, which other people use too."""

from typing import Annotated, Any

from pydantic import AfterValidator, BeforeValidator, Field

from providers.descriptors import Descriptor
from providers.settings import COMMAS, LONG, Settings, Text, like, refusal
from skyfare.clouds import CLOUDS
from skyfare.clouds.ssh.addresses import jumps_of, named_host
from skyfare.gpus import known_name, nearest_names

DEFAULT_FOLDER = "~/.skyfare-jobs"
LOST_AFTER_SECONDS = 60
CUT_OFF_SECONDS = 1800  # in its place while no host answers
DRAIN_SECONDS = 120


def _host(text: str) -> str:
    named_host(text)
    return text


def _jumps(text: str) -> str:
    jumps_of(text)
    return text


def _gpu(text: str) -> str:
    if not (name := known_name(text)):
        raise ValueError(f"Skyfare knows no GPU named {text}. The nearest are {', '.join(nearest_names(text))}")
    return name


def _rate(written: Any) -> float:
    try:
        if 0 <= (rate := float(str(written).strip().removeprefix("$"))) <= 1000:
            return rate
    except ValueError:
        pass
    raise ValueError(f"Give USD for an hour of a whole machine, from 0 to 1000, not {written}")


Jumps = Annotated[str, AfterValidator(_jumps)]


class SshSettings(Settings):
    regions: None = None  # the account's name is its one region
    hosts: Annotated[list[Annotated[str, AfterValidator(_host)]], COMMAS] | None = Field(
        None,
        json_schema_extra=LONG,
        description="USER@HOST or USER@HOST:PORT for each machine. NAME=USER@HOST gives one a name.",
    )
    jump: Jumps | None = Field(
        None, title="Jump host", description="USER@HOST or USER@HOST:PORT, if the machines are reached through one."
    )
    jumps: dict[Text, Jumps] | None = Field(
        None,
        title="Other jump hosts",
        description="NAME=USER@HOST or NAME=none, for a machine that is reached another way.",
    )
    rate: Annotated[float, BeforeValidator(_rate)] | None = Field(
        None, title="Internal rate", description="USD for an hour of a whole machine. Empty means 0."
    )
    folder: Annotated[str, like(r"(~|/)[\w./@+-]+", "/scratch/skyfare")] | None = Field(
        None, description=f"Where jobs keep their files on each machine. Empty means {DEFAULT_FOLDER}."
    )
    python: Annotated[str, like(r"(~?/)?\w[\w./+-]*|~/\.[\w./+-]+", "/opt/python/bin/python3")] | None = Field(
        None, description="Python 3.9 or later, whose packages jobs can import. Empty means the first that is found."
    )
    gpu_names: dict[Text, Annotated[str, AfterValidator(_gpu)]] | None = Field(
        None,
        title="GPU names",
        description="DRIVER'S NAME=GPU, to offer a card that Skyfare does not know as one that it does.",
    )
    lost_after_seconds: int | None = Field(
        None,
        ge=1,
        le=86400,
        description=f"How long a silent job's host may not answer. Empty means {LOST_AFTER_SECONDS}, or "
        f"{CUT_OFF_SECONDS} while no host does.",
    )

    def check_together(self) -> None:
        if not self.hosts:
            raise refusal("hosts", "Name at least one machine, as USER@HOST.")
        named = [named_host(each) for each in self.hosts]
        names = [name for name, _ in named]
        places = [(login.address, login.port, (self.jumps or {}).get(name, self.jump)) for name, login in named]
        for at, name in enumerate(names):
            if name in names[:at] or places[at] in places[:at]:
                raise refusal("hosts", f"{name} is there twice. Keep one.")
        for name in sorted((self.jumps or {}).keys() - set(names)):
            raise refusal("jumps", f"{name} is not one of the hosts. Take it out here too.")


DESCRIPTOR = Descriptor(
    cloud=CLOUDS["ssh"],
    implementation="providers.ssh.provider:Ssh",
    settings=SshSettings,
    pricing="internal",
    unbilled_states=("gone",),
    evicts=True,
    shares_hosts=True,
    hosts="providers.ssh.admin",
    tunnel="providers.ssh.tunnels:hold",
)
