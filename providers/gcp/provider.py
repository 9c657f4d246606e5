from providers.base import PriceList
from providers.binding import Cloud
from providers.gcp import checks, machines, prices, signals

connect = Cloud(
    settle_seconds=120,
    catalog=prices.catalog,
    prices=lambda *_: PriceList(),  # they change at most daily, and can only be read whole
    signals=signals.read,
    launch=machines.launch,
    machines=machines.find,
    terminate=machines.terminate,
    stop=machines.stop,
    start=machines.start,
    inventory=machines.inventory,
    check=checks.check,
).connect
