# Made-up credentials, which the example's provider knows too.
apiVersion: v1
kind: Secret
metadata:
  name: provider
  namespace: store
  labels: {sagamesh.io/readable: "true"}
stringData: {client_id: store, client_secret: example-client-secret, webhook: whsec_example}
---
apiVersion: sagamesh.io/v1alpha1
kind: ApiGateway
metadata: {name: webhooks, namespace: store}
spec:
  replicas: 1
  routes:
    - match: {method: POST, path: /provider}
      verify: {scheme: stripe, secret: {name: provider, key: webhook}}
      signal:
        saga: order
        id: ${request.body.data.metadata.order}
        name: paid
        when: request.body.type in ["payment.succeeded", "payment.failed"]
        body: {status: "${request.body.data.status}", code: "${request.body.data.code}"}
