"""Skyfare's Python API. Each name is loaded on first use, so importing the package costs next to nothing."""

from __future__ import annotations

import importlib

__version__ = "0.2.0"

TYPE_CHECKING = False
if TYPE_CHECKING:
    from skyfare.api import Run, cancel_runs, get, launch, offers, pipeline, quote, runs  # noqa: F401
    from skyfare.checks import check_cloud, check_report, launch_check  # noqa: F401
    from skyfare.errors import SkyfareError  # noqa: F401
    from skyfare.experiments import cancel_experiment, experiment, list_experiments, wait_experiment  # noqa: F401
    from skyfare.hosts import add_hosts, drain_host, list_hosts, remove_host, trust_host, undrain_host  # noqa: F401
    from skyfare.metrics import log_metrics  # noqa: F401
    from skyfare.month_end import close_month, mail_statement, outside, reopen_month, statement  # noqa: F401
    from skyfare.owned import account_teams, owned_usage  # noqa: F401
    from skyfare.rules import add_rule, list_rules, move_rule, remove_rule  # noqa: F401
    from skyfare.sandbox import sandbox_fault, sandbox_quota  # noqa: F401
    from skyfare.spec import Resources, Task  # noqa: F401
    from skyfare.spend import (  # noqa: F401
        costs,
        import_bills,
        list_bills,
        list_budgets,
        relabel,
        remove_bill,
        restore_bill,
        savings,
        set_budget,
    )
    from skyfare.sweeps import quote_sweep, retry_experiment, sweep  # noqa: F401

_MODULES = {
    **dict.fromkeys(("Run", "cancel_runs", "get", "launch", "offers", "pipeline", "quote", "runs"), "api"),
    **dict.fromkeys(("sweep", "quote_sweep", "retry_experiment"), "sweeps"),
    **dict.fromkeys(("Resources", "Task"), "spec"),
    **dict.fromkeys(
        ("costs", "import_bills", "list_bills", "list_budgets", "relabel", "savings", "set_budget"), "spend"
    ),
    **dict.fromkeys(("statement", "close_month", "reopen_month", "mail_statement", "outside"), "month_end"),
    **dict.fromkeys(("add_rule", "list_rules", "move_rule", "remove_rule"), "rules"),
    **dict.fromkeys(("remove_bill", "restore_bill"), "spend"),
    **dict.fromkeys(("check_cloud", "check_report", "launch_check"), "checks"),
    **dict.fromkeys(("sandbox_fault", "sandbox_quota"), "sandbox"),
    **dict.fromkeys(("experiment", "list_experiments", "wait_experiment", "cancel_experiment"), "experiments"),
    "log_metrics": "metrics",
    **dict.fromkeys(("account_teams", "owned_usage"), "owned"),
    **dict.fromkeys(("list_hosts", "add_hosts", "drain_host", "undrain_host", "trust_host", "remove_host"), "hosts"),
    "SkyfareError": "errors",
}
__all__ = sorted(_MODULES)


def __getattr__(name: str) -> object:
    if name not in _MODULES:
        raise AttributeError(f"module 'skyfare' has no attribute {name!r}")
    globals()[name] = found = getattr(importlib.import_module(f"skyfare.{_MODULES[name]}"), name)
    return found


def __dir__() -> list[str]:
    return __all__
