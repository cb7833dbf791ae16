# Any caller can charge safely: a repeat with the same Idempotency-Key gets the first answer, on any replica.
apiVersion: sagamesh.io/v1alpha1
kind: CircuitPolicy
metadata: {name: payments, namespace: shop}
spec:
  targetRef: {kind: Service, name: payments}
  timeout: 10s
  retry: {}
  breaker: {}
  idempotency: {keys: required}
---
# A page can do without an estimate, so it gets a stand-in and the courier gets a rest.
apiVersion: sagamesh.io/v1alpha1
kind: CircuitPolicy
metadata: {name: courier, namespace: shop}
spec:
  targetRef: {kind: Service, name: courier}
  routes:
    - name: estimate
      match: {method: GET, pathPrefix: /estimate}
      timeout: 1s
      breaker: {consecutiveFailures: 3, openFor: 2s}
      fallback: {respond: {body: {minutes: null}}}
