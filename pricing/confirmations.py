"""What someone agreed to when they confirmed a quote, as one short text that comes back with the launch."""

import re
from collections.abc import Sequence
from decimal import Decimal
from typing import Any

from skyfare.display import machines, money
from skyfare.errors import BadInput, Refused

MARGIN = Decimal("0.05")  # spot prices drift between any two polls, and that much is no reason to ask again
NO_OFFER = "no offer"
UNSEEN = ""  # from a page that could show no quote
WRITTEN = re.compile(r"(?P<machines>.{1,100}) at (?P<price>\d{1,12}(?:\.\d{1,6})?)")


def of(offer: dict[str, Any] | None) -> str:
    """`offer` is a quote's selected candidate."""
    return f"{_machines(offer)} at {offer['price_per_hour']}" if offer else NO_OFFER


def of_several(runs: int, offers: Sequence[dict[str, Any] | None]) -> str:
    """For a sweep, which has an offer for each group of its runs."""
    each = [of(offer) for offer in offers]
    return f"{runs} runs: {'; '.join(each if len(set(each)) > 1 else each[:1])}"


def parts(confirmation: str, runs: int, groups: int) -> list[str]:
    """That of each group of a sweep, once the number of its runs is as was agreed."""
    agreed = re.fullmatch(r"(\d{1,9}) runs: (.+)", confirmation)
    each = agreed[2].split("; ") if agreed else []
    if agreed and int(agreed[1]) == runs and len(each) in (1, groups):
        return each * (groups // len(each))
    change = f"The quote that was shown was not for these {runs:,} runs."
    raise Refused(f"Nothing was bought. {change} Look at the new quote, and launch again.", code="quote_changed")


def require_kept(confirmation: str, offer: dict[str, Any] | None) -> None:
    """Another zone or cloud will do, with the same GPUs on the same market, for no more than the margin above.

    Owned machines will do in place of a cloud's, and never the other way round.
    """
    agreed = WRITTEN.fullmatch(confirmation)
    if not agreed and confirmation not in (NO_OFFER, UNSEEN):
        raise BadInput("confirmation: Send a quote's `confirmation` as it is.", field="confirmation")
    if agreed and offer and offer["internal"] and agreed["machines"] in _in_a_cloud(offer):
        return
    if agreed and offer and agreed["machines"] == _machines(offer):
        if Decimal(offer["price_per_hour"]) <= Decimal(agreed["price"]) * (1 + MARGIN):
            return
        change = f"The price has risen from {money(agreed['price'])}/hr to {money(offer['price_per_hour'])}/hr"
        change += f", which is over {MARGIN:.0%} more."
    elif confirmation == NO_OFFER and not offer:
        return
    else:
        was = f"was for {agreed['machines']} at {money(agreed['price'])}/hr" if agreed else "had no offer"
        now = f"it would be {_machines(offer)} at {money(offer['price_per_hour'])}/hr" if offer else "no offer fits"
        change = f"{'No quote was shown' if confirmation == UNSEEN else f'The quote {was}'}, and now {now}."
    raise Refused(f"Nothing was bought. {change} Look at the new quote, and launch again.", code="quote_changed")


def _machines(offer: dict[str, Any]) -> str:
    return machines(offer) + " (simulated)" * offer["simulated"]


def _in_a_cloud(offer: dict[str, Any]) -> list[str]:
    return [_machines({**offer, "internal": False, "market": market}) for market in ("spot", "on-demand")]
