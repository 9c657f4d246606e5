"""Skyfare's Python API. Each name is loaded on first use, so importing the package costs next to nothing."""

from __future__ import annotations

import importlib

__version__ = "0.1.0"

TYPE_CHECKING = False
if TYPE_CHECKING:
    from skyfare.api import Run as Run
    from skyfare.api import get as get
    from skyfare.api import launch as launch
    from skyfare.api import offers as offers
    from skyfare.api import pipeline as pipeline
    from skyfare.api import quote as quote
    from skyfare.api import runs as runs
    from skyfare.api import sweep as sweep
    from skyfare.errors import SkyfareError as SkyfareError
    from skyfare.spec import Resources as Resources
    from skyfare.spec import Task as Task
    from skyfare.spend import costs as costs
    from skyfare.spend import import_bills as import_bills
    from skyfare.spend import list_bills as list_bills
    from skyfare.spend import list_budgets as list_budgets
    from skyfare.spend import relabel as relabel
    from skyfare.spend import set_budget as set_budget

_MODULES = {
    **dict.fromkeys(("Run", "get", "launch", "offers", "pipeline", "quote", "runs", "sweep"), "api"),
    **dict.fromkeys(("Resources", "Task"), "spec"),
    **dict.fromkeys(("costs", "import_bills", "list_bills", "list_budgets", "relabel", "set_budget"), "spend"),
    "SkyfareError": "errors",
}
__all__ = sorted(_MODULES)


def __getattr__(name: str) -> object:
    if name not in _MODULES:
        raise AttributeError(f"module 'skyfare' has no attribute {name!r}")
    return getattr(importlib.import_module(f"skyfare.{_MODULES[name]}"), name)


def __dir__() -> list[str]:
    return __all__
