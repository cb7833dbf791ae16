"""A payment provider. It wants an OAuth2 token, and tells of a payment's result by a signed webhook.

The card "declined" fails. With the card "slow", a payment and its refund are pending until a POST to /settle.
"""

import base64
import hmac
import json
import os
import secrets
import threading
import time
import urllib.request
from dataclasses import dataclass
from urllib.parse import parse_qsl

from web import Request, Response

CLIENT = "Basic " + base64.b64encode(b"store:example-client-secret").decode()
WEBHOOK_SECRET = b"whsec_example"


@dataclass
class Payment:
    order: str
    amount: int
    card: str
    status: str = "pending"


tokens: set[str] = set()
# By Idempotency-Key, so a payment that is sent under two keys is made twice.
payments: dict[str, Payment] = {}
# The status of each order's refund. No payment of an order goes through once that has been asked for.
refunds: dict[str, str] = {}


def of(order: str) -> list[Payment]:
    return [payment for payment in payments.values() if payment.order == order]


def charged(order: str) -> int:
    return sum(payment.amount for payment in of(order) if payment.status == "succeeded")


def send_webhook(url: str, event: bytes) -> None:
    for _ in range(300):
        now = str(int(time.time()))
        signature = hmac.new(WEBHOOK_SECRET, now.encode() + b"." + event, "sha256").hexdigest()
        webhook = urllib.request.Request(url, event, {"Stripe-Signature": f"t={now},v1={signature}"})
        try:
            with urllib.request.urlopen(webhook, timeout=10):
                return
        except OSError:
            time.sleep(1)


def settle(payment: Payment) -> None:
    fails = payment.card == "declined" or payment.order in refunds
    payment.status, code = ("failed", "card-declined") if fails else ("succeeded", None)
    data = {"status": payment.status, "code": code, "metadata": {"order": payment.order}}
    if url := os.environ.get("WEBHOOK_URL"):
        event = json.dumps({"type": f"payment.{payment.status}", "data": data}).encode()
        threading.Thread(target=send_webhook, args=(url, event), daemon=True).start()


def respond(request: Request) -> Response:
    form, authorization = dict(parse_qsl(request.body)), request.headers.get("authorization", "")
    match request.line:
        case ["POST", "token"] if authorization == CLIENT and form.get("grant_type") == "client_credentials":
            tokens.add(token := secrets.token_urlsafe())
            return 200, {"access_token": token, "token_type": "Bearer", "expires_in": 3600}
        case ["POST", "settle"]:
            for payment in payments.values():
                if payment.status == "pending":
                    settle(payment)
            refunds.update(dict.fromkeys(refunds, "succeeded"))
            return 200, {}
        case ["GET", "balance", order]:
            return 200, {"paid": 0 if refunds.get(order) == "succeeded" else charged(order)}
        case _ if authorization.removeprefix("Bearer ") not in tokens:
            return 401, {"error": "invalid_client"}
        case ["POST", "payments"]:
            new = Payment(form["metadata[order]"], int(form["amount"]), form["card"])
            if payments.setdefault(request.headers["idempotency-key"], new) is new and new.card != "slow":
                settle(new)
            return 202, {"status": "pending"}
        case ["POST", "refunds"]:
            is_slow = any(payment.card == "slow" for payment in of(form["order"]))
            refunds.setdefault(form["order"], "pending" if is_slow else "succeeded")
            return 202, {"id": form["order"]}
        case ["GET", "refunds", order] if order in refunds:
            return 200, {"status": refunds[order], "amount": charged(order)}
    return 404, {"error": "not-found"}
