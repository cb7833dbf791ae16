apiVersion: v1
kind: Namespace
metadata:
  name: bank
  labels: {sagamesh.io/inject: enabled}
---
apiVersion: v1
kind: Namespace
metadata:
  name: audit
  labels: {sagamesh.io/inject: enabled}
