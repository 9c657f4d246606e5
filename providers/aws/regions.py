"""Which regions and subnets an account can use."""

from typing import Any

from providers.aws import auth
from providers.aws.errors import translated
from providers.base import Connection


def enabled(connection: Connection) -> list[str]:
    with translated():
        return sorted(each["RegionName"] for each in auth.client(connection, "ec2").describe_regions()["Regions"])


def chosen(connection: Connection) -> list[str]:
    return list(connection.settings.get("regions") or enabled(connection))


def describe(connection: Connection, region: str, call: str, path: str, filters: dict[str, Any], **more: Any) -> Any:
    """What `path` picks from every page of an EC2 Describe call."""
    named = [{"Name": name, "Values": value if isinstance(value, list) else [value]} for name, value in filters.items()]
    with translated():
        pages = auth.client(connection, "ec2", region).get_paginator(call).paginate(Filters=named, **more)
        return [each for each in pages.search(path) if each]


def subnets(connection: Connection, region: str) -> dict[str, dict[str, Any]]:
    """By zone: the subnets that the account's settings name, else those of the default VPC."""
    named = connection.settings.get("subnets", {}).get(region)
    filters = {"subnet-id": list(named)} if named else {"default-for-az": "true"}
    return {
        each["AvailabilityZone"]: each for each in describe(connection, region, "describe_subnets", "Subnets", filters)
    }


def no_subnet(region: str, place: str) -> str:
    return (
        f"AWS {place} has no default subnet. Run `aws ec2 create-default-vpc --region {region}`, "
        "or name your own in the account's `subnets` setting."
    )
