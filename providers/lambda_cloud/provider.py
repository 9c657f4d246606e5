from providers.binding import Cloud
from providers.lambda_cloud import checks, machines, prices

connect = Cloud(
    settle_seconds=180,
    catalog=prices.read,
    prices=lambda connection, known, wanted: prices.read(connection, known),
    signals=lambda *_: [],  # availability comes with the prices, and Lambda publishes no quota
    launch=machines.launch,
    machines=machines.find,
    terminate=machines.terminate,
    stop=machines.refuse_to_switch,
    start=machines.refuse_to_switch,
    inventory=machines.inventory,
    check=checks.check,
).connect
