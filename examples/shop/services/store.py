"""The warehouse, the two carriers and the storefront. Their records are in memory."""

import json
from collections import Counter, defaultdict
from xml.etree import ElementTree

from web import Request, Response

NO_ROUTE: Response = 404, {"code": "not-found"}

reservations: defaultdict[str, dict[str, object]] = defaultdict(dict)
parcels: defaultdict[str, list[str]] = defaultdict(list)
orders: dict[str, object] = {}
reminders: Counter[str] = Counter()


def warehouse(request: Request) -> Response:
    match request.line:
        case ["PUT", "reservations", order, line]:
            item = json.loads(request.body)
            if item["sku"] == "sold-out":
                return 409, {"code": "sold-out"}
            reservations[order][line] = item
        case ["DELETE", "reservations", order, line]:
            reservations[order].pop(line, None)
        case ["DELETE", "reservations", order]:
            reservations[order].clear()
        case ["GET", "reservations", order]:
            pass
        case _:
            return NO_ROUTE
    return 200, {"reserved": len(reservations[order])}


def carrier(request: Request, name: str, countries: list[str]) -> Response:
    """It ships whatever it is sent, as often as it is sent."""
    match request.line:
        case ["POST", "parcels"]:
            is_xml = request.headers["content-type"] == "application/xml"
            parcel = ElementTree.fromstring(request.body).attrib if is_xml else json.loads(request.body)
            if parcel["country"] not in countries:
                return 422, {"code": "no-delivery-there"}
            order = parcel["order"]
            parcels[order].append(f"{name}-{order}")
        case ["GET", "parcels", order] if parcels[order]:
            pass
        case _:
            return NO_ROUTE
    return 200, {"tracking": parcels[order][0], "parcels": len(parcels[order])}


def storefront(request: Request) -> Response:
    match request.line:
        case ["POST", "reminders"]:
            order = json.loads(request.body)["order"]
            reminders[order] += 1
        case ["PUT", "orders", order]:
            orders[order] = json.loads(request.body)
        case ["GET", "orders", order]:
            pass
        case _:
            return NO_ROUTE
    return 200, {"told": orders.get(order), "reminders": reminders[order]}
