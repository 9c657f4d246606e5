"""The registry of providers. It is in the client because tasks are checked, and credentials found, without a server.

Each provider has a folder here for what must run outside the server: `credentials.py`, and `notices.py` if it warns of
reclaims. Everything else about it is in the folder of the same name under `providers/`.
"""

from __future__ import annotations

import zlib
from typing import NamedTuple

LONGEST_PLACE = 64


class Cloud(NamedTuple):
    name: str  # in tasks, commands and the database: at most ten lower-case letters
    title: str
    folder: str
    spellings: tuple[str, ...] = ()  # other names that tasks may use
    store: str = ""  # what `store:` calls its buckets
    schemes: tuple[str, ...] = ()  # of its buckets' URLs; Skyfare itself writes the first
    named_places: bool = False  # it has no zones, and its owner names its regions, which may hold slashes


def place_name(written: str) -> str:
    """A name that an owner has chosen, as a region. One that is too long keeps both its ends, and stays distinct."""
    if len(written) <= LONGEST_PLACE:
        return written
    return f"{written[:20]}~{zlib.crc32(written.lower().encode()):08x}~{written[-34:]}"


# In the order that they are shown.
REGISTRY = (
    Cloud("aws", "AWS", "aws", store="s3", schemes=("s3",)),
    Cloud("gcp", "GCP", "gcp", store="gcs", schemes=("gs",)),
    Cloud("azure", "Azure", "azure", store="azure", schemes=("az", "https")),
    Cloud("lambda", "Lambda", "lambda_cloud", spellings=("lambda_cloud", "lambdacloud")),
    Cloud("ssh", "SSH", "ssh", named_places=True),
    Cloud("kubernetes", "Kubernetes", "kubernetes", spellings=("k8s",), named_places=True),
)
CLOUDS = {cloud.name: cloud for cloud in REGISTRY}
CLOUD_NAMES = {cloud.name: cloud.title for cloud in REGISTRY}
# A task never names the sandbox: its offers carry the names of the clouds that it mirrors.
PROVIDERS = {**CLOUDS, "sandbox": Cloud("sandbox", "Sandbox", "sandbox")}
