# Gives `payments` a database in place of the bank. Roll this out before policy.yaml.
apiVersion: v1
kind: Secret
metadata:
  name: payments-db
  namespace: shop
  labels: {sagamesh.io/readable: "true"}
stringData: {url: "postgres://postgres:example@postgres/postgres"}
---
apiVersion: apps/v1
kind: Deployment
metadata: {name: payments, namespace: shop}
spec:
  replicas: 2
  selector: {matchLabels: {app: payments}}
  template:
    metadata: {labels: {app: payments}}
    spec:
      containers:
        - name: payments
          image: localhost/sagamesh-checkout:0.2.0
          args: [payments]
          env: [{name: DATABASE_URL, valueFrom: {secretKeyRef: {name: payments-db, key: url}}}]
          readinessProbe: {tcpSocket: {port: 8080}, periodSeconds: 2}
