apiVersion: sagamesh.io/v1alpha1
kind: Saga
metadata: {name: order, namespace: store}
spec:
  inputSchema: {type: object, required: [items, amount, card, country, window]}
  maxConcurrentRuns: 500
  steps:
    - name: stock
      forEach: {items: "${input.items}", maxConcurrent: 5}
      action: {method: PUT, url: "http://warehouse/reservations/${run.id}/${index}", body: "${item}"}
      compensate: {method: DELETE, url: "http://warehouse/reservations/${run.id}/${index}"}
    - name: fraud
      action:
        url: grpc://fraud/fraud.v1.Fraud/Check
        body: {order: "${run.id}", amount: "${input.amount}"}
        idempotent: true
      compensate: {none: a check changes nothing}
    - name: review
      when: steps.fraud.body.needsReview
      await:
        signal: reviewed
        timeout: 48h
        rejectWhen: signal.approved != true
        remind: {every: 4h, url: "http://storefront/reminders", body: {order: "${run.id}"}}
    - name: pay
      action:   # gets 202, and the provider confirms by webhook
        url: http://provider/payments
        oauth2: {tokenUrl: "http://provider/token", secret: provider, scopes: [payments]}
        form: {amount: "${input.amount}", card: "${input.card}", metadata: {order: "${run.id}"}}
        idempotent: true
      await: {signal: paid, timeout: 1h, rejectWhen: 'signal.status == "failed"'}
      compensate: {saga: refund, input: {order: "${run.id}"}}
    - name: window   # the customer may still cancel
      sleep: {for: "${input.window}"}
    - name: ship
      kind: pivot
      firstOf:
        - name: air
          action: {url: "http://air/parcels", body: {order: "${run.id}", country: "${input.country}"}}
          probe: {url: "http://air/parcels/${run.id}"}
        - name: road
          action:
            url: http://road/parcels
            headers: {Content-Type: application/xml}
            body: <parcel order="${run.id}" country="${input.country}"/>
          probe: {url: "http://road/parcels/${run.id}"}
  output: {carrier: "${steps.ship.chosen}", tracking: "${steps.ship.body.tracking}"}
  outputOnFailure: {step: "${run.error.step}", code: "${run.error.body.code}"}
  onEnd: {method: PUT, url: "http://storefront/orders/${run.id}", body: {phase: "${run.phase}", output: "${run.output}"}}
---
# An order that is undone runs this, and so does a return.
apiVersion: sagamesh.io/v1alpha1
kind: Saga
metadata: {name: refund, namespace: store}
spec:
  steps:
    - name: refund
      kind: retriable
      action:
        url: http://provider/refunds
        oauth2: {tokenUrl: "http://provider/token", secret: provider, scopes: [payments]}
        form: {order: "${input.order}"}
        idempotent: true
      poll:
        url: http://provider/refunds/${steps.refund.body.id}
        oauth2: {tokenUrl: "http://provider/token", secret: provider, scopes: [payments]}
        every: 3s
        timeout: 24h
        succeedWhen: response.body.status == "succeeded"
  output: {refunded: "${steps.refund.poll.body.amount}"}
---
apiVersion: sagamesh.io/v1alpha1
kind: Saga
metadata: {name: return, namespace: store}
spec:
  locks: {keys: ["return/${input.order}"]}
  steps:
    - name: parcel
      await: {signal: arrived, timeout: 720h}
    - name: money
      kind: pivot
      action: {saga: refund, input: {order: "${input.order}"}}
    - name: restock
      kind: retriable
      action: {method: DELETE, url: "http://warehouse/reservations/${input.order}"}
  output: "${steps.money.body}"
