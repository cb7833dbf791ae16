apiVersion: sagamesh.io/v1alpha1
kind: SagaRun
metadata: {name: good-order, namespace: shop}
spec:
  saga: checkout
  input: {items: [{sku: kettle, quantity: 2}], amount: 3000, coupon: WELCOME, card: card-1, address: 1 Main Street}
---
apiVersion: sagamesh.io/v1alpha1
kind: SagaRun
metadata: {name: declined-order, namespace: shop}
spec:
  saga: checkout
  input: {items: [{sku: kettle, quantity: 5}], amount: 7500, coupon: SPRING, card: declined-1, address: 2 Main Street}
