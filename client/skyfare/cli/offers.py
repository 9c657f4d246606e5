from argparse import ArgumentParser, Namespace
from typing import Any

from skyfare import api
from skyfare.cli import output
from skyfare.clouds import CLOUD_NAMES
from skyfare.display import money, terms


def offers(parser: ArgumentParser) -> None:
    parser.add_argument("--gpus", help="A100 for any number of them, or A100:8")
    parser.add_argument("--cloud")
    parser.add_argument("--sandbox", action="store_true", help="the simulated offers, even with a cloud connected")
    parser.set_defaults(act=_offers)


def _offers(args: Namespace) -> None:
    show_offers(api.offers(args.gpus, cloud=args.cloud, sandbox=args.sandbox))


def show_offers(found: list[dict[str, Any]]) -> None:
    rows = [
        (
            *(CLOUD_NAMES[each["provider"]], each["zone"], each["instance_type"]),
            *(each["accelerator"] and f"{each['accelerator']}:{each['count']}", terms(each)),
            *(
                money(each["price_per_hour"]) + " (internal)" * each["internal"],
                f"{output.elapsed(each['seen_at'])} ago",
            ),
            ("full" if each["internal"] else "sold out") if each["available"] == 0 else "",
        )
        for each in found
    ]
    text = output.table(("PROVIDER", "ZONE", "INSTANCE", "GPUS", "MARKET", "PER HOUR", "SEEN", ""), rows)
    label = "These prices are simulated.\n" * any(each["simulated"] for each in found)
    output.show(found, label + text if found else "No current offer matches.")
