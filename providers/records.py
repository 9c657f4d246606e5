"""What a provider has to remember for itself, where no cloud remembers it for us: JSON values, by name."""

from collections.abc import Mapping
from typing import Any


class Records:
    """These last only as long as the object. An account's are in the database: see `providers.registry`."""

    def __init__(self) -> None:
        self._values: dict[str, Any] = {}

    def read(self, prefix: str) -> dict[str, Any]:
        """Those whose names begin so, by the rest of their names."""
        return {name[len(prefix) :]: value for name, value in [*self._values.items()] if name.startswith(prefix)}

    def write(self, changes: Mapping[str, Any]) -> None:
        """None removes one."""
        for name, value in changes.items():
            if value is None:
                self._values.pop(name, None)
            else:
                self._values[name] = value
