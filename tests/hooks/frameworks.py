"""The training frameworks live in an environment of their own, which scripts/install-frameworks makes."""

import os
from pathlib import Path

from tests import needs


def python():
    path = Path(os.environ.get("SKYFARE_TEST_FRAMEWORKS") or needs.ROOT / ".tools" / "frameworks") / "bin" / "python"
    if not path.exists():
        needs.missing("the training frameworks are not installed: run scripts/install-frameworks")
    return path


def environment(**extra):
    return {
        "PATH": f"{python().parent}{os.pathsep}{os.environ['PATH']}",
        "PYTHONPATH": str(needs.ROOT / "client"),
        "OMP_NUM_THREADS": "1",
        "GLOO_SOCKET_IFNAME": "lo",
        "HF_HUB_OFFLINE": "1",
        "JAX_PLATFORMS": "cpu",
        "NO_GCE_CHECK": "true",  # TensorFlow would otherwise ask the metadata address where it is
        **extra,
    }
