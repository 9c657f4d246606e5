"""One list of matching offers for all of a process's runs that want the same hardware.

Building the list costs several times more than reading its rows. So the rows are read every time, and the list is kept
for as long as they are the same. It is never out of date, and nothing has to say that an offer has changed.
"""

import json
from functools import lru_cache
from typing import Any

from django.utils import timezone

from core import sql
from pricing.offers import STALE_AFTER, Match, matching
from skyfare.spec import Task, review

MOST_ROWS = 2000  # in a list that is kept
ROWS = """SELECT offer.*, seen.seen_at, account.name, account.in_sandbox FROM pricing_offer offer
    JOIN pricing_sighting seen ON seen.id = offer.sighting_id
    JOIN providers_cloudaccount account ON account.id = offer.account_id
    WHERE offer.listed AND account.enabled AND seen.seen_at > %s AND offer.accelerator IN ({}) ORDER BY offer.id"""


@lru_cache(maxsize=8)
def _kept(*wanted: Any) -> dict[str, Any]:
    return {}


def shared_matching(task: Task, simulated: bool, *, on_demand_only: bool) -> list[Match]:
    """As `matching`. Other threads hold the same offers, so they must not be changed."""
    usable = dict(review.usable(task))
    cards = sorted({card for each in usable.values() if each.accelerator for card in each.accelerator.cards()})
    if not (cards and all(each.accelerator for each in usable.values())):  # any offer might answer
        return matching(task, simulated, on_demand_only=on_demand_only)
    hardware = json.dumps(task.resources.to_document())
    kept = _kept(hardware, tuple(usable), task.num_nodes, task.account, simulated, on_demand_only)
    rows = sql.execute(ROWS.format(", ".join(["%s"] * len(cards))), timezone.now() - STALE_AFTER, *cards)
    earlier, matches = kept.get("last", (None, []))
    if rows != earlier:
        matches = matching(task, simulated, on_demand_only=on_demand_only)
        kept["last"] = (rows, matches) if len(rows) <= MOST_ROWS else (None, [])
    return list(matches)
