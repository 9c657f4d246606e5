"""Checks of cloud accounts in the Python API, and how a check reads. Each returns what `clouds check --json` lists."""

import time
from collections.abc import Callable
from typing import Any

from skyfare import connection
from skyfare.clouds import CLOUD_NAMES
from skyfare.display import hourly_price, money

ANY_GPU = "any"
MARKS = {"ok": "ok", "note": "note", "failed": "FAIL", "not tried": "not tried"}
Check = dict[str, Any]


def check_cloud(account: str, *, gpus: str | bool = False) -> Check:
    """Buys nothing. Its `trial` is the machine that `launch_check` would buy, with the price."""
    return follow(start(account, ANY_GPU if gpus is True else gpus or ""))


def launch_check(check: Check) -> Check:
    """Buys the machine in the check's `trial`, and returns the check once that has been tested and removed."""
    return follow(buy(check))


def check_report(check: Check) -> str:
    """Text for a bug report, with no secrets."""
    return str(connection.get(f"cloud-checks/{check['id']}/report/")["text"])


def start(account: str, gpus: str) -> Check:
    return dict(connection.post(f"clouds/{connection.segment(account)}/checks/", {"gpus": gpus}))


def buy(check: Check) -> Check:
    return dict(connection.post(f"cloud-checks/{check['id']}/launch/"))


def follow(check: Check, show: Callable[[Check], None] = lambda check: None) -> Check:
    while True:
        show(check)
        if check["done"]:
            return check
        time.sleep(0.3)
        check = connection.server(patience=60).call("GET", f"{connection.API}cloud-checks/{check['id']}/")


def finding_text(finding: dict[str, Any]) -> str:
    line = f"{MARKS[finding['state']]:11}{finding['name']}" + (f": {finding['detail']}" if finding["detail"] else "")
    return line + (f"\n{'':11}{finding['fix']}" if finding["fix"] else "")


def trial_text(trial: dict[str, Any]) -> str:
    cards = f" ({trial['accelerator']}:{trial['count']})" if trial["count"] else ""
    price = hourly_price(trial)
    if float(trial["extras_per_hour"]):
        price += f", plus {money(trial['extras_per_hour'])}/hr for its disk and address"
    limit = f"{trial['max_minutes']} minutes" + f" and {money(trial['max_cost'])}" * (not trial.get("internal"))
    return (
        f"{trial['instance_type']}{cards} on {CLOUD_NAMES[trial['provider']]} {trial['zone']} at {price}. "
        f"It is removed after the test, and at the latest after {limit}."
    )
