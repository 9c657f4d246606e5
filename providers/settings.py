"""The settings that an account takes. A provider's descriptor names one of these forms, or a subclass.

A setting with a description is on the Clouds page.
"""

import ipaddress
import re
import ssl
from collections.abc import Collection, Mapping
from typing import Annotated, Any, ClassVar
from urllib.parse import urlsplit

from pydantic import AfterValidator, BaseModel, BeforeValidator, ConfigDict, Field, ValidationError

from skyfare.errors import BadInput
from skyfare.spec.base import did_you_mean

COMPASS = "(north|south|east|west|central)+"  # every cloud's region names have this in them
CERTIFICATE = re.compile(r"-----BEGIN CERTIFICATE-----.+?-----END CERTIFICATE-----", re.DOTALL)


def like(pattern: str | re.Pattern[str], example: str) -> AfterValidator:
    def check(text: str) -> str:
        if not re.fullmatch(pattern, text):
            raise ValueError(f"Write it like {example}, not {text or 'empty'}")
        return text

    return AfterValidator(check)


def _split(value: Any) -> Any:
    return value.replace(",", " ").split() if isinstance(value, str) else value


def _url(text: str) -> str:
    """The message leaves the text out, since a proxy's may hold a password."""
    try:
        parts = urlsplit(text)
        valid = parts.scheme in ("http", "https") and parts.hostname and parts.port != 0
    except ValueError:
        valid = False
    if not valid or re.search(r"[\s\"'`\\]", text):
        raise ValueError("Write a URL like http://HOST:PORT")
    return text


def _proxy(text: str) -> str:
    if not _url(text).startswith("http://") or urlsplit(text).path not in ("", "/"):
        raise ValueError("Write a proxy like http://HOST:PORT. It carries HTTPS too, and is not itself reached by TLS")
    return text


def _address_range(text: str) -> str:
    try:
        return str(ipaddress.IPv4Network(text))
    except ValueError:
        raise ValueError(f"{text} is not an IPv4 address, or a range like 10.8.0.0/16") from None


def _certificates(text: str) -> str:
    if "PRIVATE KEY" in text:
        raise ValueError("This holds a private key. Give the authority's certificates alone")
    found = "\n".join(CERTIFICATE.findall(text.replace("\r\n", "\n")))
    try:
        ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT).load_verify_locations(cadata=found)
    except (ssl.SSLError, ValueError, TypeError):
        raise ValueError("Give certificates as PEM text, each from its BEGIN CERTIFICATE line to its END") from None
    return found + "\n"


Text = Annotated[str, Field(min_length=1, pattern=r"^[^\x00-\x1f]*$")]
Url = Annotated[str, AfterValidator(_url)]
Host = Annotated[str, like(r"[\w.:/-]+|\*", "a host, a .domain or a range of addresses")]
COMMAS = BeforeValidator(_split)  # a list may be written as one text
SOME = Field(min_length=1)
LONG: dict[str, Any] = {"long": True}  # as `json_schema_extra`, for a box of several lines on the page


class Settings(BaseModel):
    model_config = ConfigDict(defer_build=True, coerce_numbers_to_str=True, str_strip_whitespace=True)

    # A name that is not in our table, and has the shape of a region's, is left for the cloud to judge.
    REGIONS: ClassVar[Collection[str]] = ()
    REGION_SHAPE: ClassVar[str] = "[a-z0-9-]+"
    BY_REGION: ClassVar[tuple[str, ...]] = ()  # the settings whose keys are regions
    RULES: ClassVar[tuple[str, ...]] = ()  # those of them that no region in use may go without

    regions: Annotated[list[Text], COMMAS] | None = Field(None, description="Use only these. Empty means all.")
    settle_seconds: int | None = Field(None, ge=0, le=3600)

    @classmethod
    def checked(cls, given: Mapping[str, Any]) -> dict[str, Any]:
        """All of an account's settings as they are stored, which is without the empty ones."""
        # An unknown key is refused because a mistyped `regions` would mean all of them.
        for key in sorted(given.keys() - cls.model_fields.keys()):
            hint = f"{did_you_mean(key, cls.model_fields)} There are: {', '.join(sorted(cls.model_fields))}."
            raise BadInput(f"settings: This provider has no setting {key}.{hint}", field="settings")
        try:
            valid = cls.model_validate({key: value for key, value in given.items() if value != ""})
        except ValidationError as error:
            first = error.errors()[0]
            raise refusal(str(first["loc"][0]), f"{first['msg'].removeprefix('Value error, ')}.") from None
        settings = {key: value for key, value in valid.model_dump().items() if value not in (None, [], {})}
        for region, key in cls.unlisted_regions(settings).items():
            if not re.fullmatch(cls.REGION_SHAPE, region):
                raise no_such_region(key, region, cls.REGIONS)
        valid.check_together()
        return settings

    @classmethod
    def changed(cls, stored: Mapping[str, Any], changes: Mapping[str, Any]) -> dict[str, Any]:
        """None removes a setting, even one that the provider no longer has."""
        retired = {key: stored[key] for key in stored.keys() - cls.model_fields.keys() - changes.keys()}
        gone = retired.keys() | {key for key in stored if key in changes and changes[key] is None}
        return retired | cls.checked({key: value for key, value in {**stored, **changes}.items() if key not in gone})

    @classmethod
    def unlisted_regions(cls, settings: Mapping[str, Any]) -> dict[str, str]:
        """The regions that our table lacks, each with a setting that names it."""
        named = {region: key for key in (*cls.BY_REGION, "regions") for region in settings.get(key) or ()}
        return {region: key for region, key in named.items() if region not in cls.REGIONS}

    def check_together(self) -> None:
        for key in self.RULES:
            if getattr(self, key):
                self.require_everywhere(key)

    def require_everywhere(self, key: str) -> None:
        given = getattr(self, key) or {}
        if not self.regions:
            raise refusal("regions", f"Name the regions to use, since each needs its entry in {key}.")
        if lacking := [region for region in self.regions if region not in given]:
            raise refusal(key, f"There is none for {', '.join(lacking)}. Add one, or take that out of regions.")


class MachineSettings(Settings):
    """For a provider that boots machines from images."""

    # What the cloud allows as a tag's key and value, and that in words.
    TAGS: ClassVar[tuple[str, str, str]] = (".+", ".*", "")

    tags: dict[Text, str] | None = Field(None, description="KEY=VALUE, for everything that Skyfare makes.")
    proxy: Annotated[str, AfterValidator(_proxy)] | None = Field(
        None, description="An HTTP proxy for the server and the nodes, like http://HOST:3128."
    )
    no_proxy: Annotated[list[Host], COMMAS] | None = Field(
        None, description="Hosts, domains and ranges of addresses that are reached without the proxy."
    )
    ca_certificates: Annotated[str, AfterValidator(_certificates)] | None = Field(
        None, title="CA certificates", description="PEM text of authorities to trust besides the public ones."
    )
    images: dict[Text, Text] | None = Field(None, description="GPU=IMAGE or default=IMAGE, in place of the cloud's.")
    ssh_user: Annotated[str, like(r"[\w.-]+", "ubuntu")] | None = Field(
        None, title="SSH user", description="For the tunnel, with an image of your own. Empty means ubuntu."
    )
    # These two are for reaching a stand-in.
    endpoint: Url | None = None
    ssh_port: int | None = Field(None, ge=1, le=65535)

    def check_together(self) -> None:
        super().check_together()
        if self.no_proxy and not self.proxy:
            raise refusal("no_proxy", "It has no effect without proxy. Set that, or remove this.")
        keys, values, allowed = self.TAGS
        for key, value in (self.tags or {}).items():
            if key.lower().startswith("skyfare-"):
                raise refusal("tags", f"{key} begins with skyfare-, as Skyfare's own tags do. Choose another key.")
            if not re.fullmatch(keys, key) or not re.fullmatch(values, value):
                raise refusal("tags", f"The cloud would refuse {key}={value}. {allowed}")


class CloudSettings(MachineSettings):
    """For one that also has networks, buckets and a billing export."""

    OWN_FIREWALL: ClassVar[str] = ""  # the setting that takes the place of Skyfare's own rules

    subnets: dict[str, Annotated[list[Text], COMMAS, SOME]] | None = None
    private: bool | None = Field(
        None, description="Give machines no public address. Their subnets need NAT or a proxy to get out."
    )
    ssh_from: Annotated[list[Annotated[str, AfterValidator(_address_range)]], COMMAS] | None = Field(
        None, title="SSH from", description="Ranges that may reach port 22. Empty means the server's own address."
    )
    address_service: Url | None = Field(
        None, description="A URL that answers with the caller's IPv4 address, from which the server learns its own."
    )
    bills: Text | None = None
    storage_endpoint: Url | None = None

    def check_together(self) -> None:
        super().check_together()
        if self.ssh_from and self.OWN_FIREWALL and getattr(self, self.OWN_FIREWALL):
            raise refusal(
                "ssh_from", f"With {self.OWN_FIREWALL}, your own rules say who gets in. Remove one of the two."
            )


def refusal(key: str, message: str) -> BadInput:
    return BadInput(f"settings.{key}: {message}", field="settings")


def no_such_region(key: str, region: str, known: Collection[str]) -> BadInput:
    others = f" There are: {', '.join(sorted(known))}." if known else ""
    swapped = [each for each in known if sorted(each) == sorted(region)]  # us-esat-1 looks more like us-west-1
    return refusal(key, f"This provider has no region {region}.{did_you_mean(region, swapped or known)}{others}")
