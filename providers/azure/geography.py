"""Where Azure's regions are, and what it charges for data that leaves one."""

from decimal import Decimal

# USD per GB, at the first tier from a US region.
TO_OWN_REGIONS = Decimal("0.02")
TO_ELSEWHERE = Decimal("0.087")

# Latitude and longitude, to the nearest city.
REGIONS = {
    "eastus": (39, -77), "eastus2": (39, -77), "centralus": (41, -96), "northcentralus": (42, -88),
    "southcentralus": (29, -98), "westcentralus": (41, -105), "westus": (37, -122), "westus2": (47, -120),
    "westus3": (33, -112), "canadacentral": (44, -79), "canadaeast": (47, -71), "mexicocentral": (21, -100),
    "brazilsouth": (-24, -47), "northeurope": (53, -6), "westeurope": (53, 6), "uksouth": (52, 0), "ukwest": (51, -3),
    "francecentral": (49, 2), "germanywestcentral": (50, 9), "switzerlandnorth": (47, 9), "italynorth": (45, 9),
    "spaincentral": (40, -4), "swedencentral": (59, 18), "norwayeast": (60, 11), "polandcentral": (52, 21),
    "qatarcentral": (25, 52), "uaenorth": (25, 55), "southafricanorth": (-26, 28), "centralindia": (19, 73),
    "southeastasia": (1, 104), "malaysiawest": (3, 102), "indonesiacentral": (-6, 107), "eastasia": (22, 114),
    "koreacentral": (38, 127), "japaneast": (36, 140), "japanwest": (35, 136), "australiaeast": (-34, 151),
    "australiacentral": (-35, 149), "australiasoutheast": (-38, 145),
}  # fmt: skip
