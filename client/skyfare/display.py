"""How durations and amounts of money are written for people: in the CLI, in messages and on pages."""

from collections.abc import Iterable, Mapping, Sequence
from decimal import ROUND_FLOOR, Decimal
from typing import Any

UNITS = {"d": 86400, "h": 3600, "min": 60, "s": 1}


def duration_text(seconds: float, parts: int = 2) -> str:
    """In its largest units, like `45 s` or `1 h 30 min`. A task file accepts the same text."""
    left, found = max(0, round(seconds)), list[str]()
    for unit, size in UNITS.items():
        count, left = divmod(left, size)
        if count or found:
            found.append(f"{count} {unit}" if count else "")
    return " ".join(filter(None, found[:parts])) or "0 s"


def money(amount: Decimal | float | str | None, currency: str = "USD") -> str:
    """Like `$1,234.50` or `3.00 EUR`, or bare with no currency. Below ten cents it keeps up to four decimals."""
    if amount is None:
        return "-"
    value = Decimal(str(amount))
    digits = f"{abs(value):.4f}".rstrip("0").ljust(4, "0") if abs(value) < Decimal("0.1") else f"{abs(value):,.2f}"
    sign = "-" if value < 0 and digits != "0.00" else ""
    return f"{sign}${digits}" if currency == "USD" else f"{sign}{digits} {currency}".rstrip()


def billed_text(cost: Mapping[str, Any]) -> str:
    if foreign := cost.get("billed_by_currency"):
        billed = " and ".join(money(amount, currency) for currency, amount in foreign.items())
    elif cost["billed"] is None:
        return "not yet billed"
    else:
        billed = money(cost["billed"])
    rest = f", with {money(cost['unbilled'])} not yet billed" if float(cost["unbilled"]) else ""
    return f"billed {billed} ({cost['status']}{', allocated from an invoice' * cost['allocated']}){rest}"


def has_cloud_part(cost: Mapping[str, Any]) -> bool:
    """False for a cost that is all internal, which has nothing accrued and awaits no bill."""
    return cost["internal"] is None or cost["billed"] is not None or bool(Decimal(cost["accrued"]))


def accrued_text(cost: Mapping[str, Any]) -> str:
    """What accrued in clouds, and apart from it the cost at internal rates."""
    cloud = [money(cost["accrued"])] * has_cloud_part(cost)
    return " + ".join(cloud + [f"{money(cost['internal'])} internal"] * (cost["internal"] is not None))


def accrued_parts(costs: Sequence[Mapping[str, Any]]) -> list[str]:
    """Rounded so that the clouds' add up, and so do the internal ones."""
    accrued, internal = (rounded_parts(cost[key] or "0" for cost in costs) for key in ("accrued", "internal"))
    return [
        accrued_text({**cost, "accrued": cloud, "internal": cost["internal"] and own})
        for cost, cloud, own in zip(costs, accrued, internal, strict=True)
    ]


def total_text(cost: Mapping[str, Any], simulated: bool) -> str:
    label = " (simulated)" * simulated
    if not has_cloud_part(cost):
        return f"Total: {money(cost['internal'])} internal{label}, on your own machines. No cloud bills it."
    in_clouds = f"accrued {money(cost['accrued'])}{label}, {billed_text(cost)}"
    if cost["internal"] is None:
        return f"Total: {in_clouds}."
    return f"In clouds: {in_clouds}.\nOn your own machines: {money(cost['internal'])} internal{label}."


def worked_on(run: Mapping[str, Any]) -> list[dict[str, Any]]:
    """A run's attempts, less its probes."""
    return [each for each in run["attempts"] if each["end_reason"] != "probed"]


def probes_text(run: Mapping[str, Any]) -> str:
    """What a run's probes have cost, if it has paid for any."""
    costs = [Decimal(each["cost"]["accrued"]) for each in run["attempts"] if each["end_reason"] == "probed"]
    probes = "1 probe" if len(costs) == 1 else f"{len(costs)} probes"
    return f"{probes} accrued {money(sum(costs))}{' (simulated)' * run['simulated']}." if costs else ""


def rounded_parts(amounts: Iterable[Decimal | str], total: Decimal | None = None) -> list[Decimal]:
    """Rounded as `money` rounds their sum, and still adding up to it: the largest remainders go up.

    For amounts that are themselves one of several parts, `total` is what that part was rounded to.
    """
    exact = [Decimal(amount) for amount in amounts]
    if total is None:
        total = sum(exact, Decimal(0))
        total = round(total, 4 if abs(total) < Decimal("0.1") else 2)
    unit = Decimal(1).scaleb(int(total.as_tuple().exponent))
    parts = [amount.quantize(unit, ROUND_FLOOR) for amount in exact]
    short = int((total - sum(parts)) / unit)
    for index in sorted(range(len(parts)), key=lambda index: parts[index] - exact[index])[:short]:
        parts[index] += unit
    return parts


def rounded_columns(*columns: Sequence[Decimal]) -> list[list[Decimal]]:
    """For a table whose lines are summed too: the columns' sums add up to the whole, and each column to its sum."""
    sums = rounded_parts(sum(column, Decimal(0)) for column in columns)
    return [rounded_parts(column, total) for column, total in zip(columns, sums, strict=True)]


def best_of_each_gpu(quote: Mapping[str, Any]) -> list[dict[str, Any]]:
    """To set side by side, so none where a quote has only one kind of machine."""
    best: dict[tuple[str, int], dict[str, Any]] = {}
    for each in quote["candidates"]:
        best.setdefault((each["accelerator"], each["count"]), each)
    return [each for each in best.values() if each["count"]] if len(best) > 1 else []


def machines(offer: Mapping[str, Any]) -> str:
    """What a quote's candidate is made of."""
    nodes, gpus = offer.get("num_nodes", 1), offer["accelerator"] and f"{offer['accelerator']}:{offer['count']}"
    return f"{nodes} node{'s' * (nodes != 1)} with {gpus or 'no GPU'}{' each' * (nodes != 1)}, {terms(offer)}"


def terms(offer: Mapping[str, Any]) -> str:
    return "owned" if offer.get("internal") else str(offer["market"])


def hourly_price(offer: Mapping[str, Any]) -> str:
    return f"{money(offer['price_per_hour'])}/hr{' (internal)' * offer.get('internal', False)}"
