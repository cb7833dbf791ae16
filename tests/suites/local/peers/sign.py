"""Prints the headers that sign a webhook, made by its makers' own library: sign.py SCHEME SECRET AGE BODY"""

import sys
import time
from datetime import datetime, timezone

scheme, secret, age, body = sys.argv[1:]
at = int(time.time()) - int(age)
if scheme == "stripe":
    from stripe import WebhookSignature

    print(f"Stripe-Signature: t={at},v1=00,v1={WebhookSignature._compute_signature(f'{at}.{body}', secret)},v0=00")
else:
    from standardwebhooks import Webhook

    signature = Webhook(secret).sign("msg_1", datetime.fromtimestamp(at, timezone.utc), body)
    print(f"Webhook-Id: msg_1\nWebhook-Timestamp: {at}\nWebhook-Signature: v1,AAAA {signature}")
