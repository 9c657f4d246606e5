from providers.base import Provider
from providers.ssh.checks import check, check_ssh
from providers.ssh.launching import launch
from providers.ssh.machines import find, inventory, terminate
from providers.ssh.shapes import catalog, prices


class Ssh(Provider):
    """A node is a folder and some processes on a host, with some of its GPUs."""

    SETTLE_SECONDS = 10

    catalog = catalog
    prices = prices
    launch = launch
    machines = find
    terminate = terminate
    inventory = inventory
    check = check
    check_ssh = check_ssh
