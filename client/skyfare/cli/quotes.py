"""What a launch prints about its quote, and `skyfare why`."""

from argparse import ArgumentParser, Namespace
from decimal import Decimal
from typing import Any

from skyfare import api
from skyfare.cli import output
from skyfare.clouds import CLOUD_NAMES
from skyfare.display import best_of_each_gpu, duration_text, hourly_price, machines, money, probes_text, terms


def why(parser: ArgumentParser) -> None:
    parser.add_argument("run")
    parser.set_defaults(act=_why)


def _why(args: Namespace) -> None:
    run = api.get(args.run)
    quote = run.quote()
    rows = [
        (
            *("*" * each["selected"], CLOUD_NAMES[each["provider"]], each["zone"], each["instance_type"]),
            *(terms(each), hourly_price(each), _time(each), _expected(each), "; ".join(each["reasons"])),
        )
        for each in quote["candidates"]
    ]
    lines = [
        f"{run.name}: {run.json['state']}. {run.json['reason']}",
        f"The offers at its last decision{' (simulated)' * quote['simulated']}, best first:",
        output.table(("", "PROVIDER", "ZONE", "INSTANCE", "MARKET", "PRICE", "TIME", "EXPECTED", "WHY"), rows),
    ]
    output.show(quote, "\n".join(filter(None, [*lines, *quote["notes"], probes_text(run.json)])))


def selected(quote: dict[str, Any]) -> dict[str, Any] | None:
    return next((each for each in quote["candidates"] if each["selected"]), None)


def _expected(candidate: dict[str, Any]) -> str:
    """On owned machines, all that a cloud would bill is egress."""
    cost, internal = candidate["expected_cost"], candidate.get("expected_internal")
    if internal is None:
        return money(cost)
    return f"{money(internal)} internal" + f" + {money(cost)} in egress" * bool(Decimal(cost))


def quote_text(quote: dict[str, Any], launched: bool = False) -> str:
    """Before a launch, it ends with what that would buy, or what would become of it."""

    def one(quote: dict[str, Any]) -> str:
        return "\n".join(
            [*_offer_lines(quote), *_gpu_lines(quote), *([] if launched else _outcome(quote)), *quote["notes"]]
        )

    if "stages" not in quote:
        return one(quote)
    lines, unknown = [], []
    for number, stage in enumerate(quote["stages"], 1):
        cost = stage["expected_cost"] and f", expected to cost {money(stage['expected_cost'])}"
        name = stage["name"] and f" ({stage['name']})"
        lines += [f"Stage {number}{name or ''}{cost or ''}:", one(stage)]
        unknown += [] if cost else [str(number)]
    if unknown:
        lines.append(f"There is no total: stage {', '.join(unknown)} has no `expected_duration`, or no offer now.")
    else:
        simulated = " (simulated)" * quote["simulated"]
        lines.append(f"All stages together are expected to cost {money(quote['expected_cost'])}{simulated}.")
    return "\n".join([*lines, "Each later stage is routed again when its turn comes."])


def _outcome(quote: dict[str, Any]) -> list[str]:
    lines, reason = [], f"{quote['reason'][:1].upper()}{quote['reason'][1:].rstrip('.')}."
    if choice := selected(quote):
        where = f"{CLOUD_NAMES[choice['provider']]} {choice['zone']}"
        verb = "use" if choice.get("internal") else "buy"
        lines.append(f"It would {verb} {machines(choice)}, on {where} at {hourly_price(choice)}.")
        if choice.get("expected_seconds") and not best_of_each_gpu(quote):
            lines.append(f"It is expected to take {_time(choice)} and cost {_expected(choice)}.")
    if quote["action"] == "stay":
        lines.append(quote["reason"])
    elif quote["action"] != "launch":
        lines.append(
            f"{'Its policy would fail it' if quote['action'] == 'stop' else 'It would not start yet'}. {reason}"
        )
    return lines


def _time(candidate: dict[str, Any]) -> str | None:
    return duration_text(seconds) if (seconds := candidate.get("expected_seconds")) else None


def _gpu_lines(quote: dict[str, Any]) -> list[str]:
    if not (best := best_of_each_gpu(quote)):
        return []
    rows = [
        (
            *(f"{each['accelerator']}:{each['count']}", f"{CLOUD_NAMES[each['provider']]} ({terms(each)})"),
            *(hourly_price(each), f"{each.get('speed', 1):g}", _time(each), _expected(each)),
            "[selected]" if each["selected"] else "" if each["eligible"] else f"[{each['reasons'][0]}]",
        )
        for each in best
    ]
    span = "to finish" if _time(best[0]) else "for an hour's work at speed 1"
    table = output.table(("GPUS", "WHERE", "PRICE", "SPEED", "TIME", "COST", ""), rows)
    return [f"Each GPU's best offer, with its cost {span}:", *(f"  {line}" for line in table.splitlines())]


def _offer_lines(quote: dict[str, Any]) -> list[str]:
    """One line for each provider's best offer, and one more if the choice is not the lowest price among them."""
    if not quote["candidates"]:
        return []
    by_provider = {each["provider"]: each for each in reversed(quote["candidates"])}
    best = [by_provider[provider] for provider in CLOUD_NAMES if provider in by_provider]
    kind, plural = "simulated" if quote["simulated"] else "live", "s" * (len(best) != 1)
    lines = [f"Scanning {kind} pricing across {len(best)} provider{plural}..."]
    names = [each["instance_type"].removeprefix("Standard_") for each in best]
    cloud_width = max([5, *(len(CLOUD_NAMES[each["provider"]]) for each in best)])
    name_width = max([13, *map(len, names)])
    for each, name in zip(best, names, strict=True):
        cloud, market = CLOUD_NAMES[each["provider"]], f"({terms(each)})"
        mark = "  [selected]" if each["selected"] else _obstacle(each, quote)
        lines.append(f"  {cloud:{cloud_width}}  {name:{name_width}}  {market:11}  {hourly_price(each)}{mark}")
    if (choice := selected(quote)) and not choice.get("internal"):
        rivals = best if any(note.startswith("Spot would") for note in quote["notes"]) else quote["candidates"]
        lowest = min(rivals, key=lambda each: Decimal(each["price_per_hour"]))
        if Decimal(lowest["price_per_hour"]) < Decimal(choice["price_per_hour"]):
            where = f"{CLOUD_NAMES[lowest['provider']]} {lowest['zone']} ({terms(lowest)})"
            lines.append(f"Not {where} at {hourly_price(lowest)}: {'; '.join(lowest['reasons'])}.")
    return lines


def _obstacle(candidate: dict[str, Any], quote: dict[str, Any]) -> str:
    if candidate["eligible"] or (selected(quote) and not candidate.get("internal")):
        return ""
    return "  [held back]" if candidate.get("in_stock") else "  [unavailable]"
