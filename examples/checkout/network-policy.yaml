# Lets the pods of this namespace be reached only through their sidecars.
#
# Calls between sidecars arrive on the mesh port, 7411, and not on the application's. A NetworkPolicy that lists only
# application ports would therefore block them. This one does the reverse, which is what makes `allow` and idempotency
# keys hold in explicit mode. It needs a network plugin that enforces NetworkPolicies.
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata: {name: through-sidecars-only, namespace: shop}
spec:
  podSelector:
    matchExpressions: [{key: sagamesh.io/sidecar, operator: Exists}]
  policyTypes: [Ingress]
  ingress:
    - ports: [{port: 7411}] # other sidecars and the operator, with mutual TLS
    - ports: [{port: 7412}] # metrics
      from:
        - namespaceSelector: {matchLabels: {kubernetes.io/metadata.name: monitoring}} # your own Prometheus
        - namespaceSelector: {matchLabels: {kubernetes.io/metadata.name: sagamesh}} # the chart's
          podSelector: {matchLabels: {app.kubernetes.io/name: sagamesh-prometheus}}
