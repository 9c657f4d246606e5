"""What an AWS account lacks, found by making each call harmlessly: as a read, or with DryRun."""

from collections.abc import Callable, Iterator
from functools import partial
from typing import Any

from botocore.exceptions import ClientError

from providers import calls
from providers.aws import auth, launching, regions, signals
from providers.aws.errors import ATTACH_POLICY, CREATE_SPOT_ROLE, DENIED, code_of, translated
from providers.base import ATTEMPT_TAG, INSTALLATION_TAG, Connection, Finding
from providers.errors import ProviderError

READS = (
    "DescribeRegions", "DescribeAvailabilityZones", "DescribeInstanceTypes", "DescribeInstanceTypeOfferings",
    "DescribeSpotPriceHistory", "DescribeInstances", "DescribeImages", "DescribeSubnets", "DescribeSecurityGroups",
    "DescribeVolumes", "DescribeNetworkInterfaces", "DescribeSpotInstanceRequests",
)  # fmt: skip
OPTIONAL = ("servicequotas:GetServiceQuota", "ec2:GetSpotPlacementScores", "ec2:DescribeSpotInstanceRequests")


def check(connection: Connection) -> list[Finding]:
    try:
        with translated():
            who = auth.client(connection, "sts").get_caller_identity()["Arn"]
    except ProviderError as error:
        return [Finding("credentials", False, str(error))]
    findings = [Finding("credentials", True, who)]
    try:
        findings += _permissions(connection, (connection.settings.get("regions") or [auth.HOME_REGION])[0])
        findings += _spot_role(connection)
        found, problems = calls.each_region(regions.chosen(connection), partial(_region, connection))
        findings += found + [Finding("region", False, problem, optional=True) for problem in problems]
    except ProviderError as error:
        findings.append(Finding("regions", False, str(error)))
    return findings


def _permissions(connection: Connection, region: str) -> list[Finding]:
    ec2 = auth.client(connection, "ec2", region)
    calls_by_action = {action: call for call, action in ec2.meta.method_to_api_mapping.items()}
    tags = {INSTALLATION_TAG: connection.installation, ATTEMPT_TAG: "check"}
    image = "ami-00000000000000000"

    def dry(action: str, **arguments: Any) -> tuple[str, Callable[[], Any]]:
        return f"ec2:{action}", partial(getattr(ec2, calls_by_action[action]), DryRun=True, **arguments)

    with calls.optional("the default image"):
        image = launching.default_image(connection, region)
    parameter = launching.IMAGE_PARAMETER.format("x86_64")
    quotas, code = auth.client(connection, "service-quotas", region), signals.QUOTA_CODES["P", "spot"]
    pricing = auth.client(connection, "pricing")
    probes = [
        *map(dry, READS),
        dry("RunInstances", ImageId=image, InstanceType="m6i.large", MinCount=1, MaxCount=1,
            TagSpecifications=launching.tag_specifications(tags, "instance", "volume", "network-interface")),
        dry("CreateSecurityGroup", GroupName="skyfare-check", Description="check",
            TagSpecifications=launching.tag_specifications(tags, "security-group")),
        dry("ImportKeyPair", KeyName="skyfare-check", PublicKeyMaterial=b"check"),
        dry("GetSpotPlacementScores", InstanceTypes=["g5.xlarge"], TargetCapacity=1),
        ("ssm:GetParameter", lambda: auth.client(connection, "ssm", region).get_parameter(Name=parameter)),
        ("pricing:GetProducts", lambda: pricing.get_products(ServiceCode="AmazonEC2", MaxResults=1)),
        ("servicequotas:GetServiceQuota", lambda: quotas.get_service_quota(ServiceCode="ec2", QuotaCode=code)),
    ]  # fmt: skip
    missing = [
        Finding(f"permission {action}", False, "refused", ATTACH_POLICY, optional=action in OPTIONAL)
        for action, probe in probes
        if _error_code(probe) in DENIED
    ]
    # A dry run of removal is judged against a real instance's tags, so only a launch can prove it.
    return missing or [Finding("permissions", True, "reads and launches; `clouds check --launch` also proves removal")]


def _spot_role(connection: Connection) -> list[Finding]:
    if (
        _error_code(lambda: auth.client(connection, "iam").get_role(RoleName="AWSServiceRoleForEC2Spot"))
        == "NoSuchEntity"
    ):
        detail = "missing; the first spot launch makes it if the policy allows"
        return [Finding("spot role", False, detail, CREATE_SPOT_ROLE, optional=True)]
    return []


def _region(connection: Connection, region: str) -> Iterator[Finding]:
    if not regions.subnets(connection, region):
        yield Finding(f"network in {region}", False, regions.no_subnet(region, region), optional=True)
    for family, market in signals.QUOTA_CODES:
        with calls.optional("an AWS quota"):
            if not signals.quota(connection, region, family, market):
                fix = signals.raise_quota(region, family, market, 192 if family == "P" else 48)
                yield Finding(f"{market} quota for {family} instances", False, f"0 in {region}", fix, optional=True)


def _error_code(probe: Callable[[], Any]) -> str:
    with translated():
        try:
            probe()
        except ClientError as error:
            return code_of(error)
    return ""
