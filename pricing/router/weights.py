"""The fitted constants. docs/routing.md says how they were found. None belongs to a zone, a cloud or a market."""

from typing import NamedTuple


class Survival(NamedTuple):
    """Times are in steps."""

    # A spell's median life is `life`, times the two hazards to these powers, times exp of the weighted rest.
    life: float = 0.7455
    hazard: float = -1.376
    long_hazard: float = -0.2932
    youth: float = -0.226
    wave: float = 7.009
    neighbours: float = -0.6787  # the share of the region's other zones that are dry
    lead: float = 6.135  # how far ahead the daily wave is read
    trouble_fades: float = 7.364
    hazard_trust: float = 20.07  # how much recent evidence the long record counts for
    uptime_trust: float = 113.3
    glimpse: float = 5.194
    grace: float = 5.543  # added to a spell's age when guessing whether it outlasted a gap in the record
    fresh_growth: float = 3.205  # with the next: the likely age of a spell that began in such a gap
    fresh_limit: float = 5.242


SURVIVAL = Survival()
HORIZON = 114.4  # steps
EGRESS = 1.55
CHURN = 1.013  # how far frequent drops spoil a zone's uptime
COMING_BACK = 1.007  # restarts charged for leaving a dear offer that the job may need again
SPOT_FIRST = 0.4433  # how much worse than on-demand spot may look and still be tried before it

# Factors of the measures in `deadlines.Pressure`. The first three rows begin: 1, leeway, supply, wave, last try.
LOST_STEP = (-3.523, -1.64, -0.1619, 3.022, -0.8756, -0.9818, 0.901, 0.1702)  # idle, price paid now, heft
WORK_STEP = (0.01156, -0.1769, -0.8294, -4.143, 0.956, -0.4609, 0.1857)  # tries left, cheapest price
URGE = (-3.865, -2.206, -0.9362, -5.413, -2.658)
RELUCTANCE = (12.06, -1.928)  # 1, length
PROBE = (-0.5222, 1.548, 1.968, -0.8215, 0.871, -0.2982, 0.2713)  # 1, since, gain, chance, idle, heft, length
