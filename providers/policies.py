"""The least-privilege policy that ships in each cloud's folder."""

import json
from pathlib import Path
from typing import Any

from skyfare.errors import BadInput


def read(cloud: str) -> dict[str, Any]:
    if cloud not in ("aws", "gcp", "azure"):
        raise BadInput(
            "There are policies for aws, gcp and azure. A Lambda key always has all of its account's rights."
        )
    return dict(json.loads((Path(__file__).parent / cloud / "policy.json").read_text()))
