"""The policy, for a namespace other than `skyfare`."""

import json
import re
from typing import Any

from skyfare.clouds.kubernetes.credentials import NAMESPACE
from skyfare.errors import BadInput


def in_namespace(policy: dict[str, Any], namespace: str) -> dict[str, Any]:
    """The cluster-wide role is named after it, so that a second namespace's policy leaves the first's as it is."""
    if not re.fullmatch(NAMESPACE, namespace):
        raise BadInput(f"{namespace} is not a namespace. Its name has lower-case letters, digits and dashes.")
    moved = json.loads(json.dumps(policy).replace('"namespace": "skyfare"', f'"namespace": "{namespace}"'))
    for item in moved["items"]:
        if item["kind"] == "Namespace":
            item["metadata"]["name"] = namespace
        elif item["kind"].startswith("Cluster") and namespace != "skyfare":
            item["metadata"]["name"] = item.get("roleRef", {})["name"] = f"skyfare-{namespace}"
    return dict(moved)
