apiVersion: sagamesh.io/v1alpha1
kind: Saga
metadata: {name: place-order, namespace: delivery}
spec:
  inputSchema:
    properties: {cart: {type: object, required: [menu, dishes]}}
  steps:
    - name: quote
      action: {url: "http://catalog/menus/${input.cart.menu}/quotes", body: "${input.cart.dishes}", idempotent: true}
      compensate: {none: it only reads}
    - name: order
      action: {method: PUT, url: "http://monolith/users/${input.user}/orders/${run.id}", body: "${input.cart}"}
      compensate: {method: DELETE, url: "http://monolith/users/${input.user}/orders/${run.id}"}
    - name: charge
      kind: pivot
      action: {method: PUT, url: "http://payments/charges/${run.id}", body: {amount: "${steps.quote.body}"}}
    # While either may be asked, each is told, and keeps its own copy. The first goes when the move is over.
    - name: tell-monolith
      kind: retriable
      action: {method: PUT, url: "http://monolith/users/${input.user}/messages/${run.id}", body: Your order is placed}
    - name: tell-notifications
      kind: retriable
      after: [charge]
      action: {method: PUT, url: "http://notifications/inboxes/${input.user}/${run.id}", body: Your order is placed}
  output: {amount: "${steps.quote.body}"}
---
# The monolith believes X-User, so only those who fill it in may call it.
apiVersion: sagamesh.io/v1alpha1
kind: CircuitPolicy
metadata: {name: monolith, namespace: delivery}
spec:
  targetRef: {kind: Service, name: monolith}
  timeout: 10s
  retry: {}
  allow:
    - {namespace: delivery, serviceAccount: customers-gateway}
    - {namespace: delivery, serviceAccount: couriers-gateway}
    - {namespace: delivery, saga: place-order}
