# Sends nothing. It only shows where each order stands, and raises an alert for one that stands still.
apiVersion: sagamesh.io/v1alpha1
kind: Saga
metadata: {name: checkout}
spec:
  track: {topics: [orders, stock, payments], runId: "${event.data.orderId}"}
  steps:
    - {name: order, events: {succeeded: OrderCreated, compensated: OrderCancelled}}
    - {name: stock, within: 30s, events: {succeeded: StockReserved, rejected: OutOfStock, compensated: StockReleased}}
    - {name: charge, kind: pivot, within: 5s, events: {succeeded: PaymentApproved, rejected: PaymentRejected}}
    - {name: confirm, kind: retriable, within: 30s, events: {succeeded: OrderConfirmed}}
---
apiVersion: sagamesh.io/v1alpha1
kind: Outbox
metadata: {name: orders}
spec: {postgres: {urlFrom: {name: database, key: url}, table: orders.outbox}, topic: orders}
---
apiVersion: sagamesh.io/v1alpha1
kind: Outbox
metadata: {name: stock}
spec: {postgres: {urlFrom: {name: database, key: url}, table: stock.outbox}, topic: stock}
---
apiVersion: sagamesh.io/v1alpha1
kind: Outbox
metadata: {name: payments}
spec: {postgres: {urlFrom: {name: database, key: url}, table: payments.outbox}, topic: payments}
---
apiVersion: sagamesh.io/v1alpha1
kind: Subscription
metadata: {name: orders-to-stock}
spec: {topic: orders, types: [OrderCreated], deliver: {url: "http://stock/events", idempotent: true}}
---
apiVersion: sagamesh.io/v1alpha1
kind: Subscription
metadata: {name: stock-to-payments}
spec: {topic: stock, types: [StockReserved], deliver: {url: "http://payments/events", idempotent: true}}
---
apiVersion: sagamesh.io/v1alpha1
kind: Subscription
metadata: {name: payments-to-orders}
spec: {topic: payments, types: [PaymentApproved], deliver: {url: "http://orders/events", idempotent: true}}
---
apiVersion: sagamesh.io/v1alpha1
kind: Subscription
metadata: {name: payments-to-stock}
spec: {topic: payments, types: [PaymentRejected], deliver: {url: "http://stock/events", idempotent: true}}
---
apiVersion: sagamesh.io/v1alpha1
kind: Subscription
metadata: {name: stock-to-orders}
spec: {topic: stock, types: [OutOfStock, StockReleased], deliver: {url: "http://orders/events", idempotent: true}}
