# A charge in doubt is now settled from the service's own database.
apiVersion: sagamesh.io/v1alpha1
kind: CircuitPolicy
metadata: {name: payments, namespace: shop}
spec:
  targetRef: {kind: Service, name: payments}
  timeout: 10s
  retry: {}
  breaker: {}
  idempotency:
    keys: required
    barrier: {postgres: {urlFrom: {name: payments-db, key: url}, table: sagamesh_barrier}}
