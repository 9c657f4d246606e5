from providers.base import Provider
from providers.kubernetes.checks import check, check_tunnel
from providers.kubernetes.offers import catalog, prices
from providers.kubernetes.pods import find, inventory, launch, terminate


class Kubernetes(Provider):
    """It has no signals: what is free comes with the offers."""

    SETTLE_SECONDS = 10  # reads are consistent, so this only allows for a request that was still on its way

    catalog = catalog
    prices = prices
    launch = launch
    machines = find
    terminate = terminate
    inventory = inventory
    check = check
    check_ssh = check_tunnel
