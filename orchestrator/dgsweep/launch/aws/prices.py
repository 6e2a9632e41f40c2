"""What an instance costs today, in dollars an hour."""

import json
from datetime import UTC, datetime

from dgsweep.launch.aws.account import Account

_PRICE_LIST_REGION = "us-east-1"


def spot_price(account: Account, instance_type: str, zones: list[str]) -> float | None:
    """Returns the price in the most expensive of the zones."""
    history = account.client("ec2").describe_spot_price_history(
        InstanceTypes=[instance_type],
        ProductDescriptions=["Linux/UNIX"],
        StartTime=datetime.now(UTC),
    )["SpotPriceHistory"]
    offers = (offer for offer in history if not zones or offer["AvailabilityZone"] in zones)
    return max((float(offer["SpotPrice"]) for offer in offers), default=None)


def on_demand_price(account: Account, instance_type: str) -> float | None:
    wanted = {
        "instanceType": instance_type,
        "regionCode": account.region,
        "operatingSystem": "Linux",
        "tenancy": "Shared",
        "preInstalledSw": "NA",
        "capacitystatus": "Used",
    }
    products = account.client("pricing", _PRICE_LIST_REGION, attempts=1).get_products(
        ServiceCode="AmazonEC2",
        Filters=[{"Type": "TERM_MATCH", "Field": k, "Value": v} for k, v in wanted.items()],
    )["PriceList"]
    prices = (
        float(dimension["pricePerUnit"]["USD"])
        for product in map(json.loads, products)
        for term in product["terms"]["OnDemand"].values()
        for dimension in term["priceDimensions"].values()
    )
    return max(prices, default=None)
