"""A program that reads a folder's rule files and paths as JSON, and prints the paths that the rules ignore."""

import json
import sys
from pathlib import Path

from skyfare.ignores import Ignores


def ignored(scratch: Path, rules: dict[str, str], paths: list[str]) -> list[str]:
    for path, text in rules.items():
        (scratch / path).parent.mkdir(parents=True, exist_ok=True)
        (scratch / path).write_bytes(text.encode(errors="replace"))
    ignores = Ignores(scratch)

    def is_ignored(path: str) -> bool:
        parts = path.split("/")
        return any(ignores("/".join(parts[:n]), n < len(parts)) for n in range(1, len(parts) + 1))

    return list(filter(is_ignored, paths))


if __name__ == "__main__":
    print(json.dumps(ignored(Path(sys.argv[1]), **json.load(sys.stdin))))
