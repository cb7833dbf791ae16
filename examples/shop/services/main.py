"""Serves one of the shop's services: main.py NAME [ADDRESS]"""

import sys
from functools import partial
from typing import Callable

import provider
import store
import web

SERVICES: dict[str, Callable[[web.Request], web.Response]] = {
    "warehouse": store.warehouse,
    "air": partial(store.carrier, name="air", countries=["DE", "US"]),
    "road": partial(store.carrier, name="road", countries=["DE", "FR"]),
    "storefront": store.storefront,
    "provider": provider.respond,
}

name, address = [*sys.argv[1:], "0.0.0.0:8080"][:2]
if name == "fraud":
    import fraud

    fraud.serve(address)
else:
    web.serve(address, SERVICES[name])
