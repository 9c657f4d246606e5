from providers.azure import checks, machines, prices, signals
from providers.binding import Cloud

connect = Cloud(
    settle_seconds=120,
    catalog=prices.catalog,
    prices=lambda connection, known, wanted: prices.refresh(connection, wanted),
    signals=signals.read,
    launch=machines.launch,
    machines=machines.find,
    terminate=machines.terminate,
    stop=machines.stop,
    start=machines.start,
    inventory=machines.inventory,
    check=checks.check,
).connect
