from pathlib import Path

from providers.descriptors import Descriptor
from providers.kubernetes.settings import KubernetesSettings
from skyfare.clouds import CLOUDS

DESCRIPTOR = Descriptor(
    cloud=CLOUDS["kubernetes"],
    implementation="providers.kubernetes.provider:Kubernetes",
    settings=KubernetesSettings,
    pricing="internal",
    unbilled_states=("queued",),
    evicts=True,
    runs_images=True,
    tunnel="providers.kubernetes.tunnel:hold",
    policy=Path(__file__).with_name("policy.json"),
)
