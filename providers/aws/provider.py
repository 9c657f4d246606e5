from providers.aws import checks, machines, prices, signals
from providers.binding import Cloud

connect = Cloud(
    settle_seconds=300,
    catalog=prices.catalog,
    prices=lambda connection, known, wanted: prices.spot(connection, known),
    signals=signals.read,
    launch=machines.launch,
    machines=machines.find,
    terminate=machines.terminate,
    stop=machines.stop,
    start=machines.start,
    inventory=machines.inventory,
    check=checks.check,
).connect
