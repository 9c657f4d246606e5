"""Stateful loopback stand-ins for the providers, which their real SDKs talk to."""

from tests.standins.aws import Aws
from tests.standins.azure import Azure
from tests.standins.gcp import Gcp
from tests.standins.kubernetes import Kubernetes
from tests.standins.lambda_cloud import Lambda

STAND_INS = {each.name: each for each in (Aws, Gcp, Azure, Lambda, Kubernetes)}
